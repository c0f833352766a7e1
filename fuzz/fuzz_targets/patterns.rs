//! A pattern matches the keys that trying every split matches, and its captures render back to the key.
#![no_main]

use std::collections::HashSet;

use herdgate_fuzz::pattern::{CaptureKind, Pattern};

// The input is lines: a pattern, and then a value for each capture. They are tried in the pattern, and as a key.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|&byte| byte == b'\n');
    let source = lines.next().and_then(|line| str::from_utf8(line).ok());
    let Some(pattern) = source.and_then(|source| Pattern::parse(source).ok()) else { return };
    assert_eq!(Pattern::parse(&pattern.to_string()).as_ref(), Ok(&pattern));

    let values: Vec<&[u8]> = lines.collect();
    let literals = pattern.literals().iter().map(Vec::as_slice);
    let parts = literals.zip(values.iter().copied().chain([&[][..]])).flat_map(<[_; 2]>::from);
    for key in [parts.collect::<Vec<_>>().concat(), values.join(&b'\n')] {
        let expected = reference(&pattern, 0, &key, &mut HashSet::new());
        assert_eq!(pattern.extract(&key), expected);
        assert_eq!(pattern.matches(&key), expected.is_some());
        if let Some(captured) = expected {
            assert_eq!(pattern.render(&captured), Some(key));
        }
    }
});

/// Tries the longest value first. `tried` keeps a pattern with many captures from taking for ever.
fn reference(
    pattern: &Pattern,
    index: usize,
    key: &[u8],
    tried: &mut HashSet<[usize; 2]>,
) -> Option<Vec<String>> {
    let rest =
        key.strip_prefix(&pattern.literals()[index][..]).filter(|_| tried.insert([index, key.len()]))?;
    let Some(capture) = pattern.captures().get(index) else { return rest.is_empty().then(Vec::new) };
    for end in (1..=rest.len()).rev() {
        if let Ok(value) = str::from_utf8(&rest[..end])
            && is_value(capture.kind, value)
            && let Some(mut values) = reference(pattern, index + 1, &rest[end..], tried)
        {
            values.insert(0, value.to_owned());
            return Some(values);
        }
    }
    None
}

fn is_value(kind: CaptureKind, text: &str) -> bool {
    match kind {
        CaptureKind::Text => !text.contains(|c: char| c == ':' || c.is_control()),
        CaptureKind::Rest => !text.contains(char::is_control),
        CaptureKind::Int => {
            text.parse::<u64>().is_ok_and(|number| number.to_string() == text)
                || text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
        }
        CaptureKind::Uuid => {
            let shape = text.replace(|c| matches!(c, '0'..='9' | 'a'..='f'), "0");
            shape == "00000000-0000-0000-0000-000000000000"
        }
    }
}

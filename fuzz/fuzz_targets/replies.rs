//! The reply scanner finds the same frames however a stream is cut, and they are those of a recursive reader.
#![no_main]

use herdgate_fuzz::resp::{Scanner, frame};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((stream, cuts)) = herdgate_fuzz::cut(input) else { return };
    let whole = boundaries(stream, &[stream.len()], 1);
    assert_eq!(boundaries(stream, &cuts, 1), whole);

    let runs = boundaries(stream, &cuts, 3);
    assert_eq!(runs.len(), whole.len());
    assert!(runs.iter().zip(&whole).all(|(run, end)| run.is_none() || run == end));

    let mut rest = stream;
    let mut frames = frame::split(stream);
    while let Some(after) = skip(rest) {
        assert_eq!(frames.next(), Some(&rest[..rest.len() - after.len()]));
        rest = after;
    }

    for frame in frame::split(stream) {
        assert!(frame::elements(frame).map(<[u8]>::len).sum::<usize>() < frame.len());
        assert!(frame::bulk(frame).is_none() || frame::integer(frame).is_none());
    }
});

/// The end of each frame, where scanning at most `most` at a time reveals it.
fn boundaries(stream: &[u8], cuts: &[usize], most: u32) -> Vec<Option<usize>> {
    let (mut scanner, mut ends, mut at) = (Scanner::default(), Vec::new(), 0);
    for &cut in cuts {
        while at < cut {
            let scanned = scanner.scan(&stream[at..cut], most);
            assert!(scanned.bytes > 0 && scanned.frames <= most);
            at += scanned.bytes;
            let known = |frame| frame == scanned.frames && scanner.is_between_frames();
            ends.extend((1..=scanned.frames).map(|frame| known(frame).then_some(at)));
        }
    }
    ends
}

/// What follows the first value, if that is whole and well formed.
fn skip(bytes: &[u8]) -> Option<&[u8]> {
    let (&kind, rest) = bytes.split_first()?;
    let (line, rest) = rest.split_at(rest.iter().position(|byte| b"\r\n".contains(byte))?);
    let mut rest = rest.strip_prefix(b"\r\n")?;
    let number = || str::from_utf8(line).ok()?.parse::<u32>().ok().map(|number| number as usize);
    let mut values = match kind {
        b'+' | b'-' | b':' | b'_' | b'#' | b',' | b'(' => 0,
        b'$' | b'*' if line == b"-1" => 0,
        b'$' | b'=' | b'!' => return rest.get(number()?..)?.strip_prefix(b"\r\n"),
        b'*' | b'~' | b'>' => number()?,
        b'%' => number()? * 2,
        b'|' => number()? * 2 + 1,
        _ => return None,
    };
    while values > 0 {
        // A push within another value is not one of its elements.
        values -= usize::from(!rest.starts_with(b">"));
        rest = skip(rest)?;
    }
    Some(rest)
}

//! Patterns and the matcher against a naive oracle.

use super::pattern::PatternError;
use super::{CaptureKind, Matcher, Pattern};

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";

fn extract(pattern: &str, key: &str) -> Option<Vec<String>> {
    Pattern::parse(pattern).unwrap().extract(key.as_bytes())
}

fn accepts(kind: CaptureKind, value: &str) -> bool {
    let text = !value.is_empty() && !value.chars().any(char::is_control);
    match kind {
        CaptureKind::Rest => text,
        CaptureKind::Text => text && !value.contains(':'),
        CaptureKind::Int => value.parse::<i128>().is_ok_and(|n| {
            n.to_string() == value && (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&n)
        }),
        CaptureKind::Uuid => {
            value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && value.chars().all(|c| "0123456789abcdef-".contains(c))
        }
    }
}

/// Tries every split, longest first.
fn oracle(pattern: &Pattern, index: usize, key: &[u8]) -> Option<Vec<String>> {
    let rest = key.strip_prefix(pattern.literals()[index].as_slice())?;
    let Some(capture) = pattern.captures().get(index) else { return rest.is_empty().then(Vec::new) };
    (0..=rest.len()).rev().find_map(|end| {
        let value = str::from_utf8(&rest[..end]).ok().filter(|value| accepts(capture.kind, value))?;
        Some([vec![value.to_owned()], oracle(pattern, index + 1, &rest[end..])?].concat())
    })
}

fn random_pattern(rng: &mut fastrand::Rng) -> Pattern {
    loop {
        let piece = |n| match rng.choice(["", "", ":int", ":rest", ":uuid"]).filter(|_| rng.u8(..5) < 2) {
            Some(kind) => format!("<c{n}{kind}>"),
            None => rng.choice(["a", "_", ":", "-", "1", "é", "<<", "\u{85}"]).unwrap().to_owned(),
        };
        let mut pieces: Vec<_> = (0..8).map(piece).collect();
        pieces.truncate(rng.usize(1..=8));
        if let Ok(pattern) = Pattern::parse(&pieces.concat()) {
            return pattern;
        }
    }
}

/// A key close to one that `pattern` matches.
fn random_key(rng: &mut fastrand::Rng, pattern: &Pattern) -> Vec<u8> {
    const NOISE: [&str; 13] = ["a", "a", "_", "_", ":", "-", "0", "1", "é", "\u{85}", "\u{a0}", "\n", UUID];
    let value = |kind| match kind {
        CaptureKind::Int if rng.u8(..4) > 0 => (rng.i128(-(1 << 65)..1 << 65) >> rng.u8(..70)).to_string(),
        CaptureKind::Uuid if rng.u8(..4) > 0 => UUID.to_owned(),
        _ => (0..rng.u8(..5)).map(|_| rng.choice(NOISE).unwrap()).collect(),
    };
    let values: Vec<String> = pattern.captures().iter().map(|capture| capture.kind).map(value).collect();
    let mut key = pattern.fill(values.iter().map(String::as_str));
    let at = rng.usize(..=key.len());
    match rng.u8(..10) {
        0 => key.truncate(at),
        1 => key.insert(at, rng.u8(..)),
        _ => {}
    }
    key
}

#[test]
fn patterns_agree_with_the_oracle() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut matched = 0;
    for _ in 0..2_000 {
        let pattern = random_pattern(&mut rng);
        for _ in 0..20 {
            let key = random_key(&mut rng, &pattern);
            let expected = oracle(&pattern, 0, &key);
            assert_eq!(pattern.extract(&key), expected, "{pattern} on {}", key.escape_ascii());
            assert_eq!(pattern.matches(&key), expected.is_some(), "{pattern} on {}", key.escape_ascii());
            if let Some(values) = expected {
                assert_eq!(pattern.render(&values), Some(key));
                matched += 1;
            }
        }
    }
    assert!((8_000..32_000).contains(&matched), "{matched} of 40,000 keys matched");
}

#[test]
fn the_matcher_agrees_with_trying_each_rule() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let patterns: Vec<_> = (0..rng.u8(1..40)).map(|_| random_pattern(&mut rng)).collect();
        let matcher = Matcher::from_patterns(patterns.iter().map(|pattern| (0, pattern.clone())));
        for pattern in patterns.iter().cycle().take(100) {
            let key = random_key(&mut rng, pattern);
            assert_eq!(matcher.find(0, &key), patterns.iter().position(|pattern| pattern.matches(&key)));
        }
    }
}

#[test]
fn only_canonical_integers_match() {
    for good in ["0", "7", "-1", "18446744073709551615", "-9223372036854775808"] {
        assert_eq!(extract("s:<id:int>", &format!("s:{good}")), Some(vec![good.to_owned()]));
    }
    for bad in ["", "-", "-0", "01", "+1", "1 ", "1.0", "18446744073709551616", "-9223372036854775809"] {
        assert_eq!(extract("s:<id:int>", &format!("s:{bad}")), None, "{bad}");
    }
}

#[test]
fn captures_need_no_colons_between_them() {
    let pattern = "employee:page<page:int>_pageSize<size:int>_name<name>";
    assert_eq!(
        extract(pattern, "employee:page2_pageSize10_name张_name三").unwrap(),
        ["2", "10", "张_name三"]
    );
    assert_eq!(extract("user:{<name>}:card", "user:{a}b}:card").unwrap(), ["a}b"]);
}

#[test]
fn values_that_would_be_read_back_differently_do_not_render() {
    let render = |values: &[&str]| {
        Pattern::parse("<a>_<b>")
            .unwrap()
            .render(&values.iter().map(|&value| value.to_owned()).collect::<Vec<_>>())
    };
    assert_eq!(render(&["x_y", "z"]), Some(b"x_y_z".to_vec()));
    for values in [&["x", "y_z"][..], &["x:", "y"], &["x"], &["x", "y", "z"]] {
        assert_eq!(render(values), None);
    }
}

/// Backtracking that was even quadratic would not finish.
#[test]
fn a_hostile_key_is_refused() {
    let key = "_1".repeat(200_000) + ":";
    for pattern in ["<a>_<b>_<c>_<d>_<e>", "<a:rest>_<b:int>_<c:rest>_<d>!<e>", "<a>_<b:rest>_<c>"] {
        assert_eq!(extract(pattern, &key), None);
    }
}

#[test]
fn bad_patterns_name_their_fault() {
    let many: String = (0..17).map(|n| format!("<c{n}>:")).collect();
    for (source, error) in [
        ("", PatternError::Empty),
        ("a:<id", PatternError::Unclosed),
        ("a:<>", PatternError::BadName(String::new())),
        ("a:<id:float>", PatternError::UnknownKind("float".into())),
        ("<id>:<id>", PatternError::Duplicate("id".into())),
        ("<a><b>", PatternError::NoSeparator("a".into())),
        ("<a:int>0", PatternError::NoSeparator("a".into())),
        (&many, PatternError::TooMany),
    ] {
        assert_eq!(Pattern::parse(source), Err(error));
    }
}

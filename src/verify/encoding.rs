//! Recognises values that only the application's own language or library can produce.

/// The name of the serialisation or compression that a value is in.
pub fn recognise(value: &[u8]) -> Option<&'static str> {
    let is_binary = || str::from_utf8(value).is_err();
    Some(match value {
        [0x80, 2..=5, .., b'.'] => "a Python pickle",
        [0xac, 0xed, 0, 5, ..] => "a Java serialisation",
        // Rails 7.1 puts a header of its own before the marshalled value.
        [4, 8, _, ..] | [0, 4, 8, ..] | [0, 0x11, _, ..] => "a Ruby serialisation",
        [0, 0, 0, 1 | 2, _, ..] => "a PHP serialisation (igbinary)",
        _ if is_php(value) => "a PHP serialisation",
        [0x1f, 0x8b, ..] => "compressed (gzip)",
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] if is_binary() => "compressed (zlib)",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed (Zstandard)",
        [0x04, 0x22, 0x4d, 0x18, ..] => "compressed (LZ4)",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "compressed (xz)",
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => "compressed (bzip2)",
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', b'p', b'Y', ..] => "compressed (Snappy)",
        _ => return None,
    })
}

/// As in `a:1:{…}`, `O:4:"Shop":…}`, `s:3:"tea";` and `i:7;`.
fn is_php(value: &[u8]) -> bool {
    matches!(
        value,
        [b'a' | b'O' | b'C', b':', b'0'..=b'9', .., b'}']
            | [b's' | b'E', b':', b'0'..=b'9', .., b'"', b';']
            | [b'i' | b'd' | b'b', b':', b'0'..=b'9' | b'-', .., b';']
            | [b'N', b';']
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serialisations_and_compressions_are_named() {
        for (value, name) in [
            (&b"\x80\x05\x95\x07\x00\x00\x00\x00\x00\x00\x00\x8c\x03tea\x94."[..], "pickle"),
            (b"\xac\xed\x00\x05t\x00\x03tea", "Java"),
            (b"\x04\x08I\"\x08tea\x06:\x06ET", "Ruby"),
            (br#"a:1:{s:4:"name";s:3:"Tea";}"#, "PHP"),
            (br#"s:3:"Tea";"#, "PHP"),
            (b"i:7;", "PHP"),
            (b"\x1f\x8b\x08\x00", "gzip"),
            (b"x\x9c+IM\x04\x00\x02\x8a\x01;", "zlib"),
        ] {
            assert!(recognise(value).is_some_and(|found| found.contains(name)), "{}", value.escape_ascii());
        }
    }

    #[test]
    fn text_that_begins_like_one_is_not() {
        for value in ["", "x^2", "a:1", "s:3 items;", "BZh1", r#"{"a":1}"#, "N"] {
            assert_eq!(recognise(value.as_bytes()), None, "{value}");
        }
    }
}

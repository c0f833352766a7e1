//! Reads one line of MONITOR's output, such as `1700000000.107412 [0 127.0.0.1:60866] "GET" "shop:1"`.

use std::time::Duration;

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    /// By Redis's clock, since the epoch.
    pub time: Duration,
    pub db: u32,
    /// An address, or `lua` for a command that a script sent.
    pub client: &'a [u8],
    /// The command's name and its arguments, as far as they are whole.
    pub words: Vec<Vec<u8>>,
    /// Whether the line ended inside a further argument.
    pub is_cut: bool,
}

impl<'a> Line<'a> {
    /// A tool that shows the protocol as it is, such as `nc`, leaves a `+` before each line.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (time, rest) = split_at(text.strip_prefix(b"+").unwrap_or(text), b" [")?;
        let (db, rest) = split_at(rest, b" ")?;
        // An IPv6 address has brackets of its own, but no space after them.
        let (client, mut rest) = split_at(rest, b"] ")?;
        let time = Duration::try_from_secs_f64(str::from_utf8(time).ok()?.parse().ok()?).ok()?;
        let mut line = Self {
            time,
            db: str::from_utf8(db).ok()?.parse().ok()?,
            client,
            words: Vec::new(),
            is_cut: false,
        };
        while !rest.is_empty() {
            let Some((word, after)) = unquote(rest.strip_prefix(b"\"")?) else {
                line.is_cut = true;
                break;
            };
            line.words.push(word);
            rest = after.trim_ascii_start();
        }
        Some(line)
    }

    pub fn is_from_script(&self) -> bool {
        self.client == b"lua"
    }
}

fn split_at<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memchr::memmem::find(text, separator).map(|at| (&text[..at], &text[at + separator.len()..]))
}

/// Undoes Redis's escapes up to the closing quote, and gives what follows that. `None` if the text ends first.
fn unquote(mut text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut word = Vec::new();
    loop {
        let (plain, special) = text.split_at(memchr::memchr2(b'"', b'\\', text)?);
        word.extend_from_slice(plain);
        let byte;
        (byte, text) = match special {
            [b'"', rest @ ..] => return Some((word, rest)),
            [_, b'x', high, low, rest @ ..] => ((hex_digit(*high)? << 4) | hex_digit(*low)?, rest),
            [_, b'n', rest @ ..] => (b'\n', rest),
            [_, b'r', rest @ ..] => (b'\r', rest),
            [_, b't', rest @ ..] => (b'\t', rest),
            [_, b'a', rest @ ..] => (0x07, rest),
            [_, b'b', rest @ ..] => (0x08, rest),
            [_, other, rest @ ..] => (*other, rest),
            _ => return None,
        };
        word.push(byte);
    }
}

fn hex_digit(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|value| value as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &[u8] = br#"+12.500000 [3 [::1]:60866] "SET" "caf\xc3\xa9 \"a\"] \\" "\r\n\t\a\b\x00" """#;

    #[test]
    fn escapes_are_undone() {
        let words =
            [&b"SET"[..], r#"café "a"] \"#.as_bytes(), b"\r\n\t\x07\x08\0", b""].map(<[u8]>::to_vec).into();
        let line =
            Line { time: Duration::from_millis(12_500), db: 3, client: b"[::1]:60866", words, is_cut: false };
        assert_eq!(Line::parse(LINE), Some(line));
    }

    #[test]
    fn a_line_that_is_cut_anywhere_gives_only_whole_words() {
        let whole = Line::parse(LINE).unwrap().words;
        let cut: Vec<_> = (0..LINE.len()).filter_map(|length| Line::parse(&LINE[..length])).collect();
        assert!(cut.iter().all(|line| whole.starts_with(&line.words)));
        assert!(cut.last().is_some_and(|line| line.is_cut && line.words.len() == 3));
    }

    #[test]
    fn other_text_is_no_line() {
        for text in
            ["OK", "", "1.5 [x y] \"GET\"", "-1 [0 a] \"GET\"", "NaN [0 a] \"GET\"", "1.5 [0 a] GET k"]
        {
            assert_eq!(Line::parse(text.as_bytes()), None, "{text}");
        }
    }
}

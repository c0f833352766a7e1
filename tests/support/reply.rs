//! A reply as its bytes, read independently of the proxy's own scanner.

use std::fmt;
use std::io::{self, BufRead, Read};

/// Equal to a string that has the same bytes, such as `"+OK\r\n"`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reply(pub Vec<u8>);

pub fn bulk(value: impl AsRef<[u8]>) -> Reply {
    let value = value.as_ref();
    Reply([format!("${}\r\n", value.len()).as_bytes(), value, b"\r\n"].concat())
}

pub fn array(items: impl IntoIterator<Item = Reply>) -> Reply {
    let items: Vec<_> = items.into_iter().map(|item| item.0).collect();
    Reply([format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat())
}

/// In RESP2.
pub fn nil() -> Reply {
    Reply(b"$-1\r\n".into())
}

impl Reply {
    /// One whole frame. An attribute belongs to the frame that follows it.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let (mut bytes, mut owed) = (Vec::new(), 1);
        while owed > 0 {
            let start = bytes.len();
            input.read_until(b'\n', &mut bytes)?;
            let Some((&kind, line)) = bytes[start..].strip_suffix(b"\r\n").and_then(<[u8]>::split_first)
            else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            // A nil's length of -1 is no number here.
            let length = String::from_utf8_lossy(line).parse::<u64>().ok();
            match (kind, length) {
                (b'$' | b'=' | b'!', Some(length)) => {
                    if input.by_ref().take(length + 2).read_to_end(&mut bytes)? as u64 != length + 2 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                (b'*' | b'~' | b'>', Some(length)) => owed += length,
                (b'%', Some(length)) => owed += 2 * length,
                (b'|', Some(length)) => owed += 2 * length + 1,
                _ => assert!(b"+-:_,#($*".contains(&kind), "not RESP: {:?}", Self(bytes)),
            }
            owed -= 1;
        }
        Ok(Self(bytes))
    }

    pub fn is_nil(&self) -> bool {
        matches!(&self.0[..], b"$-1\r\n" | b"*-1\r\n" | b"_\r\n")
    }

    pub fn is_error(&self) -> bool {
        matches!(self.0[0], b'-' | b'!')
    }

    /// The content of a string or number. Anything else fails the test.
    #[track_caller]
    pub fn text(&self) -> String {
        let content = match self.0[0] {
            b'+' | b':' | b',' => &self.0[1..],
            b'$' if !self.is_nil() => self.body(),
            b'=' => &self.body()["txt:".len()..],
            _ => panic!("not text: {self:?}"),
        };
        String::from_utf8_lossy(&content[..content.len() - 2]).into_owned()
    }

    /// The text of an error. Anything else fails the test.
    #[track_caller]
    pub fn error(&self) -> String {
        assert!(self.is_error(), "not an error: {self:?}");
        String::from_utf8_lossy(&self.0[1..]).trim_end().to_owned()
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        self.text().parse().unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The elements of an array, set or push, or a map's keys and values in turn.
    #[track_caller]
    pub fn items(&self) -> Vec<Self> {
        assert!(b"*~>%".contains(&self.0[0]), "not an aggregate: {self:?}");
        let mut rest = self.body();
        std::iter::from_fn(|| Self::read(&mut rest).ok()).collect()
    }

    fn body(&self) -> &[u8] {
        &self.0[memchr::memchr(b'\n', &self.0).unwrap() + 1..]
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, other: &&str) -> bool {
        self.0 == other.as_bytes()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Enough to recognise it, without megabytes in a failure's message.
        let (shown, rest) = self.0.split_at(self.0.len().min(600));
        write!(out, "\"{}\"", shown.escape_ascii())?;
        if rest.is_empty() { Ok(()) } else { write!(out, " and {} more bytes", rest.len()) }
    }
}

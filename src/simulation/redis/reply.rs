//! What the modelled Redis answers.

use bytes::Bytes;

use crate::resp::encode;

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Nil,
    Status(&'static str),
    Error(String),
    Integer(i64),
    Bulk(Bytes),
    Array(Vec<Reply>),
    /// All of a hash, which has one field if it exists.
    Hash(Option<Bytes>),
    /// The answer to `HELLO 3`.
    Hello,
}

impl Reply {
    pub const OK: Self = Self::Status("OK");

    pub fn encoded(&self, resp3: bool) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out, resp3);
        out
    }

    fn encode(&self, out: &mut Vec<u8>, resp3: bool) {
        match self {
            Self::Nil => out.extend_from_slice(encode::nil(resp3)),
            Self::Status(text) => out.extend_from_slice(format!("+{text}\r\n").as_bytes()),
            Self::Error(text) => out.extend_from_slice(&encode::error(text)),
            Self::Integer(number) => encode::integer(out, *number),
            Self::Bulk(bytes) => encode::bulk(out, bytes),
            Self::Array(items) => {
                encode::header(out, b'*', items.len());
                items.iter().for_each(|item| item.encode(out, resp3));
            }
            Self::Hash(value) => {
                let (kind, length) = if resp3 { (b'%', 1) } else { (b'*', 2) };
                encode::header(out, kind, length * value.iter().len());
                value
                    .iter()
                    .flat_map(|value| [b"field", &value[..]])
                    .for_each(|word| encode::bulk(out, word));
            }
            Self::Hello => out.extend_from_slice(b"%1\r\n$5\r\nproto\r\n:3\r\n"),
        }
    }
}

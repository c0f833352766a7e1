//! A column's value in a changed row, and how readers spell it in a key.

use super::decode::binlog::hyphenated;
use crate::config::CaptureKind;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    /// As a query shows it.
    Text(String),
    /// Text in a column that ignores case, whose row readers also find in small letters or in capitals.
    AnyCase(String),
    /// A value that readers can spell in many ways, such as a boolean or a time. It can still be given to a query.
    Ambiguous(String),
    /// A BINARY(16), in which MySQL's users keep UUIDs.
    Binary16([u8; 16]),
    /// The log leaves it out, or holds it in a form that is not decoded.
    Unknown,
}

impl Value {
    /// Each way in which a key can hold this value in a capture of that kind, or `None` if that is not known.
    pub fn spellings(&self, kind: CaptureKind) -> Option<Vec<String>> {
        let spellings = match (self, kind) {
            (Self::Null, _) => Vec::new(),
            (Self::Text(text) | Self::AnyCase(text), CaptureKind::Int) => integer(text).into_iter().collect(),
            (Self::Text(text) | Self::AnyCase(text), CaptureKind::Uuid) => uuid(text).into_iter().collect(),
            (Self::Text(text), _) => vec![text.clone()],
            (Self::AnyCase(text), _) => vec![text.clone(), text.to_lowercase(), text.to_uppercase()],
            // Only the rule's query knows whether `UUID_TO_BIN` was told to swap the parts of the time.
            (Self::Binary16(bytes), CaptureKind::Uuid) => {
                let swapped_back = [&bytes[4..8], &bytes[2..4], &bytes[..2], &bytes[8..]].concat();
                vec![hyphenated(bytes), hyphenated(&swapped_back)]
            }
            (Self::Ambiguous(_) | Self::Binary16(_) | Self::Unknown, _) => return None,
        };
        let fits = |text: &String| !text.is_empty() && kind.longest(text.as_bytes()) == text.len();
        Some(spellings.into_iter().filter(fits).collect())
    }

    pub fn as_param(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::AnyCase(text) | Self::Ambiguous(text) => Some(text),
            Self::Null | Self::Binary16(_) | Self::Unknown => None,
        }
    }
}

/// An `int` capture has one spelling, whereas a column may show `007` or `7.00`.
fn integer(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let number: i128 = whole.trim().parse().ok()?;
    fraction.bytes().all(|digit| digit == b'0').then(|| number.to_string())
}

/// A `uuid` capture is in lower case with hyphens, whereas a text column may hold capitals or only the digits.
fn uuid(text: &str) -> Option<String> {
    let digits = Some(text.replace('-', "")).filter(|digits| digits.len() == 32)?;
    Some(hyphenated(&u128::from_str_radix(&digits, 16).ok()?.to_be_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CaptureKind::{Int, Rest, Text, Uuid};

    #[test]
    fn a_value_is_spelt_as_its_capture_demands() {
        let uuid = "6ccd780c-baba-1026-9564-5b8c656024db";
        let cases: [(_, _, &[&str]); 9] = [
            ("007", Int, &["7"]),
            ("-7.00", Int, &["-7"]),
            ("7.50", Int, &[]),
            ("18446744073709551616", Int, &[]),
            ("6CCD780CBABA102695645B8C656024DB", Uuid, &[uuid]),
            ("7", Uuid, &[]),
            ("a:b", Text, &[]),
            ("a:b", Rest, &["a:b"]),
            ("", Text, &[]),
        ];
        for (text, kind, expected) in cases {
            assert_eq!(Value::Text(text.into()).spellings(kind).unwrap(), expected, "{text}");
        }
        let swapped = Value::Binary16(0x1026_baba_6ccd_780c_9564_5b8c_6560_24db_u128.to_be_bytes());
        assert!(swapped.spellings(Uuid).unwrap().contains(&uuid.to_owned()));
        assert_eq!(Value::Ambiguous("t".into()).spellings(Text), None);
    }
}

//! A column's value in a changed row, and how readers spell it in a key.

use jiff::civil::Date;

use super::decode::binlog_value::hyphenated;
use crate::cache::{fold_number, fold_uuid};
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
    /// The ways in which a key can hold this value in a capture of that kind, apart from those that
    /// [fold](crate::cache::fold) to the same. `None` among them stands for ways that are not known.
    pub fn spellings(&self, kind: CaptureKind) -> Vec<Option<String>> {
        let mut spellings = match (self, kind) {
            (Self::Null, _) => Vec::new(),
            (Self::Text(text), _) => spellings_of_text(text, kind),
            // Keys that were written past the proxies are in no list of spellings, so the common ones are named.
            (Self::AnyCase(text), _) => [text.clone(), text.to_lowercase(), text.to_uppercase()]
                .iter()
                .flat_map(|text| spellings_of_text(text, kind))
                .collect(),
            (Self::Binary16(bytes), CaptureKind::Uuid) => uuids(bytes),
            (Self::Ambiguous(_) | Self::Binary16(_) | Self::Unknown, _) => vec![None],
        };
        // The query may still find the row from a key that spells it in some other way.
        for spelling in &mut spellings {
            spelling.take_if(|text| kind.longest(text.as_bytes()) != text.len());
        }
        spellings.sort_unstable();
        spellings.dedup();
        spellings
    }

    pub fn as_param(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::AnyCase(text) | Self::Ambiguous(text) => Some(text),
            Self::Null | Self::Binary16(_) | Self::Unknown => None,
        }
    }
}

fn spellings_of_text(text: &str, kind: CaptureKind) -> Vec<Option<String>> {
    // A VARBINARY(16) arrives as text whenever its bytes happen to be UTF-8.
    let as_bytes = <&[u8; 16]>::try_from(text.as_bytes());
    match kind {
        // Like NULL it usually means "none", but some collations take a space for it.
        _ if text.trim_matches(' ').is_empty() => Vec::from_iter(kind.is_text().then(|| Some(" ".into()))),
        CaptureKind::Text | CaptureKind::Rest => {
            [vec![Some(text.to_owned())], as_bytes.map(uuids).unwrap_or_default()].concat()
        }
        CaptureKind::Uuid => as_bytes.map_or_else(|_| vec![fold_uuid(text.trim())], uuids),
        CaptureKind::Int => match text.parse::<Date>() {
            // The likeliest form ends at once, and a clearing finds the others, such as the month alone.
            Ok(date) if text.contains('-') => vec![Some(date.strftime("%Y%m%d").to_string()), None],
            _ => vec![fold_number(text.trim())],
        },
    }
}

/// Only the rule's query knows whether `UUID_TO_BIN` was told to swap the parts of the time.
fn uuids(bytes: &[u8; 16]) -> Vec<Option<String>> {
    let swapped_back = [&bytes[4..8], &bytes[2..4], &bytes[..2], &bytes[8..]].concat();
    vec![Some(hyphenated(bytes)), Some(hyphenated(&swapped_back))]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CaptureKind::{Int, Rest, Text, Uuid};

    #[test]
    fn a_value_is_spelt_as_its_capture_demands_or_else_is_unknown() {
        let uuid = "6ccd780c-baba-1026-9564-5b8c656024db";
        let cases: [(_, _, &[Option<&str>]); 13] = [
            ("007", Int, &[Some("7")]),
            ("-7.00", Int, &[Some("-7")]),
            ("20240229", Int, &[Some("20240229")]),
            ("2024-02-29", Int, &[None, Some("20240229")]),
            ("7.50", Int, &[None]),
            ("18446744073709551616", Int, &[None]),
            ("", Int, &[]),
            ("6CCD780CBABA102695645B8C656024DB", Uuid, &[Some(uuid)]),
            ("aaaaaaaaaaaaaaaa", Uuid, &[Some("61616161-6161-6161-6161-616161616161")]),
            ("7", Uuid, &[None]),
            ("a:b", Text, &[None]),
            ("a:b", Rest, &[Some("a:b")]),
            ("", Text, &[Some(" ")]),
        ];
        for (text, kind, expected) in cases {
            let spellings = Value::Text(text.into()).spellings(kind);
            assert_eq!(Vec::from_iter(spellings.iter().map(Option::as_deref)), expected, "{text}");
        }
        let swapped = Value::Binary16(0x1026_baba_6ccd_780c_9564_5b8c_6560_24db_u128.to_be_bytes());
        assert!(swapped.spellings(Uuid).contains(&Some(uuid.to_owned())));
        assert_eq!(Value::Ambiguous("t".into()).spellings(Text), [None]);
    }
}

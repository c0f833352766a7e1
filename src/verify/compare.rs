//! Compares a stored value with the loader's by what they mean to an application.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::difference::{Difference, Kind};
use super::encoding::recognise;
use crate::cache::envelope_data;

/// JSON that is nested deeper is compared as text, which bounds the stack and the time.
const DEEPEST: usize = 32;
/// More differences in one value tell nothing new.
const MOST_DIFFERENCES: usize = 100;

/// `loaded` is the loader's value as it would be stored, or `None` if the origin has none. Each place is given once.
pub fn compare(stored: &[u8], loaded: Option<&[u8]>, in_envelope: bool) -> Vec<Difference> {
    let whole = |kind| vec![Difference::new("", kind, Some(stored), loaded)];
    if loaded == Some(stored) {
        return Vec::new();
    }
    if let Some(encoding) = recognise(stored).filter(|&it| loaded.and_then(recognise) != Some(it)) {
        return whole(Kind::Encoded(encoding));
    }
    let Some(loaded) = loaded else { return whole(Kind::MissingFromLoaded) };
    match (envelope_data(stored), envelope_data(loaded)) {
        (Some(stored), Some(loaded)) if in_envelope => compare_data(stored, loaded),
        (None, Some(_)) if in_envelope => whole(Kind::NotAnEnvelope),
        (Some(_), None) if !in_envelope => whole(Kind::UnexpectedEnvelope),
        _ => compare_data(stored, loaded),
    }
}

fn compare_data(stored: &[u8], loaded: &[u8]) -> Vec<Difference> {
    let mut comparison = Comparison::default();
    comparison.values("", 0, stored, loaded);
    comparison.0
}

/// One level of a value. Numbers stay text, because a float would lose the digits of a large id.
#[derive(PartialEq)]
enum Json<'a> {
    Null,
    Boolean(bool),
    Number(Decimal),
    String(String),
    Array(Vec<&'a [u8]>),
    Object(BTreeMap<String, &'a [u8]>),
    Other(&'a [u8]),
}

impl<'a> Json<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let text = serde_json::from_slice::<&RawValue>(bytes).ok()?.get();
        let raw = |value: &'a RawValue| value.get().as_bytes();
        Some(match text.as_bytes().first()? {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean(text == "true"),
            b'"' => Self::String(serde_json::from_str(text).ok()?),
            b'[' => Self::Array(serde_json::from_str::<Vec<_>>(text).ok()?.into_iter().map(raw).collect()),
            b'{' => {
                let fields: BTreeMap<String, _> = serde_json::from_str(text).ok()?;
                Self::Object(fields.into_iter().map(|(name, value)| (name, raw(value))).collect())
            }
            _ => Self::Number(Decimal::parse(text)?),
        })
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
            Self::Other(_) => "something other than JSON",
        }
    }
}

/// A number in a form that `11.5`, `11.50` and `1.15e1` share. Zero has no digits.
#[derive(Default, PartialEq)]
struct Decimal {
    negative: bool,
    digits: String,
    exponent: i128,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{}{fraction}", whole.trim_start_matches('-'));
        let digits = all.trim_matches('0').to_owned();
        let trailing_zeros = all.len() - all.trim_end_matches('0').len();
        let exponent =
            i128::from(exponent.parse::<i64>().ok()?) + trailing_zeros as i128 - fraction.len() as i128;
        Some(if digits.is_empty() {
            Self::default()
        } else {
            Self { negative: text.starts_with('-'), digits, exponent }
        })
    }
}

#[derive(Default)]
struct Comparison(Vec<Difference>);

impl Comparison {
    fn values(&mut self, field: &str, depth: usize, stored: &[u8], loaded: &[u8]) {
        if stored == loaded {
            return;
        }
        let parse =
            |bytes| (depth < DEEPEST).then(|| Json::parse(bytes)).flatten().unwrap_or(Json::Other(bytes));
        let kind = match (parse(stored), parse(loaded)) {
            (Json::Object(stored), Json::Object(loaded)) => {
                return self.objects(field, depth, &stored, &loaded);
            }
            (Json::Array(stored), Json::Array(loaded)) => {
                let items = format!("{field}[]");
                stored
                    .iter()
                    .zip(&loaded)
                    .for_each(|(stored, loaded)| self.values(&items, depth + 1, stored, loaded));
                (stored.len() != loaded.len()).then_some(Kind::Length)
            }
            (stored, loaded) if stored.type_name() != loaded.type_name() => {
                Some(Kind::Type { stored: stored.type_name(), loaded: loaded.type_name() })
            }
            (stored, loaded) => (stored != loaded).then_some(Kind::Value),
        };
        if let Some(kind) = kind {
            self.add(field, kind, Some(stored), Some(loaded));
        }
    }

    fn objects(
        &mut self,
        field: &str,
        depth: usize,
        stored: &BTreeMap<String, &[u8]>,
        loaded: &BTreeMap<String, &[u8]>,
    ) {
        let inner = |name: &str| if field.is_empty() { name.to_owned() } else { format!("{field}.{name}") };
        for (name, value) in stored {
            match loaded.get(name) {
                Some(other) => self.values(&inner(name), depth + 1, value, other),
                None => self.add(&inner(name), Kind::MissingFromLoaded, Some(value), None),
            }
        }
        for (name, value) in loaded.iter().filter(|(name, _)| !stored.contains_key(*name)) {
            self.add(&inner(name), Kind::MissingFromStored, None, Some(value));
        }
    }

    fn add(&mut self, field: &str, kind: Kind, stored: Option<&[u8]>, loaded: Option<&[u8]>) {
        let is_known = |known: &Difference| known.place.kind == kind && known.place.field == field;
        if self.0.len() < MOST_DIFFERENCES && !self.0.iter().any(is_known) {
            self.0.push(Difference::new(field, kind, stored, loaded));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(stored: &str, loaded: &str, in_envelope: bool) -> Vec<String> {
        let differences = compare(stored.as_bytes(), Some(loaded.as_bytes()), in_envelope);
        differences.iter().map(|difference| difference.place.to_string()).collect()
    }

    #[test]
    fn order_space_escapes_and_the_spelling_of_numbers_do_not_matter() {
        let stored = r#" { "b": [11.50, 1e2, -0, 0.0010, 7.0], "\u0061": "caf\u00e9\/" }"#;
        assert_eq!(places(stored, r#"{"a":"café/","b":[11.5,100,0,1E-3,7]}"#, false), [""; 0]);
    }

    #[test]
    fn numbers_that_a_float_would_confuse_differ() {
        for (stored, loaded) in [
            ("18446744073709551617", "18446744073709551616"),
            ("0.1", "0.10000000000000001"),
            ("-1", "1"),
            ("10", "1"),
        ] {
            assert_eq!(places(stored, loaded, false), ["the whole value: another value"]);
        }
    }

    #[test]
    fn each_field_and_kind_is_named_once() {
        let stored = r#"{"items":[{"price":"1.50"},{"price":"2"}],"name":"a","old":null,"tags":[1]}"#;
        let loaded = r#"{"items":[{"price":1.5},{"price":2}],"name":"b","new":1,"tags":[1,2]}"#;
        assert_eq!(
            places(stored, loaded, false),
            [
                "items[].price: another type: a string is stored, the loader gives a number",
                "name: another value",
                "old: missing from what the loader gives",
                "tags: another number of items",
                "new: missing from what is stored",
            ]
        );
    }

    #[test]
    fn an_envelope_is_compared_by_its_data() {
        let loaded = r#"{"data":{"a":1},"expireTime":2}"#;
        assert_eq!(places(r#"{"expireTime":"2020-01-01T00:00","data":{"a":1.0}}"#, loaded, true), [""; 0]);
        assert_eq!(places(r#"{"data":{"a":2},"expireTime":2}"#, loaded, true), ["a: another value"]);
        assert!(places(r#"{"a":1}"#, loaded, true)[0].contains("the stored value is none"));
        assert!(places(loaded, r#"{"a":1}"#, false)[0].contains("the rule lacks"));
    }

    #[test]
    fn text_and_very_deep_json_are_compared_exactly() {
        assert_eq!(places("tea", "tea\n", false), ["the whole value: another value"]);
        assert_eq!(places("i:1;", "i:2;", false), ["the whole value: another value"]);
        let deep = |inner| format!("{}{inner}{}", "[".repeat(10_000), "]".repeat(10_000));
        assert_eq!(places(&deep(1), &deep(2), false).len(), 1);
    }
}

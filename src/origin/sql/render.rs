//! From rows to the bytes that are cached.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::civil::{Time, date};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, TimeZone};
use serde_json::Value;

use super::table::Cell;
use crate::config::{JsonStyle, Shape};
use crate::origin::error::{LoadError, one_line};

/// A value, absence or a failure.
pub type Loaded = Result<Option<Bytes>, LoadError>;

pub struct Renderer<'a> {
    shape: Shape,
    style: &'a JsonStyle,
    max_size: usize,
    /// For each member of the object, its name as JSON and the index of its cell.
    members: Vec<(String, usize)>,
}

impl<'a> Renderer<'a> {
    pub fn new<'c>(
        columns: impl Iterator<Item = (usize, &'c String)>,
        shape: Shape,
        style: &'a JsonStyle,
        max_size: usize,
    ) -> Result<Self, LoadError> {
        let name = |column: &str| if style.camel_case { quote(&camel_case(column)) } else { quote(column) };
        let members: Vec<_> = columns.map(|(at, column)| (name(column), at)).collect();
        if shape == Shape::Value && members.len() > 1 {
            let count = members.len();
            return Err(LoadError::Columns(format!(
                "shape \"value\" needs one column; the query has {count}"
            )));
        }
        let mut seen = HashSet::new();
        if let Some((name, _)) = members.iter().find(|(name, _)| !seen.insert(name)) {
            let name = one_line(name);
            return Err(LoadError::Columns(format!("two columns are named {name}; rename one with AS")));
        }
        Ok(Self { shape, style, max_size, members })
    }

    pub fn render(&self, rows: &[&[Cell]]) -> Loaded {
        let value = match (self.shape, rows) {
            (Shape::Rows, _) => Some(self.array(rows)?.into_bytes()),
            (_, []) => None,
            (Shape::Row, [row]) => Some(self.object(row).into_bytes()),
            (Shape::Value, [row]) => {
                self.members.first().and_then(|(_, at)| self.styled(&row[*at]).bytes().map(<[u8]>::to_vec))
            }
            _ => return Err(LoadError::SeveralRows),
        };
        self.check_size(value.as_ref().map_or(0, Vec::len))?;
        Ok(value.map(Bytes::from))
    }

    fn check_size(&self, size: usize) -> Result<(), LoadError> {
        if size > self.max_size { Err(LoadError::TooLarge(self.max_size)) } else { Ok(()) }
    }

    fn array(&self, rows: &[&[Cell]]) -> Result<String, LoadError> {
        let mut json = String::from("[");
        for (at, row) in rows.iter().enumerate() {
            json.extend([if at > 0 { "," } else { "" }, &self.object(row)]);
            self.check_size(json.len())?;
        }
        Ok(json + "]")
    }

    fn object(&self, row: &[Cell]) -> String {
        let mut json = String::from("{");
        for (name, at) in &self.members {
            let cell = self.styled(&row[*at]);
            let value: Cow<str> = match &*cell {
                Cell::Null if self.style.omit_nulls => continue,
                Cell::Null => "null".into(),
                Cell::Integer(json) | Cell::Json(json) | Cell::Times(json) => json.into(),
                Cell::Text(text) | Cell::Time(text) => quote(text).into(),
                Cell::Binary(bytes) => quote(&BASE64_STANDARD.encode(bytes)).into(),
            };
            json.extend([if json.len() > 1 { "," } else { "" }, name, ":", &value]);
        }
        json + "}"
    }

    fn styled<'c>(&self, cell: &'c Cell) -> Cow<'c, Cell> {
        let zone = || self.style.time_zone.clone().unwrap_or(TimeZone::UTC);
        let converted = match cell {
            _ if !self.style.epoch_millis => None,
            Cell::Time(text) => epoch_millis(text, &zone()).map(|millis| millis.to_string()),
            Cell::Times(json) => {
                serde_json::from_str(json).ok().map(|all| all_millis(all, &zone()).to_string())
            }
            _ => None,
        };
        converted.map_or(Cow::Borrowed(cell), |json| Cow::Owned(Cell::Json(json)))
    }
}

fn quote(text: &str) -> String {
    // Writing a string into memory cannot fail.
    serde_json::to_string(text).unwrap_or_default()
}

/// `type_id` and `TYPE_ID` become `typeId`, which itself stays as it is.
pub fn camel_case(column: &str) -> String {
    let words = column.trim_start_matches('_');
    let mut name = column[..column.len() - words.len()].to_owned();
    for (at, word) in words.split('_').enumerate() {
        let word = if word.contains(char::is_lowercase) { word.to_owned() } else { word.to_lowercase() };
        let (initial, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        name.extend([&if at == 0 { initial.to_lowercase() } else { initial.to_uppercase() }, rest]);
    }
    name
}

/// `None` for what is no time, such as `infinity` or `0000-00-00`.
///
/// Goes by civil time, because the common "never" of 9999-12-31 lies beyond what `jiff::Timestamp` holds.
pub fn epoch_millis(text: &str, zone: &TimeZone) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let offset = pieces.to_numeric_offset().unwrap_or_else(|| {
        // Around a change of the clocks Java, too, takes the offset before it.
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
        }
    });
    let nanos = civil.duration_since(date(1970, 1, 1).to_datetime(Time::midnight())).as_nanos();
    Some(nanos.div_euclid(1_000_000) as i64 - i64::from(offset.seconds()) * 1000)
}

fn all_millis(value: Value, zone: &TimeZone) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| all_millis(item, zone)).collect(),
        Value::String(text) => epoch_millis(&text, zone).map_or(Value::String(text), Value::from),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_camel_case() {
        let cases = [
            ("type_id", "typeId"),
            ("TYPE_ID", "typeId"),
            ("typeId", "typeId"),
            ("TypeId", "typeId"),
            ("line__2_", "line2"),
            ("_row_id", "_rowId"),
            ("商店_名", "商店名"),
            ("", ""),
        ];
        for (column, expected) in cases {
            assert_eq!(camel_case(column), expected);
        }
    }

    #[test]
    fn times_become_milliseconds() {
        let zone = TimeZone::get("America/New_York").unwrap();
        let cases = [
            ("1970-01-01", Some(18_000_000)),
            ("1970-01-01 00:00:01.5", Some(18_001_500)),
            ("1970-01-01T08:00:00+08:00", Some(0)),
            ("1969-12-31T23:59:59.9995Z", Some(-1)),
            ("2021-11-07T01:30:00", Some(1_636_263_000_000)),
            ("2021-03-14T02:30:00", Some(1_615_707_000_000)),
            ("9999-12-31T23:59:59Z", Some(253_402_300_799_000)),
            ("9999-12-31T23:59:59", Some(253_402_318_799_000)),
            ("0000-00-00", None),
            ("infinity", None),
        ];
        for (text, expected) in cases {
            assert_eq!(epoch_millis(text, &zone), expected, "{text}");
        }
    }
}

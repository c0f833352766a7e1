//! A query's result, in a form that loses nothing and is the same for every database.

use serde_json::value::RawValue;

use crate::origin::db::Rows;
use crate::origin::error::LoadError;

pub struct Table {
    /// May be empty when there are no rows, unless the job only prepared its statement.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    size: usize,
    max_size: usize,
}

/// A result whose cells are spelt as they would be in a key.
pub struct TextTable {
    /// May be empty when there are no rows.
    pub columns: Vec<String>,
    pub rows: Rows,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    /// The digits of a value of an integer type.
    Integer(String),
    /// Valid JSON, such as a number with all its digits.
    Json(String),
    Text(String),
    Binary(Vec<u8>),
    /// A date, or a date and time with or without an offset: ISO 8601, unless the database holds something odd.
    Time(String),
    /// A JSON array of such times.
    Times(String),
}

impl Table {
    pub fn new(columns: Vec<String>, max_size: usize) -> Self {
        Self { columns, rows: Vec::new(), size: 0, max_size }
    }

    /// Refuses a result as soon as its cells alone are over the limit, without reading the rest.
    pub fn push(&mut self, row: Vec<Cell>) -> Result<(), LoadError> {
        self.size += row.iter().map(|cell| cell.bytes().map_or(1, |bytes| bytes.len().max(1))).sum::<usize>();
        if self.size > self.max_size {
            return Err(LoadError::TooLarge(self.max_size));
        }
        self.rows.push(row);
        Ok(())
    }

    pub fn into_text(self) -> Result<TextTable, LoadError> {
        let text = |cell: &Cell| match (cell, cell.as_capture()) {
            (Cell::Binary(_), None) => {
                Err(LoadError::Columns("a binary cell cannot be part of a key".into()))
            }
            (_, text) => Ok(text.map(str::to_owned)),
        };
        let rows = self.rows.iter().map(|row| row.iter().map(text).collect()).collect::<Result<_, _>>()?;
        Ok(TextTable { columns: self.columns, rows })
    }

    /// Unquoted names ignore case in SQL, so an exact match is preferred but not required.
    pub fn column(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column == name);
        exact.or_else(|| self.columns.iter().position(|column| column.eq_ignore_ascii_case(name)))
    }
}

impl Cell {
    /// Text that the database calls JSON is checked all the same, since one bad cell would spoil the document.
    pub fn text(bytes: Vec<u8>, json: bool) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) if json && serde_json::from_str::<&RawValue>(&text).is_ok() => Self::Json(text),
            Ok(text) => Self::Text(text),
            Err(error) => Self::Binary(error.into_bytes()),
        }
    }

    /// Generic, because widening a FLOAT would turn 0.1 into 0.10000000149011612.
    pub fn float(number: impl Into<f64> + serde::Serialize + Copy) -> Self {
        match (number.into(), serde_json::to_string(&number)) {
            (wide, Ok(digits)) if wide.is_finite() => Self::Json(digits),
            // JSON has no such numbers; these are PostgreSQL's spellings.
            (f64::INFINITY, _) => Self::Text("Infinity".into()),
            (f64::NEG_INFINITY, _) => Self::Text("-Infinity".into()),
            _ => Self::Text("NaN".into()),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Binary(bytes) => Some(bytes),
            Self::Integer(text)
            | Self::Json(text)
            | Self::Text(text)
            | Self::Time(text)
            | Self::Times(text) => Some(text.as_bytes()),
        }
    }

    /// As it would be spelt in a key.
    pub fn as_capture(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

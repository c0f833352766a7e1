//! PostgreSQL renders its own rows, so every type works, an extension's too.

use std::fmt;

use fallible_iterator::FallibleIterator;
use postgres_protocol::Oid;
use postgres_protocol::message::backend::DataRowBody;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::origin::db::postgres::{INTEGERS, Statement};
use crate::origin::error::LoadError;
use crate::origin::sql::job::Job;
use crate::origin::sql::table::Cell;

// The ids of built-in types are the same on every server.
const BYTEA: Oid = 17;
const JSON: Oid = 114;
const JSONB: Oid = 3802;
const DATE: Oid = 1082;
const TIMESTAMP: Oid = 1114;
const TIMESTAMPTZ: Oid = 1184;
const DATE_ARRAY: Oid = 1182;
const TIMESTAMP_ARRAY: Oid = 1115;
const TIMESTAMPTZ_ARRAY: Oid = 1185;

/// `query`, changed to return each row as JSON. Its own columns follow as NULLs, so that the server describes them
/// and reports when they change.
pub fn wrap(query: &str) -> String {
    format!(
        "WITH herdgate_query AS ({query}) SELECT row_to_json(r.*), blank.* \
         FROM herdgate_query r LEFT JOIN LATERAL (SELECT r.*) blank ON false"
    )
}

/// The names and types of the columns of the query inside `wrapped`.
pub fn columns(wrapped: &Statement) -> &[(String, Oid)] {
    wrapped.columns.get(1..).unwrap_or_default()
}

pub fn cells(row: &DataRowBody, wrapped: &Statement, job: &Job) -> Result<Vec<Cell>, LoadError> {
    let json = row.ranges().next().ok().flatten().flatten().map(|range| &row.buffer()[range]);
    let members = serde_json::Deserializer::from_slice(json.unwrap_or_default()).deserialize_map(Members);
    let members = members.ok().filter(|members| members.len() == columns(wrapped).len());
    let typed = members.ok_or(LoadError::NotJson)?.into_iter().zip(columns(wrapped));
    Ok(typed.map(|((_, value), (_, oid))| cell(value.get(), *oid, job.bytes)).collect())
}

fn cell(json: &str, column: Oid, bytes: bool) -> Cell {
    match (column, string(json)) {
        _ if json == "null" => Cell::Null,
        _ if INTEGERS.contains(&column) => Cell::Integer(json.to_owned()),
        (JSON | JSONB, _) => Cell::Json(json.to_owned()),
        (DATE | TIMESTAMP | TIMESTAMPTZ, Some(text)) => Cell::Time(text),
        (BYTEA, Some(text)) if bytes => from_hex(&text).map_or(Cell::Text(text), Cell::Binary),
        (_, Some(text)) => Cell::Text(text),
        (DATE_ARRAY | TIMESTAMP_ARRAY | TIMESTAMPTZ_ARRAY, _) => Cell::Times(json.into()),
        _ => Cell::Json(json.to_owned()),
    }
}

/// The text of a JSON string. Other values are ruled out first, because the parser's errors are costly to make.
fn string(json: &str) -> Option<String> {
    json.starts_with('"').then(|| serde_json::from_str(json).ok()).flatten()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix(r"\x")?;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

/// An object's members in order, as raw text. A map would drop one of two columns that share a name.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

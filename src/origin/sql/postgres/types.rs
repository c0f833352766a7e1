//! PostgreSQL renders its own rows, so every type works, an extension's too.

use std::fmt;

use fallible_iterator::FallibleIterator;
use postgres_protocol::Oid;
use postgres_protocol::message::backend::DataRowBody;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::origin::error::LoadError;
use crate::origin::sql::job::Job;
use crate::origin::sql::table::{Cell, Table};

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

/// The type of each column of `herdgate_query`, with domains resolved.
///
/// Describing a statement would need a named one, and `pg_typeof` the columns' names. But a record of NULLs in
/// binary form is a count, then for each column four bytes of type and four of length.
const COLUMN_TYPES: &str = "(\
    SELECT array_agg(coalesce(nullif(t.typbasetype, 0), t.oid) ORDER BY at) \
    FROM (SELECT record_send(ROW(blank.*)) AS bytes FROM (SELECT) one LEFT JOIN herdgate_query blank ON false) r \
    CROSS JOIN generate_series(5, length(bytes), 8) at \
    JOIN pg_catalog.pg_type t ON t.oid = ('x' || encode(substr(bytes, at, 4), 'hex'))::bit(32)::int::oid)";

/// The job's query, changed to return each row as JSON and, if the job needs them, the columns' types.
pub fn wrap(job: &Job) -> String {
    let query = &job.statement.text;
    let types = if job.instants || job.bytes { COLUMN_TYPES } else { "NULL::oid[]" };
    let rows = match job.params {
        Some(_) => "herdgate_query",
        // One row of NULLs, for which the query is planned but never run.
        None => "(SELECT blank.* FROM (SELECT) one LEFT JOIN herdgate_query blank ON false)",
    };
    format!("WITH herdgate_query AS ({query}) SELECT row_to_json(r.*)::text, {types} FROM {rows} r")
}

/// Adds a row of the query that [`wrap`] made.
pub fn add_row(table: &mut Table, row: &DataRowBody, job: &Job) -> Result<(), LoadError> {
    let text = |at| str::from_utf8(&row.buffer()[row.ranges().nth(at).ok()???]).ok();
    let (json, types) = (text(0).ok_or(LoadError::NotJson)?, text(1).unwrap_or_default());
    let members =
        serde_json::Deserializer::from_str(json).deserialize_map(Members).map_err(|_| LoadError::NotJson)?;
    if table.rows.is_empty() {
        table.columns = members.iter().map(|(name, _)| string(name.get()).unwrap_or_default()).collect();
    }
    if job.params.is_none() {
        return Ok(());
    }
    let mut types = types.trim_matches(['{', '}']).split(',').map(|oid| oid.parse().ok());
    table
        .push(members.iter().map(|(_, value)| cell(value.get(), types.next().flatten(), job.bytes)).collect())
}

fn cell(json: &str, column: Option<Oid>, bytes: bool) -> Cell {
    match (column, string(json)) {
        _ if json == "null" => Cell::Null,
        (Some(JSON | JSONB), _) => Cell::Json(json.to_owned()),
        (Some(DATE | TIMESTAMP | TIMESTAMPTZ), Some(text)) => Cell::Time(text),
        (Some(BYTEA), Some(text)) if bytes => from_hex(&text).map_or(Cell::Text(text), Cell::Binary),
        (_, Some(text)) => Cell::Text(text),
        (Some(DATE_ARRAY | TIMESTAMP_ARRAY | TIMESTAMPTZ_ARRAY), _) => Cell::Times(json.into()),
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

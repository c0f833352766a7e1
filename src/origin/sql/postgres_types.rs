//! PostgreSQL renders its own rows, so every type works, an extension's too.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio_postgres::types::{Oid, Type};

use super::table::Cell;
use super::{Job, Table};
use crate::origin::LoadError;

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

pub fn add_row(table: &mut Table, json: &str, types: Option<Vec<Oid>>, job: &Job) -> Result<(), LoadError> {
    let members = serde_json::Deserializer::from_str(json).deserialize_map(Members);
    let (names, values): (Vec<_>, Vec<_>) = members.map_err(|_| LoadError::NotJson)?.into_iter().unzip();
    table.columns = names;
    if job.params.is_none() {
        return Ok(());
    }
    let type_at = |at: usize| Type::from_oid(*types.as_ref()?.get(at)?);
    table.push(
        values.iter().enumerate().map(|(at, value)| cell(value.get(), type_at(at), job.bytes)).collect(),
    )
}

fn cell(json: &str, column: Option<Type>, bytes: bool) -> Cell {
    match (column, serde_json::from_str::<String>(json)) {
        (Some(Type::JSON | Type::JSONB), _) if json != "null" => Cell::Json(json.to_owned()),
        (Some(Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ), Ok(text)) => Cell::Time(text),
        (Some(Type::BYTEA), Ok(text)) if bytes => from_hex(&text).map_or(Cell::Text(text), Cell::Binary),
        (_, Ok(text)) => Cell::Text(text),
        _ if json == "null" => Cell::Null,
        (Some(Type::DATE_ARRAY | Type::TIMESTAMP_ARRAY | Type::TIMESTAMPTZ_ARRAY), _) => {
            Cell::Times(json.into())
        }
        _ => Cell::Json(json.to_owned()),
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix(r"\x")?;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

/// An object's members in order, as raw text. A map would drop one of two columns that share a name.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

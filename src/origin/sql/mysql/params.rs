//! How captures are sent to MySQL, which converts between text and numbers without complaint.
//!
//! A text column that is compared with the number 1 skips its index and matches `01` and `1abc` as well, whereas an
//! integer column converts the text `1` exactly. So in an equality a number goes as text, which stays right when the
//! column's type changes. The server is asked for the few types that need otherwise.

use std::time::Duration;

use foldhash::HashMap;
use mysql_common::Value;
use mysql_common::constants::ColumnType::{MYSQL_TYPE_BIT, MYSQL_TYPE_JSON};
use mysql_common::packets::Column;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Outcome, read};
use crate::origin::db::DbError;
use crate::origin::db::mysql::Connection;
use crate::origin::sql::job::Job;
use crate::origin::sql::place::Role;
use crate::origin::sql::statement::{Param, Statement};

/// MariaDB does not say that a column's type has changed, so it is asked again after this long.
const TRUST: Duration = Duration::from_secs(5);
/// MariaDB's error that two types cannot be compared.
const ILLEGAL_TYPES: u16 = 4078;

/// What a placeholder is compared with.
#[derive(Clone, Copy, PartialEq)]
enum Operand {
    /// It matches the text `1abc` to 1.
    Number,
    /// BIT, whose index takes text for bytes.
    Bits,
    /// MySQL's JSON, in which no text equals a number.
    Json,
    Other,
}

/// Remembers the operands of each statement, and when MariaDB named them.
#[derive(Default)]
pub struct Binder {
    known: Mutex<HashMap<String, (Instant, Vec<Operand>)>>,
}

impl Binder {
    pub async fn bind(
        &self,
        connection: &mut Connection,
        statement: &Statement,
        params: &[Param],
    ) -> Result<Vec<Value>, DbError> {
        // MySQL keeps the types that it has once given to parameters, even when it prepares a statement again for a
        // changed table. It would compare a column that has become text as numbers, and match `tea` to any word.
        if !connection.is_mariadb() {
            let prepared = connection.prepare_anew(&statement.text).await?;
            return Ok(values(
                statement,
                params,
                &prepared.params.iter().map(mysql_operand).collect::<Vec<_>>(),
            ));
        }
        let is_plain = |values: &Vec<Value>| {
            let mut places = statement.places.iter().zip(values);
            places.all(|(place, value)| place.role == Role::Other || matches!(value, Value::Bytes(_)))
        };
        let known = self.known.lock().get(&statement.text).and_then(|(asked, operands)| {
            (asked.elapsed() < TRUST).then(|| values(statement, params, operands))
        });
        // Anything but text would be wrong for a column that has become text, so it needs a present answer.
        if let Some(values) = known.filter(is_plain) {
            return Ok(values);
        }
        let operands = mariadb_operands(connection, statement).await?;
        let values = values(statement, params, &operands);
        self.known.lock().insert(statement.text.clone(), (Instant::now(), operands));
        Ok(values)
    }
}

fn values(statement: &Statement, params: &[Param], operands: &[Operand]) -> Vec<Value> {
    let value = |(at, param): (usize, &Param)| {
        let text = &*param.text;
        let number = || text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok();
        let role = statement.places.get(at).map_or(Role::Other, |place| place.role);
        let is_numeric = || text.trim().parse().is_ok_and(f64::is_finite);
        match (role, operands.get(at)) {
            (Role::Filter, Some(Operand::Number | Operand::Bits)) if !is_numeric() => Some(Value::NULL),
            (Role::Filter | Role::Equality, Some(Operand::Bits)) => number(),
            // Outside a plain filter, as in CASE, the server may compare text with a number as two doubles.
            (Role::Equality, Some(Operand::Number)) if exceeds_double(text) => number(),
            (Role::Filter | Role::Equality, Some(Operand::Number | Operand::Other)) => None,
            _ => number().filter(|_| param.integer),
        }
        .unwrap_or_else(|| text.into())
    };
    params.iter().enumerate().map(value).collect()
}

/// Whether `text` is a whole number that a double may take for its neighbour.
fn exceeds_double(text: &str) -> bool {
    text.parse::<i128>().is_ok_and(|number| number.unsigned_abs() >= 1 << f64::MANTISSA_DIGITS)
}

fn mysql_operand(param: &Column) -> Operand {
    match param.column_type() {
        MYSQL_TYPE_BIT => Operand::Bits,
        MYSQL_TYPE_JSON => Operand::Json,
        other if other.is_numeric_type() => Operand::Number,
        _ => Operand::Other,
    }
}

/// MariaDB gives no types for placeholders. But it refuses to prepare the comparison of a number with a point, and
/// names the number's type in the error.
async fn mariadb_operands(
    connection: &mut Connection,
    statement: &Statement,
) -> Result<Vec<Operand>, DbError> {
    let named = |word: &str| match word {
        "bit" => Some(Operand::Bits),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "float" | "double" | "year" => {
            Some(Operand::Number)
        }
        _ => None,
    };
    let mut operands = Vec::new();
    for (at, place) in statement.places.iter().enumerate().step_by(statement.list_length) {
        let mut operand = None;
        if place.role != Role::Other {
            let probe = statement.rewritten(|other, _| if other == at { "POINT(0, 0)" } else { "?" }.into());
            match connection.prepare_anew(&probe).await {
                Err(DbError::Server { number: ILLEGAL_TYPES, message, .. }) => {
                    operand = message.split(' ').find_map(named)
                }
                result => drop(result?),
            }
        }
        operands.resize(at + statement.list_length, operand.unwrap_or(Operand::Other));
    }
    Ok(operands)
}

/// Runs the statement with NULL for each filter's text that the server cannot convert, as an emoji to `utf8mb3`.
pub(super) async fn read_convertible(
    connection: &mut Connection,
    job: &Job,
    values: &[Value],
) -> Result<Outcome, DbError> {
    let with =
        |values: &[Value], at: usize, value: Value| [&values[..at], &[value], &values[at + 1..]].concat();
    match read(connection, job, values).await {
        Err(error) if is_unconvertible(&error) => {}
        result => return result,
    }
    let filters: Vec<_> = (0..values.len())
        .filter(|at| job.statement.places.get(*at).is_some_and(|place| place.role == Role::Filter))
        .collect();
    let blank = filters.iter().fold(values.to_vec(), |values, at| with(&values, *at, Value::NULL));
    let mut outcome = read(connection, job, &blank).await?;
    // The error does not say which text it was, so each is put back in turn.
    for at in filters {
        match read(connection, job, &with(&outcome.values, at, values[at].clone())).await {
            Err(error) if is_unconvertible(&error) => {}
            result => outcome = result?,
        }
    }
    Ok(outcome)
}

/// Whether a parameter is no date, or has a character that the other side lacks. A mistaken mix of two columns'
/// collations has the same numbers, but no side that is coercible.
fn is_unconvertible(error: &DbError) -> bool {
    let DbError::Server { number, message, .. } = error else { return false };
    matches!(number, 1525 | 3854 | 3988) || (matches!(number, 1267 | 1270) && message.contains("COERCIBLE"))
}

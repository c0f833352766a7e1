//! How captures are sent to MySQL, and how to tell that one cannot be a value of its column.

use mysql_common::Value;
use mysql_common::constants::ColumnType::{MYSQL_TYPE_JSON, MYSQL_TYPE_NULL};
use mysql_common::packets::Column;

use crate::origin::db::DbError;
use crate::origin::db::mysql::{Connection, Prepared};
use crate::origin::sql::statement::{Operand, Param, Statement};

/// The warning that only the beginning of a text was used as a number or a date.
const TRUNCATED: &str = "1292";
/// The error that a text is no date or time.
const WRONG_VALUE: u16 = 1525;
/// The errors that a text has a character which the other side of a comparison cannot hold.
const WRONG_CHARACTERS: [u16; 5] = [1267, 1270, 1271, 3854, 3988];
/// A message quotes at most 128 bytes of a value, which is at least this many characters.
const QUOTED_CHARS: usize = 30;

pub fn bind(params: &[Param], statement: &Statement, prepared: &Prepared) -> Vec<Value> {
    let value = |(at, param): (usize, &Param)| {
        let number =
            || param.text.parse().map(Value::Int).or_else(|_| param.text.parse().map(Value::UInt)).ok();
        let is_number =
            param.integer && !may_meet_text(statement.operands.get(at), prepared.params().get(at));
        is_number.then(number).flatten().unwrap_or_else(|| param.text.as_str().into())
    };
    params.iter().enumerate().map(value).collect()
}

/// Whether a number has to go as text. A text column that is compared with the number 1 skips its index and matches
/// `01` and `1abc` as well, whereas an integer column converts the text `1` exactly. JSON converts nothing.
///
/// MySQL tells which type it expects. MariaDB does not, and has no JSON type.
fn may_meet_text(operand: Option<&Operand>, expected: Option<&Column>) -> bool {
    let expected = expected.map_or(MYSQL_TYPE_NULL, Column::column_type);
    operand == Some(&Operand::Compared) && !expected.is_numeric_type() && expected != MYSQL_TYPE_JSON
}

/// The server matches the text `1abc` to the id 1, and admits it only in a warning.
pub async fn were_truncated(connection: &mut Connection, params: &[Param]) -> Result<bool, DbError> {
    if connection.warnings() == 0 || params.iter().all(|param| param.integer) {
        return Ok(false);
    }
    Ok(connection.simple_query("SHOW WARNINGS").await?.iter().any(|warning| match &warning[..] {
        [_, Some(number), Some(message)] => {
            number == TRUNCATED && params.iter().any(|param| quotes(message, &param.text))
        }
        _ => false,
    }))
}

/// Whether `error` came about because no row could hold one of the `values`.
pub async fn caused(
    error: &DbError,
    connection: &mut Connection,
    statement: &Prepared,
    values: &[Value],
) -> Result<bool, DbError> {
    let DbError::Server { number, message, .. } = error else { return Ok(false) };
    if *number == WRONG_VALUE {
        return Ok(values.iter().filter_map(text).any(|text| quotes(message, text)));
    }
    let in_ascii = |value: &Value| {
        text(value).map_or_else(|| value.clone(), |text| text.replace(|c: char| !c.is_ascii(), "?").into())
    };
    let harmless: Vec<_> = values.iter().map(in_ascii).collect();
    if !WRONG_CHARACTERS.contains(number) || harmless == values {
        return Ok(false);
    }
    // A query that mixes collations by mistake raises the same errors, but also for plain ASCII.
    let attempt = async {
        let mut rows = connection.execute(statement, &harmless).await?;
        while rows.next().await?.is_some() {}
        Ok(true)
    };
    attempt.await.or_else(|error: DbError| error.number().map(|_| false).ok_or(error))
}

fn text(value: &Value) -> Option<&str> {
    match value {
        Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
        _ => None,
    }
}

/// Only the ASCII beginning of `text` is compared, since servers quote other characters as `?` or as `\x` escapes.
fn quotes(message: &str, text: &str) -> bool {
    let quoted: String = format!("'{text}'").chars().take(QUOTED_CHARS).collect();
    let (ascii, rest) = quoted.split_at(quoted.find(|c: char| !c.is_ascii()).unwrap_or(quoted.len()));
    let goes_on_alike = |after: &str| after.starts_with(|c: char| !c.is_ascii() || c == '?' || c == '\\');
    message.split(ascii).skip(1).any(|after| rest.is_empty() || goes_on_alike(after))
}

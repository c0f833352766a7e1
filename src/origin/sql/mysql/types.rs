//! From the values of MySQL's binary protocol to cells.

use mysql_common::Value;
use mysql_common::constants::ColumnFlags;
use mysql_common::constants::ColumnType::*;
use mysql_common::packets::Column;

use crate::origin::sql::statement::Statement;
use crate::origin::sql::table::Cell;

/// The character set of BLOB, BINARY and geometry columns.
const BINARY: u16 = 63;

/// To MariaDB, JSON is another name for LONGTEXT with a binary collation.
pub fn is_mariadb_json(column: &Column, statement: &Statement) -> bool {
    let long_text = matches!(column.column_type(), MYSQL_TYPE_BLOB | MYSQL_TYPE_LONG_BLOB)
        && column.column_length() == u32::MAX;
    (long_text && column.flags().contains(ColumnFlags::BINARY_FLAG))
        || statement.builds_json(&column.name_str())
}

pub fn cell(value: Value, column: &Column, json: bool) -> Cell {
    match value {
        Value::NULL => Cell::Null,
        // The year 2024 also equals 24, as no integer does.
        Value::Int(year) if column.column_type() == MYSQL_TYPE_YEAR => Cell::Json(year.to_string()),
        Value::Int(number) => Cell::Integer(number.to_string()),
        Value::UInt(number) => Cell::Integer(number.to_string()),
        Value::Float(number) => Cell::float(number),
        Value::Double(number) => Cell::float(number),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            Cell::Time(match column.column_type() {
                MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => date,
                _ => format!("{date}T{}", clock(hour.into(), minute, second, micros)),
            })
        }
        Value::Time(negative, days, hour, minute, second, micros) => {
            let sign = if negative { "-" } else { "" };
            Cell::Text(format!(
                "{sign}{}",
                clock(u64::from(days) * 24 + u64::from(hour), minute, second, micros)
            ))
        }
        Value::Bytes(bytes) => match column.column_type() {
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Cell::text(without_zerofill(&bytes).to_vec(), true),
            MYSQL_TYPE_BIT => Cell::Binary(bytes),
            MYSQL_TYPE_JSON => Cell::text(bytes, true),
            _ if column.character_set() == BINARY => Cell::Binary(bytes),
            _ => Cell::text(bytes, json),
        },
    }
}

fn clock(hours: u64, minute: u8, second: u8, micros: u32) -> String {
    let fraction = format!(".{micros:06}");
    format!("{hours:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
}

fn without_zerofill(mut digits: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    digits
}

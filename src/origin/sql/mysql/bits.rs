//! Finds the numbers that BIT cells stand for.
//!
//! A table's column arrives as its bytes. An expression arrives as its bytes, in decimal digits or as converted text,
//! depending on the function and the plan, and the server does not say which. So `5` may be 5 or 53.

use mysql_common::constants::ColumnType::MYSQL_TYPE_BIT;
use mysql_common::packets::Column;

use super::Outcome;
use crate::origin::db::DbError;
use crate::origin::db::mysql::Connection;
use crate::origin::sql::table::Cell;

/// Turns the bytes of BIT cells into numbers. Where their reading is in doubt, the server is asked.
pub(super) async fn convert(
    outcome: &mut Outcome,
    connection: &mut Connection,
    query: &str,
) -> Result<(), DbError> {
    let columns = outcome.columns.iter().enumerate();
    for (at, column) in columns.filter(|(_, column)| column.column_type() == MYSQL_TYPE_BIT) {
        let cells = outcome.table.rows.iter_mut().map(|row| &mut row[at]);
        let cells: Vec<_> = cells.filter(|cell| **cell != Cell::Null).collect();
        let read = |reading: fn(&Cell, &Column) -> Option<u64>| {
            let fits = |number: &u64| u64::BITS - number.leading_zeros() <= column.column_length();
            cells.iter().map(|cell| reading(cell, column).filter(fits)).collect::<Option<Vec<_>>>()
        };
        let mut readings: Vec<_> = [read(as_bytes), read(as_digits)].into_iter().flatten().collect();
        readings.dedup();
        if readings.len() != 1 {
            let names: Vec<_> = (0..outcome.columns.len()).map(|at| format!("c{at}")).collect();
            let names = names.join(", ");
            let sums =
                format!("WITH herdgate_query ({names}) AS ({query}) SELECT c{at} + 0 FROM herdgate_query");
            let statement = connection.prepare(&sums).await?;
            let rows = connection.execute(&statement, &outcome.values).await?.text_rows().await?;
            let truth: Vec<u64> =
                rows.iter().flatten().flatten().filter_map(|text| text.parse().ok()).collect();
            // The rows of a subquery come in any order, so only a lone number can be taken as it is.
            readings.retain(|numbers| sorted(numbers) == sorted(&truth));
            readings.extend((cells.len() == 1 && truth.len() == 1).then_some(truth));
        }
        let numbers = readings.first().ok_or_else(|| {
            let name = column.name_str();
            DbError::Unsuitable(format!("the BIT column `{name}` cannot be read for sure; add `+ 0` to it"))
        })?;
        cells.into_iter().zip(numbers).for_each(|(cell, number)| *cell = Cell::Integer(number.to_string()));
    }
    Ok(())
}

fn as_bytes(cell: &Cell, column: &Column) -> Option<u64> {
    let bytes = cell.bytes().filter(|bytes| bytes.len() <= column.column_length().div_ceil(8) as usize)?;
    Some(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn as_digits(cell: &Cell, column: &Column) -> Option<u64> {
    cell.as_capture().filter(|_| column.schema_ref().is_empty())?.parse().ok()
}

fn sorted(numbers: &[u64]) -> Vec<u64> {
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    numbers
}

//! Splits the binary log's row events into cells. A table map, logged before them, says how long each cell is.

use super::binlog_value::Layout;
use super::cursor::{Cursor, Malformed};

/// The type of the optional field of a table map that names the columns.
const COLUMN_NAMES: u8 = 4;

pub struct TableMap {
    pub id: u64,
    pub schema: String,
    pub table: String,
    /// Empty unless `binlog_row_metadata` is FULL.
    pub names: Vec<String>,
    /// An error if the table has a type whose length is not known, which makes all its rows unreadable.
    pub layouts: Result<Vec<Layout>, Malformed>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub operation: Operation,
    columns: u64,
    /// Bitmaps of the columns that the old and the new rows hold, where the operation has such rows.
    old_columns: Option<&'a [u8]>,
    new_columns: Option<&'a [u8]>,
    rows: Cursor<'a>,
}

/// One row before and after its change. An insert has no old row, and a delete no new one.
pub struct RowChange<'a> {
    pub old: Option<Vec<Cell<'a>>>,
    pub new: Option<Vec<Cell<'a>>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    /// Left out, because `binlog_row_image` is not FULL.
    Omitted,
    Null,
    /// Without the length that precedes it.
    Bytes(&'a [u8]),
}

impl TableMap {
    pub(super) fn decode(mut input: Cursor<'_>) -> Result<Self, Malformed> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (id, _flags) = (input.little_endian(6)?, input.take(2)?);
        let (schema, _zero) = (text(input.prefixed(1)?), input.byte()?);
        let (table, _zero) = (text(input.prefixed(1)?), input.byte()?);
        let (types, mut metadata) = (input.packed_bytes()?, Cursor::new(input.packed_bytes()?));
        let _nullable = input.take(types.len().div_ceil(8))?;
        let mut names = Vec::new();
        while !input.is_empty() {
            let (field, mut value) = (input.byte()?, Cursor::new(input.packed_bytes()?));
            while field == COLUMN_NAMES && !value.is_empty() {
                names.push(text(value.packed_bytes()?));
            }
        }
        let layouts = types.iter().map(|&kind| Layout::decode(kind, &mut metadata)).collect();
        Ok(Self { id, schema, table, names, layouts })
    }
}

impl<'a> RowsEvent<'a> {
    pub(super) fn decode(
        operation: Operation,
        version_2: bool,
        mut input: Cursor<'a>,
    ) -> Result<Self, Malformed> {
        let (table_id, _flags) = (input.little_endian(6)?, input.take(2)?);
        if version_2 {
            // The length of the extra data counts its own two bytes.
            let length = input.little_endian(2)?;
            input.take(length.checked_sub(2).ok_or(Malformed)?)?;
        }
        let columns = input.packed()?;
        let mut bitmap_unless =
            |other| (operation != other).then(|| input.take(columns.div_ceil(8))).transpose();
        let (old_columns, new_columns) =
            (bitmap_unless(Operation::Insert)?, bitmap_unless(Operation::Delete)?);
        Ok(Self { table_id, operation, columns, old_columns, new_columns, rows: input })
    }

    pub fn next_row(&mut self, layouts: &[Layout]) -> Result<Option<RowChange<'a>>, Malformed> {
        let unread = self.rows.clone().rest().len();
        if unread == 0 {
            return Ok(None);
        }
        if layouts.len() as u64 != self.columns {
            return Err(Malformed);
        }
        let mut read =
            |held: Option<&[u8]>| held.map(|held| cells(&mut self.rows, layouts, held)).transpose();
        let change = RowChange { old: read(self.old_columns)?, new: read(self.new_columns)? };
        // Rows without any column would never use up the input.
        if self.rows.clone().rest().len() == unread { Err(Malformed) } else { Ok(Some(change)) }
    }
}

fn cells<'a>(input: &mut Cursor<'a>, layouts: &[Layout], held: &[u8]) -> Result<Vec<Cell<'a>>, Malformed> {
    let is_set = |bitmap: &[u8], at: usize| bitmap[at / 8] >> (at % 8) & 1 == 1;
    let held_columns = || (0..layouts.len()).filter(|&column| is_set(held, column));
    // This bitmap has a bit only for each column that the row holds.
    let nulls = input.take(held_columns().count().div_ceil(8))?;
    let mut cells = vec![Cell::Omitted; layouts.len()];
    for (at, column) in held_columns().enumerate() {
        cells[column] =
            if is_set(nulls, at) { Cell::Null } else { Cell::Bytes(layouts[column].take(input)?) };
    }
    Ok(cells)
}

//! Finds the instants that TIMESTAMP cells stand for.
//!
//! The server shows them in the session's zone, which often only it knows. Setting that zone to UTC would change
//! what `NOW()` means to the query, so the server is asked to convert them afterwards.

use std::collections::HashSet;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use mysql_common::Value;

use super::types;
use crate::origin::db::DbError;
use crate::origin::db::mysql::{Connection, Prepared};
use crate::origin::sql::table::{Cell, Table};

/// Each takes three columns of a result, which may have about a thousand.
const TIMES_PER_QUERY: usize = 300;
/// More than any zone moves its clocks at once.
const LONGEST_SHIFT_HOURS: u8 = 3;

/// A TIMESTAMP cell.
pub struct Time<'a> {
    place: Place,
    text: &'a mut String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    row: usize,
    column: usize,
}

impl Time<'_> {
    pub fn mark_as_utc(self) {
        self.text.push('Z');
    }
}

/// The cells of `columns`, apart from NULL and the zero date.
pub fn in_columns<'a>(table: &'a mut Table, columns: &[usize]) -> Vec<Time<'a>> {
    let mut times = Vec::new();
    for (row, cells) in table.rows.iter_mut().enumerate() {
        for (column, cell) in cells.iter_mut().enumerate().filter(|(column, _)| columns.contains(column)) {
            if let Cell::Time(text) = cell
                && !text.starts_with("0000")
            {
                times.push(Time { place: Place { row, column }, text });
            }
        }
    }
    times
}

/// Rewrites `times`, which came from `statement`, in UTC.
pub async fn convert(
    times: Vec<Time<'_>>,
    connection: &mut Connection,
    statement: &Prepared,
    values: &[Value],
) -> Result<(), DbError> {
    let mut readings = Vec::new();
    for times in times.chunks(TIMES_PER_QUERY) {
        readings.extend(ask_readings(connection, times).await?);
    }
    let is_ambiguous = readings.iter().any(|[plain, before, after]| plain != before || plain != after);
    let exact =
        if is_ambiguous { exact_instants(connection, statement, values).await? } else { HashSet::new() };
    let anywhere: HashSet<_> = exact.iter().map(|(place, instant)| (place.column, *instant)).collect();
    for (time, readings) in times.into_iter().zip(readings) {
        let in_place = readings.iter().find(|reading| exact.contains(&(time.place, **reading)));
        // The rows may have moved between the two runs.
        let moved = || readings.iter().find(|reading| anywhere.contains(&(time.place.column, **reading)));
        *time.text = in_place.or_else(moved).unwrap_or(&readings[0]).to_string();
        time.mark_as_utc();
    }
    Ok(())
}

/// Each time in UTC: as the server reads it, then by the zone's offset a little before and a little after it. The
/// three differ only near a change of the clocks, where one local time can stand for two instants.
async fn ask_readings(
    connection: &mut Connection,
    times: &[Time<'_>],
) -> Result<Vec<[DateTime; 3]>, DbError> {
    // The text was formatted here from numbers, so it is safe between quotes.
    let columns = |time: &Time| {
        let (time, shift) =
            (format!("TIMESTAMP('{}')", time.text), format!("INTERVAL {LONGEST_SHIFT_HOURS} HOUR"));
        let in_utc = |time: &str| format!("CONVERT_TZ({time}, @@time_zone, '+00:00')");
        let (before, after) = (in_utc(&format!("{time} - {shift}")), in_utc(&format!("{time} + {shift}")));
        format!("{}, {before} + {shift}, {after} - {shift}", in_utc(&time))
    };
    let query = format!("SELECT {}", times.iter().map(columns).collect::<Vec<_>>().join(", "));
    let cells = connection.simple_query(&query).await?.into_iter().flatten();
    let readings: Option<Vec<DateTime>> = cells.map(|cell| cell?.parse().ok()).collect();
    let readings =
        readings.filter(|readings| readings.len() == 3 * times.len()).ok_or(DbError::Unexpected)?;
    Ok(readings.as_chunks().0.to_vec())
}

/// Runs the statement again with the zone fixed at its present offset. That leaves `NOW()` as it is, and shows every
/// instant in only one way.
async fn exact_instants(
    connection: &mut Connection,
    statement: &Prepared,
    values: &[Value],
) -> Result<HashSet<(Place, DateTime)>, DbError> {
    let offset = connection.simple_query("SELECT TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())").await?;
    let minutes: i64 =
        offset.iter().flatten().flatten().find_map(|text| text.parse().ok()).ok_or(DbError::Unexpected)?;
    let zone =
        format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
    connection.simple_query(&format!("SET @herdgate_zone = @@time_zone, time_zone = '{zone}'")).await?;
    match read_instants(connection, statement, values, SignedDuration::from_mins(minutes)).await {
        // Such an error ends the connection, and the session with it.
        Err(error) if error.number().is_none() => Err(error),
        result => connection.simple_query("SET time_zone = @herdgate_zone").await.and(result),
    }
}

async fn read_instants(
    connection: &mut Connection,
    statement: &Prepared,
    values: &[Value],
    offset: SignedDuration,
) -> Result<HashSet<(Place, DateTime)>, DbError> {
    let mut rows = connection.execute(statement, values).await?;
    let (columns, mut instants, mut row) = (rows.columns(), HashSet::new(), 0);
    while let Some(cells) = rows.next().await? {
        for (column, value) in
            cells.into_iter().enumerate().filter(|(at, _)| types::is_timestamp(&columns[*at]))
        {
            let local = types::cell(value, &columns[column], false)
                .as_capture()
                .and_then(|text| text.parse::<DateTime>().ok());
            instants.extend(local.map(|local| (Place { row, column }, local.saturating_sub(offset))));
        }
        row += 1;
    }
    Ok(instants)
}

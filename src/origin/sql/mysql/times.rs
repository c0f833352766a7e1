//! Finds the instants that TIMESTAMP cells stand for.
//!
//! The server shows them in the session's zone, which often only it knows. Setting that zone to UTC would change
//! what `NOW()` means to the query, so the server is asked to convert them afterwards.

use std::collections::HashSet;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use mysql_common::Value;
use mysql_common::constants::ColumnType::MYSQL_TYPE_TIMESTAMP;

use super::{Outcome, Session, read};
use crate::origin::db::DbError;
use crate::origin::db::mysql::Connection;
use crate::origin::sql::job::Job;
use crate::origin::sql::table::Cell;

/// Each takes three columns of a result, which may have about a thousand.
const TIMES_PER_QUERY: usize = 300;
/// More than any zone moves its clocks at once.
const LONGEST_SHIFT_HOURS: u8 = 3;

/// A cell's row and column.
type Position = (usize, usize);

/// The TIMESTAMP cells, apart from NULL and the zero date.
fn timestamps(outcome: &mut Outcome) -> Vec<(Position, &mut String)> {
    let mut times = Vec::new();
    for (row, cells) in outcome.table.rows.iter_mut().enumerate() {
        for (column, cell) in cells.iter_mut().enumerate() {
            if let Cell::Time(text) = cell
                && outcome.columns[column].column_type() == MYSQL_TYPE_TIMESTAMP
                && !text.starts_with("0000")
            {
                times.push(((row, column), text));
            }
        }
    }
    times
}

/// Rewrites the TIMESTAMP cells in UTC.
pub(super) async fn convert(outcome: &mut Outcome, session: &mut Session, job: &Job) -> Result<(), DbError> {
    let (values, times) = (outcome.values.clone(), timestamps(outcome));
    if session.is_utc {
        times.into_iter().for_each(|(_, text)| text.push('Z'));
        return Ok(());
    }
    let (connection, mut readings) = (&mut session.connection, Vec::new());
    for times in times.chunks(TIMES_PER_QUERY) {
        readings.extend(ask_readings(connection, times).await?);
    }
    let is_ambiguous = readings.iter().any(|[plain, before, after]| plain != before || plain != after);
    let exact = if is_ambiguous { exact_instants(connection, job, &values).await? } else { HashSet::new() };
    let anywhere: HashSet<_> = exact.iter().map(|((_, column), instant)| (*column, *instant)).collect();
    for ((position, text), readings) in times.into_iter().zip(readings) {
        let in_place = readings.iter().find(|reading| exact.contains(&(position, **reading)));
        // The rows may have moved between the two runs.
        let moved = || readings.iter().find(|reading| anywhere.contains(&(position.1, **reading)));
        *text = format!("{}Z", in_place.or_else(moved).unwrap_or(&readings[0]));
    }
    Ok(())
}

/// Each time in UTC: as the server reads it, then by the zone's offset a little before and a little after it. The
/// three differ only near a change of the clocks, where one local time can stand for two instants.
async fn ask_readings(
    connection: &mut Connection,
    times: &[(Position, &mut String)],
) -> Result<Vec<[DateTime; 3]>, DbError> {
    // The text was formatted here from numbers, so it is safe between quotes.
    let columns = |(_, text): &(Position, &mut String)| {
        let (time, shift) = (format!("TIMESTAMP('{text}')"), format!("INTERVAL {LONGEST_SHIFT_HOURS} HOUR"));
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
    job: &Job,
    values: &[Value],
) -> Result<HashSet<(Position, DateTime)>, DbError> {
    let offset = connection.simple_query("SELECT TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())").await?;
    let minutes: i64 =
        offset.iter().flatten().flatten().find_map(|text| text.parse().ok()).ok_or(DbError::Unexpected)?;
    let zone =
        format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
    connection.simple_query(&format!("SET @herdgate_zone = @@time_zone, time_zone = '{zone}'")).await?;
    let outcome = read(connection, job, values).await;
    // Any other error ends the connection, and the session with it.
    if matches!(outcome, Ok(_) | Err(DbError::Server { .. })) {
        connection.simple_query("SET time_zone = @herdgate_zone").await?;
    }
    let instant =
        |text: &str| Some(text.parse::<DateTime>().ok()?.saturating_sub(SignedDuration::from_mins(minutes)));
    Ok(timestamps(&mut outcome?)
        .into_iter()
        .filter_map(|(position, text)| Some((position, instant(text)?)))
        .collect())
}

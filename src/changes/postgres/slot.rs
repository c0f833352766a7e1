//! The replication slot, which makes PostgreSQL keep its log from the last confirmed position on.
//!
//! Where `max_slot_wal_keep_size` is unlimited, a slot that nobody reads would fill the disk, so the slot is temporary.
//! Only the connection that made it can read such a slot. The next reader copies it under the other of two names.

use std::time::Duration;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::stream::Stream;
use crate::changes::error::{DATABASE_PATIENCE, Error, in_time};
use crate::changes::log::{Position, cells, last_row, number};
use crate::config;
use crate::origin::postgres::{Connection, Connector};

/// The name under which the server knows the stream, in `synchronous_standby_names` among other places.
pub const APPLICATION_NAME: &str = "herdgate";

pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// Another connection reads the slot.
const IN_USE: &str = "55006";
/// The server removed WAL that the slot needed.
const INVALIDATED: &str = "55000";
/// The slot's position lies at a time when the publication did not exist, so reading would fail there for ever.
const UNDEFINED_OBJECT: &str = "42704";
/// A row holds text that the server cannot send as UTF-8, so reading would fail there for ever too.
const BAD_TEXT: [&str; 2] = ["22021", "22P05"];

const SETTINGS: [(&str, &str); 5] = [
    ("replication", "database"),
    ("application_name", APPLICATION_NAME),
    // The server then frees the slot of a frozen reader soon after that reader's lease has run out.
    ("wal_sender_timeout", "5s"),
    // Values are logged as this connection would show them.
    ("DateStyle", "ISO"),
    ("extra_float_digits", "3"),
];
const IN_USE_PAUSE: Duration = Duration::from_millis(100);
/// How many times `max_lag` a new temporary slot waits for one transaction. Five minutes outlast most batch jobs.
const LONGEST_CREATION_IN_LAGS: u128 = 10;

/// These encodings allow bytes that have no form in UTF-8, so the server must send their text as it is.
const SEND_RAW_TEXT: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false) \
    WHERE current_setting('server_encoding') IN ('SQL_ASCII', 'WIN1252')";

/// Where the log ends, whether a stream is running, and whether a temporary slot keeps over four times `max_wal_size`.
/// A slot keeps the log from the start of the oldest open transaction, even if its reader is up to date.
const END_OF_LOG: &str = "SELECT lsn - '0/0', bool_or(active), \
    bool_or(temporary AND lsn - restart_lsn > 4 * pg_size_bytes(current_setting('max_wal_size'))) \
    FROM (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END) log (lsn) \
    LEFT JOIN pg_replication_slots ON slot_name IN ($1, $2) GROUP BY lsn";

/// The configured name, and the one that a temporary slot has while that is taken. A name has at most 63 bytes.
pub fn names(origin: &config::Origin) -> [String; 2] {
    [origin.changes.slot.clone(), format!("{:.54}_handover", origin.changes.slot)]
}

pub async fn connect(origin: &config::Origin) -> Result<Connection, Error> {
    in_time(Connector::new(origin, &origin.changes.database)?.connect(&SETTINGS)).await
}

pub async fn open(origin: &config::Origin, saved: Option<&Position>) -> Result<Stream, Error> {
    let began = Instant::now();
    loop {
        match try_open(origin, saved).await {
            // The last reader's connection takes a moment to close.
            Err(error) if is_in_use(&error) && began.elapsed() < DATABASE_PATIENCE => {
                sleep(IN_USE_PAUSE).await;
            }
            Err(error) => return Err(drop_if_unusable(origin, error).await),
            opened => return opened,
        }
    }
}

fn is_in_use(error: &Error) -> bool {
    matches!(error, Error::SlotsInUse) || error.sqlstate() == Some(IN_USE)
}

/// Fails if the stream has died, or its temporary slot endangers the disk.
pub async fn end_of_log(origin: &config::Origin, source: &mut Connection) -> Result<u64, Error> {
    let [first, second] = names(origin);
    let [end, is_active, keeps_too_much] = last_row(source.query(END_OF_LOG, &[&first, &second]).await?)?;
    match (&*is_active, &*keeps_too_much) {
        (_, "t") => Err(Error::position_lost(Error::TooMuchWal)),
        ("t", _) => number(&end),
        _ => Err(Error::StreamEnded),
    }
}

/// If `error` means that the slot can never be read again, drops it, so that the next reader creates another.
pub async fn drop_if_unusable(origin: &config::Origin, error: Error) -> Error {
    if !error
        .sqlstate()
        .is_some_and(|code| [INVALIDATED, UNDEFINED_OBJECT].contains(&code) || BAD_TEXT.contains(&code))
    {
        return error;
    }
    let command = format!("DROP_REPLICATION_SLOT {} WAIT", escape_identifier(&origin.changes.slot));
    match async { in_time(connect(origin).await?.simple_query(&command)).await }.await {
        Ok(_) => Error::position_lost(error),
        Err(_) => error,
    }
}

async fn try_open(origin: &config::Origin, saved: Option<&Position>) -> Result<Stream, Error> {
    let mut connection = connect(origin).await?;
    let [system, timeline, _, database] =
        last_row(in_time(connection.simple_query("IDENTIFY_SYSTEM")).await?)?;
    let server = format!("{system}/{timeline}/{database}/{}", origin.changes.slot);
    let saved = saved.filter(|saved| saved.server == server).map(|saved| saved.offset);

    let is_temporary =
        last_row(in_time(connection.simple_query("SHOW max_slot_wal_keep_size")).await?)? == ["-1"];
    let slot = match is_temporary {
        true => in_time(take_over(&mut connection, origin, saved)).await?,
        false => origin.changes.slot.clone(),
    };
    let found = in_time(find(&mut connection, &slot)).await?;
    let confirmed = match &found {
        Some(found) => found.confirmed,
        None => create(&mut connection, origin, &slot, is_temporary).await?,
    };
    let [_, _, end] = last_row(in_time(connection.simple_query("IDENTIFY_SYSTEM")).await?)?;
    let end = parse_lsn(&end)?;
    // A slot that is ahead of the saved position has dropped changes for which nothing was invalidated.
    let offset = saved.filter(|saved| (confirmed..=end).contains(saved)).unwrap_or(confirmed);
    in_time(connection.simple_query(SEND_RAW_TEXT)).await?;
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names '{}')",
        escape_identifier(&slot),
        offset >> 32,
        offset as u32,
        escape_identifier(&origin.changes.publication).replace('\'', "''"),
    );
    in_time(connection.start_copy(&command)).await?;
    Ok(Stream::new(
        connection,
        Position { server, offset, ..Position::default() },
        is_temporary,
        found.is_none(),
    ))
}

/// Returns the name for a temporary slot, which is a copy of the last reader's if that still reaches back to `saved`.
async fn take_over(
    connection: &mut Connection,
    origin: &config::Origin,
    saved: Option<u64>,
) -> Result<String, Error> {
    let [first, second] = names(origin);
    let (old_name, new_name, old) = match (find(connection, &first).await?, find(connection, &second).await?)
    {
        (None, old) => (second, first, old),
        (old, None) => (first, second, old),
        (Some(_), Some(_)) => return Err(Error::SlotsInUse),
    };
    let Some(old) = old else { return Ok(new_name) };
    if saved.is_some_and(|saved| old.confirmed <= saved) {
        let (from, to) = (escape_literal(&old_name), escape_literal(&new_name));
        // If the old slot has just gone or there is no room for both, a new one is made and the rules are cleared.
        let _ = connection
            .simple_query(&format!("SELECT pg_copy_logical_replication_slot({from}, {to}, true)"))
            .await;
    }
    if !old.is_temporary {
        connection.simple_query(&format!("DROP_REPLICATION_SLOT {}", escape_identifier(&old_name))).await?;
        info!(
            origin = origin.name,
            "dropped the permanent slot {old_name}, as no limit keeps it from filling the disk"
        );
    }
    Ok(new_name)
}

struct Slot {
    confirmed: u64,
    is_temporary: bool,
}

async fn find(connection: &mut Connection, slot: &str) -> Result<Option<Slot>, Error> {
    let query = format!(
        "SELECT coalesce(confirmed_flush_lsn - '0/0', 0), temporary FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(slot)
    );
    let Some(row) = connection.simple_query(&query).await?.pop() else { return Ok(None) };
    let [confirmed, temporary] = cells(row)?;
    Ok(Some(Slot { confirmed: number(&confirmed)?, is_temporary: temporary == "t" }))
}

/// The server first waits for the end of every transaction that is writing. Meanwhile the slot already keeps WAL, and
/// the server would not notice this proxy's end, so for a temporary slot it is told when to give up.
async fn create(
    connection: &mut Connection,
    origin: &config::Origin,
    slot: &str,
    is_temporary: bool,
) -> Result<u64, Error> {
    info!(
        origin = origin.name,
        "creating the replication slot {slot}, once the open transactions have ended"
    );
    if is_temporary {
        let limit = (LONGEST_CREATION_IN_LAGS * origin.changes.max_lag.as_millis()).min(i32::MAX as u128);
        in_time(connection.simple_query(&format!("SET lock_timeout = {limit}"))).await?;
    }
    let (slot, kind) = (escape_identifier(slot), if is_temporary { "TEMPORARY" } else { "" });
    let command = format!("CREATE_REPLICATION_SLOT {slot} {kind} LOGICAL pgoutput NOEXPORT_SNAPSHOT");
    let [_name, start] = last_row(connection.simple_query(&command).await?)?;
    parse_lsn(&start)
}

fn parse_lsn(text: &str) -> Result<u64, Error> {
    let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| Error::UnexpectedAnswer);
    let (high, low) = text.split_once('/').ok_or(Error::UnexpectedAnswer)?;
    Ok(half(high)? << 32 | half(low)?)
}

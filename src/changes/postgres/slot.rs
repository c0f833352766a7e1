//! The replication slot, which makes PostgreSQL keep its log from the last confirmed position on.

use std::time::Duration;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::time::{Instant, sleep};
use tracing::info;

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

pub struct Stream {
    pub connection: Connection,
    pub start: Position,
}

pub async fn connect(origin: &config::Origin) -> Result<Connection, Error> {
    in_time(Connector::for_changes(origin)?.connect(&SETTINGS)).await
}

/// Also returns where the server's log now ends.
pub async fn open(origin: &config::Origin, saved: Option<&Position>) -> Result<(Stream, u64), Error> {
    let began = Instant::now();
    loop {
        match try_open(origin, saved).await {
            // The last reader's connection takes a moment to close.
            Err(error) if error.sqlstate() == Some(IN_USE) && began.elapsed() < DATABASE_PATIENCE => {
                sleep(IN_USE_PAUSE).await;
            }
            Err(error) => return Err(drop_if_unusable(origin, error).await),
            opened => return opened,
        }
    }
}

/// If `error` means that the slot can never be read again, drops it, so that the next reader creates another.
pub async fn drop_if_unusable(origin: &config::Origin, error: Error) -> Error {
    if !matches!(error.sqlstate(), Some(INVALIDATED | UNDEFINED_OBJECT)) {
        return error;
    }
    let command = format!("DROP_REPLICATION_SLOT {} WAIT", escape_identifier(&origin.changes.slot));
    match async { in_time(connect(origin).await?.simple_query(&command)).await }.await {
        Ok(_) => Error::position_lost(error),
        Err(_) => error,
    }
}

async fn try_open(origin: &config::Origin, saved: Option<&Position>) -> Result<(Stream, u64), Error> {
    let (mut connection, slot) = (connect(origin).await?, &origin.changes.slot);
    let confirmed = match in_time(confirmed_position(&mut connection, slot)).await? {
        Some(confirmed) => confirmed,
        None => create(&mut connection, origin).await?,
    };
    let identity = in_time(connection.simple_query("IDENTIFY_SYSTEM")).await?;
    let [system, timeline, end, database] = last_row(identity)?;
    let (server, end) = (format!("{system}/{timeline}/{database}/{slot}"), parse_lsn(&end)?);

    // A slot that is ahead of the saved position has dropped changes for which nothing was invalidated.
    let resumable = saved.filter(|saved| saved.server == server && (confirmed..=end).contains(&saved.offset));
    let offset = resumable.map_or(confirmed, |saved| saved.offset);
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names '{}')",
        escape_identifier(slot),
        offset >> 32,
        offset as u32,
        escape_identifier(&origin.changes.publication).replace('\'', "''"),
    );
    in_time(connection.start_copy(&command)).await?;
    Ok((Stream { connection, start: Position { server, file: String::new(), offset } }, end))
}

/// `None` if there is no such slot.
async fn confirmed_position(connection: &mut Connection, slot: &str) -> Result<Option<u64>, Error> {
    let query = format!(
        "SELECT coalesce(confirmed_flush_lsn - '0/0', 0) FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(slot)
    );
    let row = connection.simple_query(&query).await?.pop();
    row.map(|row| cells(row).and_then(|[lsn]| number(&lsn))).transpose()
}

/// Has no deadline, because the server first waits for the end of every transaction that is writing.
async fn create(connection: &mut Connection, origin: &config::Origin) -> Result<u64, Error> {
    let slot = &origin.changes.slot;
    info!(
        origin = origin.name,
        "creating the replication slot {slot}, once the open transactions have ended"
    );
    let command =
        format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput NOEXPORT_SNAPSHOT", escape_identifier(slot));
    let [_name, start] = last_row(connection.simple_query(&command).await?)?;
    parse_lsn(&start)
}

fn parse_lsn(text: &str) -> Result<u64, Error> {
    let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| Error::UnexpectedAnswer);
    let (high, low) = text.split_once('/').ok_or(Error::UnexpectedAnswer)?;
    Ok(half(high)? << 32 | half(low)?)
}

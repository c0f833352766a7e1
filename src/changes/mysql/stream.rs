//! Asks MySQL or MariaDB for its binary log, as a replica would.

use bytes::Bytes;

use super::server;
use super::visibility::{self, Commit};
use crate::changes::decode::binlog::{Decoder, dump_request};
use crate::changes::error::{Error, in_time};
use crate::changes::log::{Position, last_row};
use crate::origin::mysql::Connection;

/// The server cannot send its log from the place that was asked for, mostly because that file was purged.
const CANNOT_READ_LOG: u16 = 1236;

/// Says that checksums and MariaDB's GTID events are understood, and asks for a heartbeat each second. MySQL 8.4 has
/// other names for the same settings.
const SETTINGS: &str = "SET @master_binlog_checksum = @@global.binlog_checksum, \
    @source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4, \
    @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";

pub struct Stream {
    connection: Connection,
    start: Position,
    /// The event that begins the first file, until it is passed on.
    file_start: Option<Bytes>,
}

impl Stream {
    /// Also returns where it starts. Without a usable `saved` position, that is the end of the log.
    pub async fn open(
        mut connection: Connection,
        saved: Option<&Position>,
    ) -> Result<(Self, Position), Error> {
        let end = &in_time(latest_commit(&mut connection)).await?.end;
        // A position beyond the end is from before the log was reset, or the server restored from a backup.
        let is_usable = |saved: &&Position| {
            saved.server == end.server && u32::try_from(saved.offset).is_ok() && !end.is_before(saved)
        };
        let start = saved.filter(is_usable).unwrap_or(end).clone();
        // The server ends any other stream with the same id, so this one lies far above those that people give.
        let request = dump_request(fastrand::u32(1 << 31..), &start.file, start.offset as u32);
        in_time(connection.simple_query(SETTINGS)).await?;
        in_time(connection.send_command(&request)).await?;
        let mut stream = Self { connection, start: start.clone(), file_start: None };
        // The first event only names the file, but shows that the request was accepted.
        stream.next_event().await?;
        let file_start = stream.next_event().await?;
        if ![0, Decoder::default().decode(&file_start)?.timestamp].contains(&start.file_time) {
            return Err(Error::position_lost(Error::OtherLog));
        }
        stream.file_start = Some(file_start);
        Ok((stream, start))
    }

    pub fn start(&self) -> &Position {
        &self.start
    }

    pub async fn next_event(&mut self) -> Result<Bytes, Error> {
        if let Some(event) = self.file_start.take() {
            return Ok(event);
        }
        match in_time(self.connection.read_packet()).await {
            Ok(packet) if packet.first() == Some(&0) => Ok(packet.slice(1..)),
            Ok(_) => Err(Error::StreamEnded),
            Err(Error::Database(error)) if error.number() == Some(CANNOT_READ_LOG) => {
                Err(Error::position_lost(error))
            }
            Err(error) => Err(error),
        }
    }
}

/// The end of the log, with the GTIDs of all that lies before it.
pub async fn latest_commit(connection: &mut Connection) -> Result<Commit, Error> {
    let server = visibility::identity(connection).await?;
    let status = server::log_status(connection).await?;
    let gtids = if connection.is_mariadb() {
        let [gtids] = last_row(connection.simple_query("SELECT @@gtid_binlog_pos").await?)?;
        gtids
    } else {
        // A GTID is owned from before it is logged until it is executed, so asking in this order misses none.
        let [owned] = last_row(connection.simple_query("SELECT @@global.gtid_owned").await?)?;
        let [executed] = last_row(connection.simple_query("SELECT @@global.gtid_executed").await?)?;
        format!("{},{executed}", without_owners(&owned)).replace('\n', "")
    };
    Ok(Commit {
        end: Position { server, file: status.file, file_time: 0, offset: status.offset },
        gtids,
        xa: None,
    })
}

/// Turns `uuid:5#12:6#13`, where a thread's id follows each `#`, into the set `uuid:5:6`.
fn without_owners(owned: &str) -> String {
    let mut parts = owned.split('#');
    let first = parts.next().unwrap_or_default();
    parts.fold(first.to_owned(), |set, part| set + part.trim_start_matches(|it: char| it.is_ascii_digit()))
}

//! Whether queries see a commit yet. It is sent to readers of the log before the storage engine has made it.

use std::collections::BTreeMap;

use super::server;
use crate::changes::error::Error;
use crate::changes::log::{Position, Server, cells, last_row, number};
use crate::config;
use crate::origin::mysql::Connection;

/// Tells servers apart, even two that were given the same `server_id`.
const MYSQL_IDENTITY: &str = "SELECT @@server_uuid";
const MARIADB_IDENTITY: &str = "SELECT CONCAT_WS(':', @@server_id, @@hostname, @@port)";

/// Far more than the events that begin a file take, even with a thousand replication domains.
const MAX_FILE_START: u64 = 64 << 10;

pub struct Commit {
    pub end: Position,
    /// One GTID or several, as the server writes them. Empty if the transaction has none.
    pub gtids: String,
    /// The id of the XA transaction that this commits, as its statement has it: `x'…',x'…',1`.
    pub xa: Option<String>,
}

pub async fn identity(connection: &mut Connection) -> Result<String, Error> {
    let query = if connection.is_mariadb() { MARIADB_IDENTITY } else { MYSQL_IDENTITY };
    let [identity] = last_row(connection.simple_query(query).await?)?;
    Ok(identity)
}

/// Whether MariaDB's snapshot position, before which commits are visible, has passed `end`.
///
/// The commit that fills a file moves that position to the next file before the storage engine has made it. Only a
/// later commit, or the checkpoint that says that the earlier files are done with, shows that it is made.
async fn snapshot_has_passed(
    origin: &config::Origin,
    loads: &mut Connection,
    end: &Position,
) -> Result<bool, Error> {
    let rows = loads.simple_query("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'").await?;
    let [file, offset] = rows.try_into().map_err(|_| Error::UnexpectedAnswer)?;
    let ([_, file], [_, offset]) = (cells(file)?, cells(offset)?);
    let snapshot = Position { file, offset: number(&offset)?, ..Position::default() };
    if snapshot.is_before(end) || snapshot.file == end.file || snapshot.offset > MAX_FILE_START {
        return Ok(!snapshot.is_before(end));
    }
    let query = format!("SHOW BINLOG EVENTS IN '{}' LIMIT 8", snapshot.file.replace('\'', "''"));
    for event in server::connect(origin, Server::Source).await?.simple_query(&query).await? {
        let [_, start, kind, _, _, file] = cells(event)?;
        let is_later_commit = kind == "Gtid" && number::<u64>(&start)? < snapshot.offset;
        if is_later_commit
            || (kind == "Binlog_checkpoint" && end.is_before(&Position { file, ..Position::default() }))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn are_visible(
    origin: &config::Origin,
    loads: &mut Connection,
    commits: &[Commit],
) -> Result<bool, Error> {
    let gtids = || commits.iter().flat_map(|commit| commit.gtids.split(',')).filter(|gtid| !gtid.is_empty());
    if !loads.is_mariadb() {
        return wait(loads, "WAIT_FOR_EXECUTED_GTID_SET", gtids().collect()).await;
    }
    let server = identity(loads).await?;
    let Some(Commit { end, .. }) = commits.last() else { return Ok(true) };
    let logged_is_visible = if server == end.server {
        snapshot_has_passed(origin, loads, end).await?
    } else {
        // On a replica this position moves after the commit. It takes only the last GTID of each domain.
        let last: BTreeMap<_, _> = gtids().map(|gtid| (gtid.split('-').next(), gtid)).collect();
        wait(loads, "MASTER_GTID_WAIT", last.into_values().collect()).await?
    };
    Ok(logged_is_visible && !is_any_still_prepared(loads, commits).await?)
}

async fn wait(loads: &mut Connection, function: &str, gtids: Vec<&str>) -> Result<bool, Error> {
    let [result] = last_row(loads.query(&format!("SELECT {function}(?, 1)"), &[&gtids.join(",")]).await?)?;
    Ok(result == "0")
}

/// MariaDB moves its snapshot position past an `XA COMMIT` before the storage engine has made that commit.
async fn is_any_still_prepared(loads: &mut Connection, commits: &[Commit]) -> Result<bool, Error> {
    if commits.iter().all(|commit| commit.xa.is_none()) {
        return Ok(false);
    }
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    // An id is shown in quotes if it is readable and otherwise in hex. Its first part is enough to tell.
    let first_part = |id: &str| {
        let part = id.split('\'').nth(1).unwrap_or_default();
        if id.starts_with('\'') { hex(part) } else { part.to_lowercase() }
    };
    for row in loads.simple_query("XA RECOVER FORMAT = 'SQL'").await? {
        let [_, _, _, id] = cells(row)?;
        if commits
            .iter()
            .flat_map(|commit| &commit.xa)
            .any(|committed| first_part(committed) == first_part(&id))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

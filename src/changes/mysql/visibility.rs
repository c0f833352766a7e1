//! Whether queries see a commit yet. It is sent to readers of the log before the storage engine has made it.

use std::collections::BTreeMap;

use crate::changes::error::Error;
use crate::changes::log::{Position, cells, last_row, number};
use crate::origin::mysql::Connection;

/// Tells servers apart, even two that were given the same `server_id`.
const MYSQL_IDENTITY: &str = "SELECT @@server_uuid";
const MARIADB_IDENTITY: &str = "SELECT CONCAT_WS(':', @@server_id, @@hostname, @@port)";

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

/// The place in MariaDB's log before which every commit is visible.
pub async fn snapshot_position(connection: &mut Connection) -> Result<(String, u64), Error> {
    let rows = connection.simple_query("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'").await?;
    let [file, offset] = rows.try_into().map_err(|_| Error::UnexpectedAnswer)?;
    let ([_, file], [_, offset]) = (cells(file)?, cells(offset)?);
    Ok((file, number(&offset)?))
}

/// Orders places in one server's log. A file's number can outgrow its six digits.
pub fn order(file: &str, offset: u64) -> (usize, &str, u64) {
    (file.len(), file, offset)
}

pub async fn are_visible(loads: &mut Connection, commits: &[Commit]) -> Result<bool, Error> {
    let gtids = || commits.iter().flat_map(|commit| commit.gtids.split(',')).filter(|gtid| !gtid.is_empty());
    if !loads.is_mariadb() {
        return wait(loads, "WAIT_FOR_EXECUTED_GTID_SET", gtids().collect()).await;
    }
    let server = identity(loads).await?;
    let Some(Commit { end, .. }) = commits.last() else { return Ok(true) };
    let logged_is_visible = if server == end.server {
        let (file, offset) = snapshot_position(loads).await?;
        order(&file, offset) >= order(&end.file, end.offset)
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

//! Whether queries see a commit yet. It is in the stream once it is flushed, but becomes visible only later, after
//! any synchronous standby has answered. Commits do not become visible in the order of the log.

use crate::changes::error::Error;
use crate::changes::log::{last_row, number};
use crate::origin::postgres::Connection;

pub struct Commit {
    /// `None` for a place in the log that is no transaction's end.
    pub xid: Option<u32>,
    pub lsn: u64,
}

/// A standby's snapshot does not list the transactions in progress, so there the replayed position must agree too.
const QUERY: &str =
    "SELECT pg_current_snapshot(), CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END";

pub async fn are_visible(loads: &mut Connection, commits: &[Commit]) -> Result<bool, Error> {
    let [snapshot, replayed] = last_row(loads.simple_query(QUERY).await?)?;
    let snapshot = Snapshot::parse(&snapshot)?;
    let replayed = if replayed.is_empty() { u64::MAX } else { number(&replayed)? };
    Ok(commits.iter().all(|commit| commit.lsn <= replayed && commit.xid.is_none_or(|xid| snapshot.sees(xid))))
}

/// The transactions that may have written to these relations before those were published. Each is visible once it ends.
pub async fn early_writers(
    source: &mut Connection,
    oids: impl Iterator<Item = u32>,
) -> Result<Vec<Commit>, Error> {
    let oids: Vec<_> = oids.map(|oid| oid.to_string()).collect();
    let rows = source.query(include_str!("writers.sql"), &[&oids.join(",")]).await?;
    let commit = |xid: Option<String>| Ok(Commit { xid: xid.as_deref().map(number).transpose()?, lsn: 0 });
    rows.into_iter().flatten().map(commit).collect()
}

/// With its transaction ids cut to the 32 bits that the stream has.
struct Snapshot {
    first_unfinished: u32,
    in_progress: Vec<u32>,
}

impl Snapshot {
    /// Reads `xmin:xmax:xid,xid`.
    fn parse(text: &str) -> Result<Self, Error> {
        let mut ids =
            text.split([':', ',']).filter(|id| !id.is_empty()).map(|id| Ok(number::<u64>(id)? as u32));
        let first_unfinished = ids.nth(1).unwrap_or(Err(Error::UnexpectedAnswer))?;
        Ok(Self { first_unfinished, in_progress: ids.collect::<Result<_, Error>>()? })
    }

    /// Ids wrap around, and the server keeps those in use within half the circle.
    fn sees(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.first_unfinished).cast_signed() < 0 && !self.in_progress.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_understood_where_ids_wrap_around() {
        let snapshot = Snapshot::parse("4294967290:4294967301:4294967290,4294967299").unwrap();
        let ids = [u32::MAX - 6, u32::MAX - 5, u32::MAX, 3, 4, 5, 6];
        assert_eq!(ids.map(|xid| snapshot.sees(xid)), [true, false, true, false, true, false, false]);
    }
}

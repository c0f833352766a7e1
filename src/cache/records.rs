//! Reads what the proxies keep beside a key, for an operator to see. It changes nothing.

use std::time::Duration;

use super::call::{Content, time_left};
use super::fill::record::build_age;
use super::keys::{Key, Side};
use super::load::FAILURE_MEMORY;
use crate::topology::Topology;
use crate::upstream::CallError;

#[derive(Debug, PartialEq)]
pub enum Record {
    /// A proxy is loading the key.
    Lease,
    Absent,
    Failed {
        count: u32,
        cause: String,
        age: Duration,
    },
    /// A value that was loaded while its slot was migrating.
    Kept {
        size: usize,
    },
    /// A client was handed the build so long ago, and has not written the key.
    Building(Duration),
}

/// Each part comes with the time that it has left.
#[derive(Debug)]
pub struct SideRecords {
    pub record: Option<(Record, Duration)>,
    pub settling: Option<Duration>,
}

pub async fn side_records(topology: &Topology, db: u32, key: &[u8]) -> Result<SideRecords, CallError> {
    let key = Key::new(topology.config().key_prefix.as_str().into(), db, key.to_vec().into());
    let read = async |side| {
        Ok::<_, CallError>(match Content::read(topology, &key, &key.side(side)).await? {
            Content::Value { value, pttl } => Some((value, time_left(pttl).unwrap_or_default())),
            Content::Missing | Content::Foreign => None,
        })
    };
    let load = read(Side::Lease).await?.and_then(|(record, left)| parse(&record, left));
    let build = read(Side::Fill)
        .await?
        .and_then(|(record, left)| Some((Record::Building(build_age(&record, left)?), left)));
    Ok(SideRecords { record: load.or(build), settling: read(Side::Settle).await?.map(|(_, left)| left) })
}

fn parse(record: &[u8], left: Duration) -> Option<(Record, Duration)> {
    let record = match record.split_first()? {
        (b'L', _) => Record::Lease,
        (b'A', _) => Record::Absent,
        (b'V', value) => Record::Kept { size: value.len() },
        (b'F', rest) => {
            let (count, cause) = str::from_utf8(rest).ok()?.split_once(':')?;
            let age = FAILURE_MEMORY.saturating_sub(left);
            Record::Failed { count: count.parse().ok()?, cause: cause.into(), age }
        }
        _ => return None,
    };
    Some((record, left))
}

//! Clears a rule by the index of its keys, which spares a scan of all Redis. Loads add to the index before they fetch.

use bb8_redis::redis::{self, ToRedisArgs};
use bytes::Bytes;

use super::error::Error;
use super::source::Source;
use crate::cache::{self, List, Script};
use crate::purge::Selection;
use crate::upstream::{CallError, Purpose};

/// Members in one step: enough to fill a pipeline, too few to hold Redis up.
const PAGE: usize = 500;
/// The score of the empty member in an index that holds all of its rule's keys.
const COMPLETE: &str = "inf";

static SCRIPT: Script = Script::new(include_str!("index.lua"));

pub struct Index<'a> {
    source: &'a Source,
    rule: usize,
    slot: u16,
    key: Vec<u8>,
}

pub enum Completeness {
    Complete,
    /// It was evicted or flushed, so there may be keys that it does not name.
    Incomplete,
}

impl<'a> Index<'a> {
    /// `None` if the rule keeps no index.
    pub fn of(source: &'a Source, rule: usize) -> Option<Self> {
        let List { slot, name: key, .. } =
            List::index(source.rule(rule)).filter(|_| !source.rule(rule).is_client_filled())?;
        Some(Self { source, rule, slot, key })
    }

    /// Invalidates the wanted keys that the index names, and says whether those were all.
    pub async fn clear(&self, wanted: &(impl Fn(&[u8]) -> bool + Sync)) -> Result<Completeness, CallError> {
        let mut cursor = 0;
        loop {
            let scan = redis::cmd("ZSCAN").arg(&self.key).arg(cursor).arg("COUNT").arg(PAGE).take();
            let (next, mut members): (u64, Vec<(Vec<u8>, String)>) =
                self.source.topology().run(Purpose::Scan, self.db(), self.slot, &scan).await?;
            members.retain(|(key, _)| !key.is_empty() && wanted(key));
            // In this order, so that a reader that dies in between leaves the keys for the next.
            let keys: Vec<_> = members.iter().map(|(key, _)| Bytes::copy_from_slice(key)).collect();
            self.source.invalidate(self.rule, keys).await?;
            // Testing the marker last also notices an eviction in the middle.
            let marker = self.run(("forget", &members)).await?;
            match (marker.as_deref(), next) {
                (Some(COMPLETE), 0) => return Ok(Completeness::Complete),
                (Some(COMPLETE), _) => cursor = next,
                _ => return Ok(Completeness::Incomplete),
            }
        }
    }

    /// Clears the whole rule by a scan. Every key that exists afterwards was loaded since, and so is in the index,
    /// unless the index was evicted meanwhile. Then the marker has gone with it, and is not made complete.
    pub async fn complete_by_scan(&self) -> Result<(), Error> {
        let marker = fastrand::i32(..0);
        self.run(("begin", marker)).await?;
        self.source.scan(&Selection::whole(self.source.rule(self.rule).clone())).await?;
        self.run(("complete", marker)).await?;
        Ok(())
    }

    /// Returns the score of the empty member.
    async fn run(&self, args: impl ToRedisArgs) -> Result<Option<String>, CallError> {
        let call = SCRIPT.call(Purpose::Scan, self.db(), self.slot, &[&self.key], args);
        cache::send(self.source.topology(), &call).await
    }

    fn db(&self) -> u32 {
        self.source.plan().rules[self.rule].db
    }
}

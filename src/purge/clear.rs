//! Clears selections in passes over Redis's keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bb8_redis::redis;
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::scan::{DEFAULT_RATE, PurgeError, Scan};
use super::selection::{Selection, common_glob, escape_glob};
use crate::cache::{Cache, Rule, side_key_owner};
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

/// How often a pass is tried. That outlasts one failover; a resharding has to be waited out by the caller.
const ATTEMPTS: u32 = 4;
/// Gives Redis time to come back, or a replica to take over.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// What `TYPE` calls the values other than strings that a client can fill. The last is JSON.
const COLLECTIONS: [&str; 5] = ["hash", "list", "set", "zset", "ReJSON-RL"];

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// How many keys each primary looks at in a second.
    pub keys_per_second: u32,
    /// Count, and change nothing.
    pub dry_run: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { keys_per_second: DEFAULT_RATE, dry_run: false }
    }
}

/// Counts that another task may read while a clearing runs.
#[derive(Debug, Default)]
pub struct Progress {
    examined: AtomicUsize,
    records: AtomicUsize,
    values: AtomicUsize,
}

impl Progress {
    /// About how many keys Redis has looked at, in all passes together.
    pub fn examined(&self) -> usize {
        self.examined.load(Relaxed)
    }

    /// Leases, remembered absences and failures, and whatever else was kept beside a key.
    pub fn records(&self) -> usize {
        self.records.load(Relaxed)
    }

    pub fn values(&self) -> usize {
        self.values.load(Relaxed)
    }
}

/// Once this returns `Ok`, nothing is left that was stored, or being loaded, when it was called. The selections in one
/// database share their scans.
///
/// It holds one page of keys at a time. Dropping the future stops it, and it is always safe to repeat.
pub async fn clear(
    cache: &Cache,
    topology: &Arc<Topology>,
    selections: &[Selection<'_>],
    options: Options,
    progress: &Progress,
) -> Result<(), PurgeError> {
    let mut databases = BTreeMap::<u32, Vec<_>>::new();
    selections.iter().for_each(|it| databases.entry(it.rule().config.db).or_default().push(it));
    let mut result = Ok(());
    for (db, selections) in databases {
        let clearing = Clearing { cache, topology, db, selections, options, progress };
        // SCAN finds only the keys that exist from its start to its end, and a load turns its lease into a value. In
        // this order, either the first pass ends the lease, or the value is there for all of the second.
        for pass in [Pass::SideKeys, Pass::Values] {
            match clearing.complete(pass).await {
                // The other passes still clear all that has not moved.
                Err(PurgeError::KeysMoved) => result = Err(PurgeError::KeysMoved),
                other => other?,
            }
        }
    }
    result
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    SideKeys,
    Values,
}

struct Clearing<'a> {
    cache: &'a Cache,
    topology: &'a Arc<Topology>,
    db: u32,
    selections: Vec<&'a Selection<'a>>,
    options: Options,
    progress: &'a Progress,
}

impl Clearing<'_> {
    /// Repeats a pass until no change of servers has disturbed it. A dry run would only count its keys twice.
    async fn complete(&self, pass: Pass) -> Result<(), PurgeError> {
        let attempts = if self.options.dry_run { 1 } else { ATTEMPTS };
        for _ in 1..attempts {
            match self.attempt(pass).await {
                Err(error) if is_temporary(&error) => tokio::time::sleep(RETRY_PAUSE).await,
                result => return result,
            }
            self.topology.recheck().await;
        }
        self.attempt(pass).await
    }

    async fn attempt(&self, pass: Pass) -> Result<(), PurgeError> {
        let (prefix, values) = (&self.topology.config().key_prefix, common_glob(&self.selections));
        let (glob, counter) = match pass {
            Pass::SideKeys => {
                ([&escape_glob(prefix.as_bytes())[..], b"{*}?:", &values].concat(), &self.progress.records)
            }
            Pass::Values => (values, &self.progress.values),
        };
        let has_collections = self.selections.iter().any(|selection| selection.rule().is_client_filled());
        let mut scan = Scan::open(self.topology, self.db, glob, self.options.keys_per_second).await?;
        if pass == Pass::Values && !has_collections {
            scan = scan.only_strings();
        }
        let rules = self.cache.rules();
        while let Some(page) = scan.next_page().await? {
            let owner = |found: Bytes| match pass {
                Pass::SideKeys => side_key_owner(prefix, &found).map(|key| found.slice_ref(key)),
                Pass::Values => (!found.starts_with(prefix.as_bytes())).then_some(found),
            };
            let with_rule = |key: Bytes| {
                let selection = self.selections.iter().find(|selection| selection.contains(&rules, &key))?;
                Some((selection.rule().clone(), key))
            };
            let mut keys: Vec<_> = page.into_iter().filter_map(owner).filter_map(with_rule).collect();
            if pass == Pass::Values && has_collections {
                let mut are_values =
                    try_join_all(keys.iter().map(|(rule, key)| self.is_value(rule, key))).await?.into_iter();
                keys.retain(|_| are_values.next() == Some(true));
            }
            let count = keys.len();
            if count > 0 && !self.options.dry_run {
                self.cache.invalidate(keys).await?;
            }
            counter.fetch_add(count, Relaxed);
            self.progress.examined.fetch_add(scan.page_size() as usize, Relaxed);
        }
        if !self.options.dry_run && scan.keys_may_have_moved().await? {
            return Err(PurgeError::KeysMoved);
        }
        Ok(())
    }

    /// Whether the key is of a type that the rule's reads return. Any other, such as a stream, is not a cached value.
    async fn is_value(&self, rule: &Rule, key: &[u8]) -> Result<bool, CallError> {
        let command = redis::cmd("TYPE").arg(key).take();
        let kind: String = self.topology.run(Purpose::Scan, self.db, slot_of(key), &command).await?;
        Ok(kind == "string" || (rule.is_client_filled() && COLLECTIONS.contains(&kind.as_str())))
    }
}

/// Whether an error is of the kind that a restart, a failover or a resharding causes for a while.
fn is_temporary(error: &PurgeError) -> bool {
    match error {
        PurgeError::Redis(refusal @ CallError::Refused { .. }) => {
            ["LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN"].contains(&refusal.code())
        }
        PurgeError::Redis(_) | PurgeError::KeysMoved => true,
    }
}

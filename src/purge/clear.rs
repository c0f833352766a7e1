//! Clears a selection in passes over Redis's keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use super::scan::{DEFAULT_RATE, PurgeError, Scan};
use super::selection::{Selection, escape_glob};
use crate::cache::{Cache, side_key_owner};
use crate::config::{self, FilledBy};
use crate::topology::Topology;
use crate::upstream::CallError;

/// How often a pass is tried. That outlasts one failover; a resharding has to be waited out by the caller.
const ATTEMPTS: u32 = 4;
/// Gives Redis time to come back, or a replica to take over.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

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

/// Once this returns `Ok`, nothing is left that was stored, or being loaded, when it was called.
///
/// It holds one page of keys at a time. Dropping the future stops it, and it is always safe to repeat.
pub async fn clear(
    cache: &Cache,
    topology: &Arc<Topology>,
    selection: &Selection<'_>,
    options: Options,
    progress: &Progress,
) -> Result<(), PurgeError> {
    let clearing = Clearing { cache, topology, selection, options, progress };
    let mut result = Ok(());
    for &pass in Pass::all_for(&selection.rule().config, options) {
        match clearing.complete(pass).await {
            // The other passes still clear all that has not moved.
            Err(PurgeError::KeysMoved) => result = Err(PurgeError::KeysMoved),
            other => other?,
        }
    }
    result
}

#[derive(Clone, Copy)]
enum Pass {
    SideKeys,
    Values,
}

impl Pass {
    /// SCAN finds only the keys that exist from its start to its end, so the passes follow the way that data moves.
    ///
    /// A load turns its lease into a value: either the first pass ends the lease, or the value is there for all of
    /// the second. A client-filled rule's `refresh_ahead` moves a value into a side key, which takes a third.
    fn all_for(rule: &config::Rule, options: Options) -> &'static [Self] {
        let moves_values = rule.policy.refresh_ahead && matches!(rule.filled_by, FilledBy::Client { .. });
        if moves_values && !options.dry_run {
            &[Self::SideKeys, Self::Values, Self::SideKeys]
        } else {
            &[Self::SideKeys, Self::Values]
        }
    }
}

struct Clearing<'a> {
    cache: &'a Cache,
    topology: &'a Arc<Topology>,
    selection: &'a Selection<'a>,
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
        let (rule, prefix) = (self.selection.rule(), &self.topology.config().key_prefix);
        let (glob, counter) = match pass {
            Pass::SideKeys => {
                let side = [&escape_glob(prefix.as_bytes())[..], b"{*}?:", self.selection.glob()];
                (side.concat(), &self.progress.records)
            }
            Pass::Values => (self.selection.glob().to_vec(), &self.progress.values),
        };
        let rules = self.cache.rules();
        let mut scan = Scan::open(self.topology, rule.config.db, glob, self.options.keys_per_second).await?;
        while let Some(page) = scan.next_page().await? {
            let owner = |found: Bytes| match pass {
                Pass::SideKeys => side_key_owner(prefix, &found).map(|key| found.slice_ref(key)),
                Pass::Values => (!found.starts_with(prefix.as_bytes())).then_some(found),
            };
            let selected =
                page.into_iter().filter_map(owner).filter(|key| self.selection.contains(&rules, key));
            let keys: Vec<_> = selected.map(|key| (rule.clone(), key)).collect();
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

//! One followed origin, joined to the cache in which its changes take effect.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::{info, warn};

use super::plan::Plan;
use super::standing::Standing;
use super::standings::Standings;
use crate::cache::{Cache, Rule};
use crate::purge::{self, PurgeError, Selection};
use crate::telemetry::{ChangeMetrics, Metrics};
use crate::topology::Topology;
use crate::upstream::CallError;

pub struct Source {
    plan: Plan,
    /// The cache's form of each of the plan's rules.
    rules: Vec<Arc<Rule>>,
    standings: Arc<Standings>,
    cache: Arc<Cache>,
    topology: Arc<Topology>,
    metrics: Arc<ChangeMetrics>,
}

impl Source {
    /// `None` if the cache lacks one of the plan's rules.
    pub fn new(
        plan: Plan,
        standings: Arc<Standings>,
        cache: Arc<Cache>,
        topology: Arc<Topology>,
        metrics: &Metrics,
    ) -> Option<Self> {
        let all = cache.rules();
        let rules =
            plan.rules.iter().map(|wanted| all.iter().find(|rule| rule.config.name == wanted.name).cloned());
        let (rules, metrics) = (rules.collect::<Option<_>>()?, metrics.changes(&plan.origin.name));
        Some(Self { plan, rules, standings, cache, topology, metrics })
    }

    pub fn name(&self) -> &str {
        &self.plan.origin.name
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn max_lag(&self) -> Duration {
        self.plan.origin.changes.max_lag
    }

    pub fn rules(&self) -> Range<usize> {
        0..self.rules.len()
    }

    /// A time before which all commits have been invalidated, on whichever proxy. `None` unless the rule is followed.
    pub fn proven_at(&self, rule: usize) -> Option<Instant> {
        self.standing(rule).followed_until(Instant::now())
    }

    /// The same for all the origins that the rule follows.
    pub fn proven_by_every_log(&self, rule: usize) -> Option<Instant> {
        self.standings.proven_at(&self.rules[rule])
    }

    pub fn standing(&self, rule: usize) -> Standing {
        self.standings.get(&self.plan.digests[rule], &self.rules[rule])
    }

    pub fn update_standing(&self, rule: usize, change: impl FnOnce(&mut Standing)) {
        let (before, after) = self.standings.update(&self.plan.digests[rule], &self.rules[rule], change);
        let (origin, rule, max_lag) = (self.name(), &self.plan.rules[rule].name, self.max_lag());
        match (before.has_fallen_back(), after.has_fallen_back()) {
            (false, true) => warn!(
                origin,
                rule,
                "there is no proof that the change log is followed, so the rule is cleared and its values live for {max_lag:?}"
            ),
            (true, false) => info!(origin, rule, "the change log is followed again"),
            _ => {}
        }
    }

    pub fn rule(&self, rule: usize) -> &Arc<Rule> {
        &self.rules[rule]
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    pub fn metrics(&self) -> &ChangeMetrics {
        &self.metrics
    }

    /// Revokes and deletes a rule's keys, as a client's DEL would.
    pub async fn invalidate(
        &self,
        rule: usize,
        keys: impl IntoIterator<Item = Bytes>,
    ) -> Result<(), CallError> {
        let keys: Vec<_> = keys.into_iter().map(|key| (self.rules[rule].clone(), key)).collect();
        let count = keys.len() as u64;
        if count > 0 {
            self.cache.invalidate(keys).await?;
            self.metrics.keys_invalidated.inc_by(count);
        }
        Ok(())
    }

    /// Does the same to the keys that a scan of Redis finds.
    pub async fn scan(&self, selections: &[Selection<'_>]) -> Result<(), PurgeError> {
        let found = purge::Progress::default();
        purge::clear(&self.cache, &self.topology, selections, purge::Options::default(), &found).await?;
        self.metrics.keys_invalidated.inc_by((found.values() + found.records()) as u64);
        Ok(())
    }
}

//! One followed origin, joined to the cache in which its changes take effect.

use std::sync::Arc;

use bytes::Bytes;

use super::plan::Plan;
use crate::cache::{Cache, Rule};
use crate::purge::{self, PurgeError, Selection};
use crate::telemetry::{ChangeMetrics, Metrics};
use crate::topology::Topology;
use crate::upstream::CallError;

pub struct Source {
    plan: Plan,
    /// The cache's form of each of the plan's rules.
    rules: Vec<Arc<Rule>>,
    cache: Arc<Cache>,
    topology: Arc<Topology>,
    metrics: Arc<ChangeMetrics>,
}

impl Source {
    /// `None` if the cache lacks one of the plan's rules.
    pub fn new(plan: Plan, cache: Arc<Cache>, topology: Arc<Topology>, metrics: &Metrics) -> Option<Self> {
        let all = cache.rules();
        let rules =
            plan.rules.iter().map(|wanted| all.iter().find(|rule| rule.config.name == wanted.name).cloned());
        let (rules, metrics) = (rules.collect::<Option<_>>()?, metrics.changes(&plan.origin.name));
        Some(Self { plan, rules, cache, topology, metrics })
    }

    pub fn name(&self) -> &str {
        &self.plan.origin.name
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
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

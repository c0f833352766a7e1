//! The configured rules, each joined to its origin.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use super::fill::builds::Builds;
use super::fill::record::{Operation, Status, Update};
use super::keys::Key;
use super::load::pace::Pace;
use super::loaded_values::LoadedValues;
use super::marks::Marks;
use super::stamp::Guard;
use crate::config::{self, Config, FilledBy, Matcher, Policy};
use crate::origin::{Loader, Origin, SetupError};
use crate::telemetry::{Metrics, RuleMetrics};

#[derive(Debug, thiserror::Error)]
#[error("origin {origin}: {cause}")]
pub struct RulesError {
    origin: String,
    cause: SetupError,
}

pub struct Rule {
    pub config: config::Rule,
    /// `None` if the client fills the rule.
    pub loader: Option<Loader>,
    pub metrics: Arc<RuleMetrics>,
    /// `None` if a loader does.
    builds: Option<Arc<Builds>>,
    pace: Pace,
    marks: Marks,
    loaded_values: LoadedValues,
    /// In milliseconds, or 0 for none.
    life_limit: AtomicU64,
    longest_load: Duration,
    key_prefix: Arc<str>,
    lease_ttl: Duration,
}

impl Rule {
    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    #[inline]
    pub fn is_client_filled(&self) -> bool {
        self.builds.is_some()
    }

    /// Whether a read must ask for a value's PTTL to tell its age.
    #[inline]
    pub fn needs_pttl(&self) -> bool {
        !self.is_client_filled() && self.policy().needs_pttl()
    }

    /// Whether a value that the application stores with this TTL counts as expired from the start.
    #[inline]
    pub fn is_stale_at_once(&self, ttl: impl FnOnce() -> Option<Duration>) -> bool {
        let stale_for = self.policy().pttl_with(Duration::ZERO);
        self.needs_pttl() && ttl().is_some_and(|ttl| ttl.as_millis() as i64 <= stale_for)
    }

    /// Whether a key seems to hold a session or a lock, which must not vanish early and so is never doubted or refreshed.
    pub fn is_precious(&self, key: &[u8]) -> bool {
        self.is_client_filled() && config::names_session_or_lock(&self.config.pattern, key)
    }

    /// How long a load usually takes. Zero before the first.
    pub fn typical_time(&self) -> Duration {
        self.loader.as_ref().map_or(Duration::ZERO, Loader::typical_time)
    }

    /// How long before a value's expiry a read may have it replaced. Zero without `refresh_ahead`.
    #[inline]
    pub fn refresh_window(&self) -> Duration {
        match &self.builds {
            _ if !self.policy().refresh_ahead => Duration::ZERO,
            Some(builds) => builds.refresh_window(),
            None => self.policy().early_window(self.typical_time()),
        }
    }

    /// Cuts short the life of whatever is stored under the rule from now on, or with `None` stops doing so.
    pub fn limit_life(&self, limit: Option<Duration>) {
        self.life_limit.store(limit.map_or(0, |limit| limit.as_millis() as u64), Relaxed);
    }

    #[inline]
    pub fn life_limit(&self) -> Option<Duration> {
        Some(self.life_limit.load(Relaxed)).filter(|&limit| limit > 0).map(Duration::from_millis)
    }

    pub fn loaded_values(&self) -> &LoadedValues {
        &self.loaded_values
    }

    pub fn key_prefix(&self) -> &str {
        &self.key_prefix
    }

    pub fn key(&self, name: Bytes) -> Key {
        Key::new(self.key_prefix.clone(), self.config.db, name)
    }

    #[inline]
    pub fn builds(&self) -> Option<&Arc<Builds>> {
        self.builds.as_ref()
    }

    pub(super) fn pace(&self) -> &Pace {
        &self.pace
    }

    pub(super) fn marks(&self) -> &Marks {
        &self.marks
    }

    /// An operation on the record of one of the rule's keys.
    pub(super) fn update(&self, operation: Operation, random: u64) -> Update {
        let fill_timeout = self.builds.as_ref().map_or(Duration::ZERO, |builds| builds.fill_timeout);
        Update::new(operation, (fill_timeout, self.policy().settle), random)
    }

    /// Counts what such an operation found, and gives the guard that the key needs.
    pub(super) fn note_status(&self, status: &Status) -> Option<Guard> {
        self.metrics.doubted_values.inc_by(status.doubted.into());
        status.guard
    }

    /// The time within which the rule's loader answers or fails.
    pub(super) fn longest_load(&self) -> Duration {
        self.longest_load
    }

    pub(super) fn lease_ttl(&self) -> Duration {
        self.lease_ttl
    }
}

pub struct Rules {
    rules: Vec<Arc<Rule>>,
    origins: Vec<Arc<Origin>>,
    matcher: Matcher,
}

impl Rules {
    pub(super) fn none() -> Self {
        Self { rules: Vec::new(), origins: Vec::new(), matcher: Matcher::new(&[]) }
    }

    /// The rules of `config` with no loaders, for a test that plays the origin itself. It needs no runtime.
    #[cfg(test)]
    pub fn without_origins(config: &Config, metrics: &Metrics) -> Self {
        Self::none().replaced_without_origins(config, metrics)
    }

    #[cfg(test)]
    pub fn replaced_without_origins(&self, config: &Config, metrics: &Metrics) -> Self {
        self.joined(config, &config.redis, Vec::new(), metrics)
    }

    /// The rules of `config`. An origin that has not changed keeps its pool, its queue and its breaker. `redis` is
    /// the section that the proxy started with, which a reload does not change.
    pub(super) fn replaced(
        &self,
        config: &Config,
        redis: &config::Redis,
        metrics: &Metrics,
    ) -> Result<Self, RulesError> {
        let origin = |wanted: &config::Origin| match self.origins.iter().find(|old| old.config() == wanted) {
            Some(old) => Ok(old.clone()),
            None => Origin::new(wanted, metrics)
                .map_err(|cause| RulesError { origin: wanted.name.clone(), cause }),
        };
        let origins = config.origins.iter().map(origin).collect::<Result<Vec<_>, _>>()?;
        let rule_names: Vec<&str> = config.rules.iter().map(|rule| rule.name.as_str()).collect();
        let origin_names: Vec<&str> = config.origins.iter().map(|origin| origin.name.as_str()).collect();
        metrics.retain(&rule_names, &origin_names);
        Ok(self.joined(config, redis, origins, metrics))
    }

    fn joined(
        &self,
        config: &Config,
        redis: &config::Redis,
        origins: Vec<Arc<Origin>>,
        metrics: &Metrics,
    ) -> Self {
        let rule = |rule: &config::Rule| {
            let source = rule.origin().and_then(|origin| origins.get(origin)).zip(rule.request());
            let limits = rule.origin().map(|origin| &config.origins[origin]);
            let rule_metrics = metrics.rule(&rule.name);
            let builds = self.builds(rule, &rule_metrics);
            rule_metrics.set_client_filled(builds.is_some());
            Arc::new(Rule {
                config: rule.clone(),
                loader: source.map(|(origin, request)| Loader::new(origin.clone(), rule, request, metrics)),
                metrics: rule_metrics,
                builds,
                pace: Pace::default(),
                marks: Marks::default(),
                loaded_values: LoadedValues::default(),
                life_limit: AtomicU64::new(0),
                longest_load: limits.map_or(Duration::ZERO, |origin| origin.queue_timeout + origin.timeout),
                key_prefix: redis.key_prefix.as_str().into(),
                lease_ttl: redis.lease_ttl,
            })
        };
        let rules = config.rules.iter().map(rule).collect();
        Self { rules, origins, matcher: Matcher::new(&config.rules) }
    }

    /// A reload keeps what was learned of a rule's builds, unless it changes their time-out.
    fn builds(&self, rule: &config::Rule, metrics: &Arc<RuleMetrics>) -> Option<Arc<Builds>> {
        let FilledBy::Client { fill_timeout } = rule.filled_by else { return None };
        let old = self.iter().find(|old| old.config.name == rule.name).and_then(|old| old.builds.clone());
        let new = || Arc::new(Builds::new(rule.name.clone(), fill_timeout, metrics.clone()));
        Some(old.filter(|old| old.fill_timeout == fill_timeout).unwrap_or_else(new))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter()
    }

    #[inline]
    pub fn find(&self, db: u32, key: &[u8]) -> Option<&Arc<Rule>> {
        self.matcher.find(db, key).map(|index| &self.rules[index])
    }

    /// The rules that a key has in all databases.
    pub fn find_anywhere(&self, key: &[u8]) -> impl Iterator<Item = &Arc<Rule>> {
        self.matcher.databases().iter().filter_map(move |&db| self.find(db, key))
    }
}

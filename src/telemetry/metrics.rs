//! What the proxy counts. `exposition.rs` gives each figure its name and meaning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::Latencies;
use super::hot_keys::HotKeys;

#[derive(Debug, Default)]
pub struct Metrics {
    pub clients: Gauge,
    pub clients_accepted: Counter,
    pub clients_refused: Counter,
    pub redis_connections: Gauge,
    pub redis_up: Gauge,
    pub near_live: Gauge,
    pub near_bytes: Gauge,
    pub near_entries: Gauge,
    pub near_invalidations: Counter,
    pub merged_reads: Counter,
    pub redirects: Counter,
    pub reloads: Counter,
    pub reload_failures: Counter,
    rules: Named<RuleMetrics>,
    origins: Named<OriginMetrics>,
}

#[derive(Debug, Default)]
pub struct RuleMetrics {
    pub waiters: Gauge,
    pub takeovers: Counter,
    pub refused_stores: Counter,
    pub revocations: Counter,
    pub hot_keys: HotKeys,
    reads: [Counter; Outcome::ALL.len()],
    loads: [Counter; LoadResult::ALL.len()],
    latencies: Mutex<Latencies>,
}

#[derive(Debug, Default)]
pub struct OriginMetrics {
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub rejected: Counter,
    breaker: Mutex<BreakerState>,
}

/// How a read of a matching key was answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    Near,
    Stale,
    Loaded,
    Coalesced,
    Absent,
    Error,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadResult {
    Value,
    Absent,
    Error,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
    HalfOpen,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// The same object for the same name, so that counts survive a reload.
    pub fn rule(&self, name: &str) -> Arc<RuleMetrics> {
        self.rules.get(name)
    }

    pub fn origin(&self, name: &str) -> Arc<OriginMetrics> {
        self.origins.get(name)
    }

    /// Forgets the rules and origins that a reload removed.
    pub fn retain(&self, rule_names: &[&str], origin_names: &[&str]) {
        self.rules.retain(rule_names);
        self.origins.retain(origin_names);
    }

    pub fn rules(&self) -> Vec<(String, Arc<RuleMetrics>)> {
        self.rules.all()
    }

    pub fn origins(&self) -> Vec<(String, Arc<OriginMetrics>)> {
        self.origins.all()
    }
}

impl RuleMetrics {
    #[inline]
    pub fn read(&self, outcome: Outcome, key: &[u8]) {
        self.hot_keys.offer(self.reads[outcome as usize].inc(), key);
    }

    pub fn load(&self, result: LoadResult, took: Duration) {
        self.loads[result as usize].inc();
        self.latencies.lock().record(took);
    }

    pub fn reads(&self, outcome: Outcome) -> u64 {
        self.reads[outcome as usize].get()
    }

    pub fn loads(&self, result: LoadResult) -> u64 {
        self.loads[result as usize].get()
    }

    pub fn latencies(&self) -> Latencies {
        *self.latencies.lock()
    }
}

impl OriginMetrics {
    pub fn set_breaker(&self, state: BreakerState) {
        *self.breaker.lock() = state;
    }

    pub fn breaker(&self) -> BreakerState {
        *self.breaker.lock()
    }
}

impl Outcome {
    pub const ALL: [Self; 7] =
        [Self::Hit, Self::Near, Self::Stale, Self::Loaded, Self::Coalesced, Self::Absent, Self::Error];

    pub fn label(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Near => "near",
            Self::Stale => "stale",
            Self::Loaded => "loaded",
            Self::Coalesced => "coalesced",
            Self::Absent => "absent",
            Self::Error => "error",
        }
    }
}

impl LoadResult {
    pub const ALL: [Self; 3] = [Self::Value, Self::Absent, Self::Error];

    pub fn label(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Absent => "absent",
            Self::Error => "error",
        }
    }
}

impl BreakerState {
    pub const ALL: [Self; 3] = [Self::Closed, Self::Open, Self::HalfOpen];

    pub fn label(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

#[derive(Debug, Default)]
struct Named<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T: Default> Named<T> {
    fn get(&self, name: &str) -> Arc<T> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    fn retain(&self, names: &[&str]) {
        self.0.lock().retain(|name, _| names.contains(&name.as_str()));
    }

    fn all(&self) -> Vec<(String, Arc<T>)> {
        self.0.lock().clone().into_iter().collect()
    }
}

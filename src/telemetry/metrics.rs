//! What the proxy counts. `exposition.rs` gives each figure its name and meaning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::hot_keys::HotKeys;
use super::obstacles::Obstacles;
use super::read_counts::ReadCounts;
use super::{
    BreakerState, ClearCause, DuplicateCause, Latencies, LoadResult, Obstacle, Outcome, StoreFailure,
    WaitResult,
};

#[derive(Debug, Default)]
pub struct Metrics {
    pub clients: Gauge,
    pub clients_accepted: Counter,
    pub clients_refused: Counter,
    pub redis_connections: Gauge,
    pub redis_up: Gauge,
    pub redis_replica: Gauge,
    pub near_live: Gauge,
    pub near_bytes: Gauge,
    pub near_entries: Gauge,
    pub near_invalidations: Counter,
    pub merged_reads: Counter,
    pub resent_reads: Counter,
    pub redirects: Counter,
    pub reloads: Counter,
    pub reload_failures: Counter,
    rules: Named<RuleMetrics>,
    origins: Named<OriginMetrics>,
    change_logs: Named<ChangeMetrics>,
}

#[derive(Debug, Default)]
pub struct RuleMetrics {
    pub waiters: Gauge,
    pub takeovers: Counter,
    pub refused_stores: Counter,
    pub revocations: Counter,
    pub builds: Counter,
    pub build_timeouts: Counter,
    pub doubted_values: Counter,
    pub audits: Counter,
    pub audit_stale: Counter,
    /// 1 while there is proof that the change log is followed for this rule.
    pub followed: Gauge,
    pub has_invalidate: AtomicBool,
    pub hot_keys: HotKeys,
    client_filled: AtomicBool,
    reads: ReadCounts,
    loads: [Counter; LoadResult::ALL.len()],
    store_failures: [Counter; StoreFailure::ALL.len()],
    duplicate_builds: [Counter; DuplicateCause::ALL.len()],
    obstacles: Obstacles,
    paused_until: Mutex<Option<Instant>>,
    wait_times: [Mutex<Latencies>; WaitResult::ALL.len()],
    load_times: Mutex<Latencies>,
    build_times: Mutex<Latencies>,
}

#[derive(Debug, Default)]
pub struct OriginMetrics {
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub rejected: Counter,
    breaker: Mutex<BreakerState>,
}

/// The reading of one origin's change log.
#[derive(Debug, Default)]
pub struct ChangeMetrics {
    pub reading: Gauge,
    pub rows: Counter,
    pub keys_invalidated: Counter,
    pub(super) lag_seconds: Gauge<f64, AtomicU64>,
    clearings: [Counter; ClearCause::ALL.len()],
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

    pub fn changes(&self, origin: &str) -> Arc<ChangeMetrics> {
        self.change_logs.get(origin)
    }

    /// Forgets the rules and origins that a reload removed.
    pub fn retain(&self, rule_names: &[&str], origin_names: &[&str]) {
        self.rules.retain(rule_names);
        self.origins.retain(origin_names);
    }

    /// Forgets the change logs that no rule follows after a reload.
    pub fn retain_changes(&self, origin_names: &[&str]) {
        self.change_logs.retain(origin_names);
    }

    pub fn rules(&self) -> Vec<(String, Arc<RuleMetrics>)> {
        self.rules.all()
    }

    pub fn origins(&self) -> Vec<(String, Arc<OriginMetrics>)> {
        self.origins.all()
    }

    pub fn change_logs(&self) -> Vec<(String, Arc<ChangeMetrics>)> {
        self.change_logs.all()
    }
}

impl RuleMetrics {
    #[inline]
    pub fn read(&self, outcome: Outcome, key: &[u8]) {
        self.hot_keys.offer(self.reads.add(outcome), key, matches!(outcome, Outcome::Hit | Outcome::Near));
    }

    pub fn load(&self, result: LoadResult, took: Duration) {
        self.loads[result as usize].inc();
        self.load_times.lock().record(took);
    }

    /// Records the time from a reader's miss to the write of its key.
    pub fn built(&self, took: Duration) {
        self.build_times.lock().record(took);
    }

    /// Counts a nil that was given while a build of its key was under way. Every other nil counts in `builds`.
    pub fn duplicate_build(&self, cause: DuplicateCause) {
        self.duplicate_builds[cause as usize].inc();
    }

    /// Records one reader's wait for a load or a build.
    pub fn waited(&self, took: Duration, ended_with_value: bool) {
        let result = if ended_with_value { WaitResult::Value } else { WaitResult::Nothing };
        self.wait_times[result as usize].lock().record(took);
    }

    /// Cheap enough to call each time that an obstacle is met.
    pub fn note_obstacle(&self, obstacle: Obstacle, key: &[u8]) {
        self.obstacles.note(obstacle, key);
    }

    /// Notes until when some of the rule's readers are not made to wait.
    pub fn set_paused_until(&self, time: Option<Instant>) {
        *self.paused_until.lock() = time;
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.lock().is_some_and(|time| Instant::now() < time)
    }

    pub fn store_failed(&self, cause: StoreFailure) {
        self.store_failures[cause as usize].inc();
    }

    /// Chooses whether the rule reports builds or loads.
    pub fn set_client_filled(&self, client_filled: bool) {
        self.client_filled.store(client_filled, Relaxed);
    }

    pub fn is_client_filled(&self) -> bool {
        self.client_filled.load(Relaxed)
    }

    pub fn reads(&self, outcome: Outcome) -> u64 {
        self.reads.total(outcome)
    }

    pub fn loads(&self, result: LoadResult) -> u64 {
        self.loads[result as usize].get()
    }

    pub fn obstacles(&self, obstacle: Obstacle) -> u64 {
        self.obstacles.count(obstacle)
    }

    /// The start of a key that met the obstacle lately.
    pub fn obstacle_example(&self, obstacle: Obstacle) -> String {
        self.obstacles.example(obstacle)
    }

    pub fn store_failures(&self, cause: StoreFailure) -> u64 {
        self.store_failures[cause as usize].get()
    }

    pub fn duplicate_builds(&self, cause: DuplicateCause) -> u64 {
        self.duplicate_builds[cause as usize].get()
    }

    pub fn wait_times(&self, result: WaitResult) -> Latencies {
        *self.wait_times[result as usize].lock()
    }

    pub fn load_times(&self) -> Latencies {
        *self.load_times.lock()
    }

    pub fn build_times(&self) -> Latencies {
        *self.build_times.lock()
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

impl ChangeMetrics {
    pub fn set_lag(&self, lag: Duration) {
        self.lag_seconds.set(lag.as_secs_f64());
    }

    pub fn cleared(&self, cause: ClearCause) {
        self.clearings[cause as usize].inc();
    }

    pub fn lag_seconds(&self) -> f64 {
        self.lag_seconds.get()
    }

    pub fn clearings(&self, cause: ClearCause) -> u64 {
        self.clearings[cause as usize].get()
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

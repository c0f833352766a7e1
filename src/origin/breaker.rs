//! Stops requests to an origin that is failing, or that has asked for a pause.
//!
//! After enough failures in a row the breaker opens, and lets one probe through at a time until one succeeds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::{Blame, LoadError};
use crate::config;
use crate::telemetry::{BreakerState, OriginMetrics};

/// Bounds the memory of an outage in which every probe is for another key.
const MAX_FAILED_SUBJECTS: usize = 4096;

pub struct Breaker {
    config: Arc<config::Origin>,
    metrics: Arc<OriginMetrics>,
    state: Mutex<State>,
}

/// What a request asks for, such as a key. One that fails again and again says no more than its first failure.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subject(u64);

#[derive(Default)]
struct State {
    failures: u32,
    /// What has failed since the last success.
    failed: HashSet<Subject>,
    open: Option<Open>,
    /// Counts openings, so that a straggler from before an outage says nothing about the time after it.
    openings: u64,
    /// The end of the pause that a `Retry-After` header asked for.
    paused_until: Option<Instant>,
}

struct Open {
    last_failure: Instant,
    /// Repeated failures do not move this. A popular key that always fails would otherwise take every probe, and
    /// keep the breaker open for good.
    last_new_failure: Instant,
    cause: LoadError,
    probing: bool,
}

/// Permission for one request. Dropped without a result, it counts neither way and frees the probe.
pub struct Attempt<'a> {
    breaker: &'a Breaker,
    subject: Subject,
    openings: u64,
    probe: bool,
}

impl Subject {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Breaker {
    pub fn new(config: Arc<config::Origin>, metrics: Arc<OriginMetrics>) -> Self {
        metrics.set_breaker(BreakerState::Closed);
        Self { config, metrics, state: Mutex::default() }
    }

    /// Whether [`Self::attempt`] would succeed now.
    pub fn check(&self, subject: Subject) -> Result<(), LoadError> {
        self.refuse(&self.state.lock(), subject)
    }

    pub fn attempt(&self, subject: Subject) -> Result<Attempt<'_>, LoadError> {
        let mut state = self.state.lock();
        self.refuse(&state, subject)?;
        if let Some(open) = &mut state.open {
            open.probing = true;
            self.metrics.set_breaker(BreakerState::HalfOpen);
        }
        Ok(Attempt { breaker: self, subject, openings: state.openings, probe: state.open.is_some() })
    }

    fn refuse(&self, state: &State, subject: Subject) -> Result<(), LoadError> {
        if state.paused_until.is_some_and(|until| Instant::now() < until) {
            return Err(LoadError::Paused);
        }
        let Some(open) = &state.open else { return Ok(()) };
        let since = if state.failed.contains(&subject) { open.last_failure } else { open.last_new_failure };
        if open.probing || since.elapsed() < self.config.breaker_cooldown {
            return Err(LoadError::BreakerOpen(Box::new(open.cause.clone())));
        }
        Ok(())
    }

    fn count_success(&self, state: &mut State) {
        state.failures = 0;
        state.failed.clear();
        if state.open.take().is_some() {
            self.metrics.set_breaker(BreakerState::Closed);
            tracing::info!(origin = self.config.name, "the origin answers again; circuit breaker closed");
        }
    }

    fn count_failure(&self, state: &mut State, subject: Subject, cause: &LoadError) {
        if state.failed.len() == MAX_FAILED_SUBJECTS {
            state.failed.clear();
        }
        // No key can be the reason that a connection is refused.
        let is_new = state.failed.insert(subject) || matches!(cause, LoadError::Connect(_));
        state.failures = state.failures.saturating_add(is_new.into());
        if state.failures < self.config.breaker_failures {
            return;
        }
        let now = Instant::now();
        let last_new_failure = match &state.open {
            Some(open) if !is_new => open.last_new_failure,
            Some(_) => now,
            None => {
                tracing::warn!(origin = self.config.name, %cause, "circuit breaker opened");
                now
            }
        };
        state.openings += 1;
        state.open = Some(Open { last_failure: now, last_new_failure, cause: cause.clone(), probing: false });
        self.metrics.set_breaker(BreakerState::Open);
    }
}

impl Attempt<'_> {
    pub fn finish(mut self, error: Option<&LoadError>) {
        let breaker = self.breaker;
        let mut state = breaker.state.lock();
        self.probe = false;
        if let Some(LoadError::RetryAfter { pause, .. }) = error {
            state.paused_until = state.paused_until.max(Some(Instant::now() + *pause));
        }
        if state.openings != self.openings || breaker.config.breaker_failures == 0 {
            return;
        }
        match error.filter(|error| error.blame() == Blame::Origin) {
            Some(cause) => breaker.count_failure(&mut state, self.subject, cause),
            None => breaker.count_success(&mut state),
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.probe
            && let Some(open) = &mut self.breaker.state.lock().open
        {
            open.probing = false;
            self.breaker.metrics.set_breaker(BreakerState::Open);
        }
    }
}

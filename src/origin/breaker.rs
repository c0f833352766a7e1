//! The circuit breaker: after enough failures in a row, one probe at a time until one succeeds.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::LoadError;
use crate::config;
use crate::telemetry::{BreakerState, OriginMetrics};

pub struct Breaker {
    origin: String,
    threshold: u32,
    cooldown: Duration,
    metrics: Arc<OriginMetrics>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failures: u32,
    open: Option<Open>,
    /// Counts openings, so that a straggler from before an outage says nothing about the time after it.
    era: u64,
}

struct Open {
    since: Instant,
    cause: LoadError,
    probing: bool,
}

/// Leave to make one request. Dropped without a verdict, it counts neither way and frees the probe.
pub struct Attempt<'a> {
    breaker: &'a Breaker,
    era: u64,
    probe: bool,
}

impl Breaker {
    pub fn new(config: &config::Origin, metrics: Arc<OriginMetrics>) -> Self {
        metrics.set_breaker(BreakerState::Closed);
        Self {
            origin: config.name.clone(),
            threshold: config.breaker_failures,
            cooldown: config.breaker_cooldown,
            metrics,
            state: Mutex::default(),
        }
    }

    /// Whether [`Self::attempt`] would succeed now.
    pub fn check(&self) -> Result<(), LoadError> {
        self.refuse(&self.state.lock())
    }

    pub fn attempt(&self) -> Result<Attempt<'_>, LoadError> {
        let mut state = self.state.lock();
        self.refuse(&state)?;
        if let Some(open) = &mut state.open {
            open.probing = true;
            self.metrics.set_breaker(BreakerState::HalfOpen);
        }
        Ok(Attempt { breaker: self, era: state.era, probe: state.open.is_some() })
    }

    fn refuse(&self, state: &State) -> Result<(), LoadError> {
        match &state.open {
            Some(open) if open.probing || open.since.elapsed() < self.cooldown => {
                Err(LoadError::BreakerOpen(Box::new(open.cause.clone())))
            }
            _ => Ok(()),
        }
    }
}

impl Attempt<'_> {
    pub fn finish(mut self, failure: Option<&LoadError>) {
        let breaker = self.breaker;
        let mut state = breaker.state.lock();
        let probe = std::mem::take(&mut self.probe);
        if state.era != self.era || breaker.threshold == 0 {
            return;
        }
        let Some(cause) = failure else {
            state.failures = 0;
            if state.open.take().is_some() {
                breaker.metrics.set_breaker(BreakerState::Closed);
                tracing::info!(origin = breaker.origin, "the origin answers again; circuit breaker closed");
            }
            return;
        };
        state.failures = state.failures.saturating_add(1);
        if state.failures >= breaker.threshold {
            state.era += 1;
            state.open = Some(Open { since: Instant::now(), cause: cause.clone(), probing: false });
            breaker.metrics.set_breaker(BreakerState::Open);
            if !probe {
                tracing::warn!(origin = breaker.origin, %cause, "circuit breaker opened");
            }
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

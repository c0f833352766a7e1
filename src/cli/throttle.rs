//! Limits how many keys a command has under way at one origin.
//!
//! A key holds its lease while it queues for the origin, and clients that read it wait as long. So keys wait here,
//! before they take a lease, and the origin's queue stays short.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{self, Config, Request};
use crate::origin::MAX_BATCH;
use crate::telemetry::{BreakerState, Metrics, OriginMetrics};

/// Cooldowns in a row that are sat out. An origin that is still down then fails the remaining keys at once.
const MOST_PAUSES: u32 = 3;
/// More requests at once than this would need more files than a process usually has.
const MOST_REQUESTS: usize = 512;
/// Keeps an absurdly low rate or long time-out from overflowing the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

pub struct Throttle {
    places: Arc<Semaphore>,
    width: u32,
    origin: Arc<OriginMetrics>,
    cooldown: Duration,
    pauses: u32,
}

impl Throttle {
    pub fn new(origin: &config::Origin, batches: bool, metrics: &Metrics) -> Self {
        let width = width(origin, batches);
        Self {
            places: Arc::new(Semaphore::new(width)),
            width: width as u32,
            origin: metrics.origin(&origin.name),
            cooldown: origin.breaker_cooldown,
            pauses: 0,
        }
    }

    /// An open breaker would fail a long list within its cooldown, so that is sat out and one key goes as its probe.
    pub async fn enter(&mut self) -> OwnedSemaphorePermit {
        let place = self.take(1).await;
        if self.origin.breaker() == BreakerState::Closed {
            self.pauses = 0;
        } else if self.pauses < MOST_PAUSES {
            self.pauses += 1;
            drop(place);
            let all = self.take(self.width).await;
            tokio::time::sleep(self.cooldown).await;
            return all;
        }
        place
    }

    /// Waits until no key is under way.
    pub async fn idle(&self) {
        drop(self.take(self.width).await);
    }

    async fn take(&self, places: u32) -> OwnedSemaphorePermit {
        self.places.clone().acquire_many_owned(places).await.expect("the semaphore is never closed")
    }
}

pub fn batches(rule: &config::Rule) -> bool {
    matches!(rule.request(), Some(Request::Sql(sql)) if sql.batch.is_some())
}

/// One full batch, or as many requests as may run together or begin within a second.
fn width(origin: &config::Origin, batches: bool) -> usize {
    let in_a_second = origin.rate_limit.map_or(usize::MAX, |rate| rate.ceil() as usize);
    if batches { MAX_BATCH } else { origin.max_concurrency.min(in_a_second).min(MOST_REQUESTS) }
}

/// Lets whatever the throttles admit sit out the concurrency cap and the rate limit, which stay as they are. The queue's
/// own limits are there to turn readers away early, and would only make keys fail.
pub fn make_room(config: &mut Config) {
    for origin in &mut config.origins {
        origin.max_queue = MAX_BATCH + MOST_REQUESTS;
        let turn = origin.timeout.as_secs_f64() / origin.max_concurrency as f64
            + origin.rate_limit.map_or(0.0, f64::recip);
        let all = Duration::try_from_secs_f64(turn * origin.max_queue as f64).unwrap_or(LONGEST_WAIT);
        origin.queue_timeout += all.min(LONGEST_WAIT);
    }
}

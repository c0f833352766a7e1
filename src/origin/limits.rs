//! The limits that spare an origin. Every request of a load passes through [`RuleLimits::call`].

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::admission::{Admission, Share, Unstored};
use super::breaker::{Breaker, Subject};
use super::error::LoadError;
use super::tally::{Counted, Tally};
use super::urgency::Urgency;
use crate::config;
use crate::telemetry::OriginMetrics;

/// Smaller bodies take little memory even if all that `max_concurrency` allows are read at once.
const LARGE_BODY: u64 = 256 * 1024;

/// What all rules of an origin share.
pub struct Limits {
    config: Arc<config::Origin>,
    metrics: Arc<OriginMetrics>,
    admission: Arc<Admission>,
    breaker: Breaker,
    reserved_by_readers: Tally,
    reserved_by_refreshes: Tally,
}

/// The limits as one rule meets them.
pub struct RuleLimits {
    origin: Arc<Limits>,
    keys_per_request: usize,
    pub share: Arc<Share>,
    pub reserved: Tally,
}

/// Room for one load, among the origin's and among the rule's. Dropping it frees the room.
///
/// A load needs a task and a lease before it reaches the origin's queue. Without reservations, a flood of misses
/// would pay for both and only then find the queue full.
#[must_use]
pub struct Reservation {
    _counted: [Counted; 2],
}

impl Limits {
    pub fn new(config: Arc<config::Origin>, metrics: Arc<OriginMetrics>) -> Arc<Self> {
        Arc::new(Self {
            admission: Admission::new(config.clone(), metrics.clone()),
            breaker: Breaker::new(config.clone(), metrics.clone()),
            reserved_by_readers: Tally::default(),
            reserved_by_refreshes: Tally::default(),
            config,
            metrics,
        })
    }

    pub fn for_rule(self: &Arc<Self>, keys_per_request: usize) -> RuleLimits {
        let share = self.admission.share();
        RuleLimits { origin: self.clone(), keys_per_request, share, reserved: Tally::default() }
    }
}

impl RuleLimits {
    pub fn reserve(&self, urgency: &Urgency) -> Result<Reservation, LoadError> {
        let Limits { config, reserved_by_readers, reserved_by_refreshes, .. } = &*self.origin;
        // Refreshes do not count against a reader, because in the queue it takes the place of one.
        let (tally, more_urgent) = match urgency.is_background() {
            true => (reserved_by_refreshes, reserved_by_readers.get()),
            false => (reserved_by_readers, 0),
        };
        let (in_origin, as_urgent) = tally.add();
        let (in_rule, own) = self.reserved.add();
        // A rule that batches has room for one full request more.
        let capacity = config.max_concurrency + config.max_queue + self.keys_per_request - 1;
        // The rule may hold `max_concurrency` even when other rules have filled the origin.
        if more_urgent + as_urgent >= capacity && own >= config.max_concurrency {
            return Err(self.reject(LoadError::QueueFull));
        }
        Ok(Reservation { _counted: [in_origin, in_rule] })
    }

    /// Waits for room to read a large body, and holds that until the result is dropped.
    pub async fn room_for(&self, size: Option<u64>) -> Option<Unstored> {
        let size = size.filter(|size| *size >= LARGE_BODY)? as usize;
        // The wait counts against the request's time-out, which must leave time to read the body.
        Some(self.share.room_for(size, Instant::now() + self.origin.config.timeout / 2).await)
    }

    pub fn longest_load(&self) -> Duration {
        self.origin.config.queue_timeout + self.origin.config.timeout
    }

    /// Runs `request` when the limits allow. Both deadlines count from `asked`, when the load began, so a load
    /// that needs several requests still ends within `queue_timeout + timeout`.
    pub async fn call<T>(
        &self,
        subject: Subject,
        urgency: &Urgency,
        asked: Instant,
        request: impl Future<Output = Result<T, LoadError>>,
    ) -> Result<T, LoadError> {
        let Limits { breaker, config, .. } = &*self.origin;
        let queue_deadline = asked + config.queue_timeout;
        let admitted = async {
            breaker.check(subject)?;
            let place = self.share.enter(urgency, queue_deadline).await?;
            // The breaker may have opened while this load was queued.
            Ok((place, breaker.attempt(subject)?))
        };
        let (_place, attempt) = admitted.await.map_err(|error| self.reject(error))?;
        let deadline = Instant::now().min(queue_deadline) + config.timeout;
        let result = timeout_at(deadline, request).await.unwrap_or(Err(LoadError::Timeout(config.timeout)));
        attempt.finish(result.as_ref().err());
        result
    }

    fn reject(&self, error: LoadError) -> LoadError {
        self.origin.metrics.rejected.inc();
        error
    }
}

//! The limits that spare an origin. Every request of a load passes through [`RuleLimits::call`].

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::admission::{Admission, Share, Unstored};
use super::breaker::{Breaker, Subject};
use super::error::LoadError;
use super::reservation::{OriginCount, Reservation, Reservations};
use super::urgency::Urgency;
use crate::config;
use crate::telemetry::OriginMetrics;

/// Smaller bodies take little memory even if all that `max_concurrency` allows are read at once.
const LARGE_BODY: u64 = 256 * 1024;

/// What all rules of an origin share.
pub struct Limits {
    admission: Arc<Admission>,
    breaker: Breaker,
    reserved: Arc<OriginCount>,
    max_concurrency: usize,
    max_queue: usize,
    queue_timeout: Duration,
    timeout: Duration,
    metrics: Arc<OriginMetrics>,
}

/// The limits as one rule meets them.
pub struct RuleLimits {
    origin: Arc<Limits>,
    share: Arc<Share>,
    reservations: Arc<Reservations>,
}

impl Limits {
    pub fn new(config: &config::Origin, metrics: Arc<OriginMetrics>) -> Arc<Self> {
        Arc::new(Self {
            admission: Admission::new(config, metrics.clone()),
            breaker: Breaker::new(config, metrics.clone()),
            reserved: Arc::default(),
            max_concurrency: config.max_concurrency,
            max_queue: config.max_queue,
            queue_timeout: config.queue_timeout,
            timeout: config.timeout,
            metrics,
        })
    }

    /// For a rule whose requests each load up to `keys_per_request` keys. It has room for one full request more.
    pub fn for_rule(self: &Arc<Self>, keys_per_request: usize) -> RuleLimits {
        let capacity = self.max_concurrency + self.max_queue + keys_per_request - 1;
        RuleLimits {
            origin: self.clone(),
            share: self.admission.share(),
            reservations: Reservations::new(self.reserved.clone(), capacity, self.max_concurrency),
        }
    }
}

impl RuleLimits {
    pub fn reserve(&self, urgency: &Urgency) -> Result<Reservation, LoadError> {
        self.reservations.reserve(urgency).ok_or_else(|| self.reject(LoadError::QueueFull))
    }

    pub fn unstored(&self, size: usize) -> Unstored {
        self.share.unstored(size)
    }

    /// Waits for room to read a large body, and holds that until the result is dropped.
    pub async fn room_for(&self, size: Option<u64>) -> Option<Unstored> {
        let size = size.filter(|size| *size >= LARGE_BODY)? as usize;
        // The wait counts against the request's time-out, which must leave time to read the body.
        Some(self.share.room_for(size, Instant::now() + self.origin.timeout / 2).await)
    }

    pub fn longest_load(&self) -> Duration {
        self.origin.queue_timeout + self.origin.timeout
    }

    /// How many reservations the rule holds.
    pub fn reserved(&self) -> usize {
        self.reservations.held()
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
        let Limits { breaker, queue_timeout, timeout, .. } = &*self.origin;
        let queue_deadline = asked + *queue_timeout;
        let admitted = async {
            breaker.check(subject)?;
            let place = self.share.enter(urgency, queue_deadline).await?;
            // The breaker may have opened while this load was queued.
            Ok((place, breaker.attempt(subject)?))
        };
        let (_place, attempt) = admitted.await.map_err(|error| self.reject(error))?;
        let deadline = Instant::now().min(queue_deadline) + *timeout;
        let result = timeout_at(deadline, request).await.unwrap_or(Err(LoadError::Timeout(*timeout)));
        attempt.finish(result.as_ref().err());
        result
    }

    fn reject(&self, error: LoadError) -> LoadError {
        self.origin.metrics.rejected.inc();
        error
    }
}

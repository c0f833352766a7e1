//! An origin's concurrency cap and rate limit, and the queue in front of them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::{LoadError, Urgency};
use crate::config;
use crate::telemetry::OriginMetrics;

/// Timers fire late by a millisecond or more. Making up for this much keeps a high rate reachable.
const RATE_SLACK: Duration = Duration::from_millis(10);
/// Caps the spacing of an absurdly low rate, so that adding it to the clock cannot overflow.
const MAX_SPACING: Duration = Duration::from_secs(365 * 86_400);

pub struct Admission {
    max_running: usize,
    max_queue: usize,
    queue_timeout: Duration,
    /// Between the starts of two requests.
    spacing: Duration,
    metrics: Arc<OriginMetrics>,
    state: Mutex<State>,
}

struct State {
    running: HashSet<u64>,
    queue: BTreeMap<Rank, Arc<Notify>>,
    next_id: u64,
    next_start: Instant,
}

/// Sorts readers before background refreshes, and each in order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    background: bool,
    id: u64,
}

/// A place in the queue, and then among the running. Dropping it gives up either.
pub struct Place<'a> {
    admission: &'a Admission,
    rank: Rank,
}

impl Admission {
    pub fn new(config: &config::Origin, metrics: Arc<OriginMetrics>) -> Self {
        let spacing = |rate: f64| Duration::try_from_secs_f64(1.0 / rate).unwrap_or(MAX_SPACING);
        Self {
            max_running: config.max_concurrency,
            max_queue: config.max_queue,
            queue_timeout: config.queue_timeout,
            spacing: config.rate_limit.map_or(Duration::ZERO, spacing).min(MAX_SPACING),
            metrics,
            state: Mutex::new(State {
                running: HashSet::new(),
                queue: BTreeMap::new(),
                next_id: 0,
                next_start: Instant::now(),
            }),
        }
    }

    pub async fn enter(&self, urgency: &Urgency, deadline: Instant) -> Result<Place<'_>, LoadError> {
        let wake = Arc::new(Notify::new());
        let mut place = self.update(|state| {
            state.next_id += 1;
            let rank = Rank { background: urgency.is_background(), id: state.next_id };
            state.queue.insert(rank, wake.clone());
            Place { admission: self, rank }
        });
        while let Some(until) = self.look(&mut place.rank, urgency, deadline)? {
            tokio::select! {
                () = wake.notified() => {}
                () = sleep_until(until) => {}
                () = urgency.raised(), if place.rank.background => {}
            }
        }
        Ok(place)
    }

    /// `None` once the place is running; until then, when to look again at the latest.
    fn look(
        &self,
        rank: &mut Rank,
        urgency: &Urgency,
        deadline: Instant,
    ) -> Result<Option<Instant>, LoadError> {
        self.update(|state| {
            if rank.background && !urgency.is_background() {
                let queued = state.queue.remove(rank);
                rank.background = false;
                state.queue.extend(queued.map(|wake| (*rank, wake)));
            }
        });
        let state = self.state.lock();
        if state.running.contains(&rank.id) {
            Ok(None)
        } else if !state.queue.contains_key(rank) {
            Err(LoadError::QueueFull)
        } else if Instant::now() >= deadline {
            Err(LoadError::QueueTimeout(self.queue_timeout))
        } else if state.running.len() < self.max_running && state.queue.keys().next() == Some(rank) {
            // Only the rate holds the head back, and nobody else will wake it.
            Ok(Some(state.next_start.min(deadline)))
        } else {
            Ok(Some(deadline))
        }
    }

    /// Makes a change, then starts whatever may start and turns away whatever no longer fits.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let front = |state: &State| (state.queue.keys().next().copied(), state.running.len());
        let (front_before, queued_before) = (front(&state), state.queue.len());
        let result = change(&mut state);

        let now = Instant::now();
        while state.running.len() < self.max_running
            && state.next_start <= now
            && let Some((rank, wake)) = state.queue.pop_first()
        {
            state.running.insert(rank.id);
            state.next_start =
                state.next_start.max(now.checked_sub(RATE_SLACK).unwrap_or(now)) + self.spacing;
            wake.notify_one();
        }
        if state.queue.len() > self.max_queue
            && let Some((_, wake)) = state.queue.pop_last()
        {
            wake.notify_one();
        }
        if front(&state) != front_before
            && let Some(wake) = state.queue.values().next()
        {
            wake.notify_one();
        }

        // As differences, because across a reload an old and a new origin share these gauges.
        self.metrics.in_flight.inc_by(state.running.len() as i64 - front_before.1 as i64);
        self.metrics.queued.inc_by(state.queue.len() as i64 - queued_before as i64);
        result
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.admission.update(|state| {
            state.running.remove(&self.rank.id);
            state.queue.remove(&self.rank);
        });
    }
}

//! An origin's concurrency cap and rate limit, and the queue in front of them.
//!
//! The rules of an origin share its slots, but no rule may take them all. A slow rule would otherwise starve the
//! others, and loads whose handlers read another rule's key would wait for each other until they timed out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::error::LoadError;
use super::urgency::Urgency;
use crate::config;
use crate::telemetry::OriginMetrics;

/// Timers fire late by a millisecond or more. Making up for this much keeps a high rate reachable.
const RATE_SLACK: Duration = Duration::from_millis(10);
/// One slot is kept for each idle rule, up to one in this many, so that a busy rule still gets most of them.
const KEPT_SLOTS_DIVISOR: usize = 4;
/// A rule starts no request while more bytes of its values than this are on their way to Redis. An origin that is
/// faster than Redis would otherwise fill the proxy's memory.
const MOST_UNSTORED: usize = 8 * 1024 * 1024;

pub struct Admission {
    config: Arc<config::Origin>,
    /// The time between the starts of two requests.
    spacing: Duration,
    metrics: Arc<OriginMetrics>,
    state: Mutex<State>,
    stored: Notify,
}

struct State {
    slots: usize,
    rules: Slab<Requests>,
    next_id: u64,
    next_start: Instant,
}

/// The requests of one rule.
#[derive(Default)]
struct Requests {
    running: HashSet<u64>,
    queue: BTreeMap<Rank, Arc<Notify>>,
    /// The size of the values that have been loaded and not yet stored.
    unstored: usize,
}

/// Sorts readers before background refreshes, and each in order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    background: bool,
    id: u64,
}

/// One rule's share of the origin.
pub struct Share {
    admission: Arc<Admission>,
    rule: usize,
}

/// A place in the queue, and then among the running. Dropping it gives up either.
pub struct Place<'a> {
    share: &'a Share,
    rank: Rank,
}

/// Counts a value as not yet stored, until it is dropped.
#[must_use]
pub struct Unstored {
    share: Arc<Share>,
    size: usize,
}

impl Admission {
    pub fn new(config: Arc<config::Origin>, metrics: Arc<OriginMetrics>) -> Arc<Self> {
        let spacing = config.rate_limit.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate));
        let state = State {
            slots: config.max_concurrency,
            rules: Slab::new(),
            next_id: 0,
            next_start: Instant::now(),
        };
        Arc::new(Self { config, spacing, metrics, state: Mutex::new(state), stored: Notify::new() })
    }

    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        let rule = self.update(|state| state.rules.insert(Requests::default()));
        Arc::new(Share { admission: self.clone(), rule })
    }

    /// Makes a change, then starts whatever may start and turns away whatever no longer fits.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (next_before, running_before, queued_before) = (state.next(), state.running(), state.queued());
        let result = change(&mut state);

        while let Some((rule, rank)) = state.next() {
            let now = Instant::now();
            if state.next_start > now {
                // Only the rate holds this request back, so it has to set a timer.
                if next_before != Some((rule, rank)) {
                    state.rules[rule].queue[&rank].notify_one();
                }
                break;
            }
            state.next_start =
                state.next_start.max(now.checked_sub(RATE_SLACK).unwrap_or(now)) + self.spacing;
            state.rules[rule].start(rank);
        }
        if state.queued() > self.config.max_queue {
            state.evict();
        }

        // These are differences, because across a reload an old and a new origin share the gauges.
        self.metrics.in_flight.inc_by(state.running() as i64 - running_before as i64);
        self.metrics.queued.inc_by(state.queued() as i64 - queued_before as i64);
        result
    }
}

impl State {
    fn running(&self) -> usize {
        self.rules.iter().map(|(_, requests)| requests.running.len()).sum()
    }

    fn queued(&self) -> usize {
        self.rules.iter().map(|(_, requests)| requests.queue.len()).sum()
    }

    /// The rule and rank of the request that gets the next slot, if one is free for it. Readers go first, and
    /// among them the rule that holds the fewest slots.
    fn next(&self) -> Option<(usize, Rank)> {
        let free = self.slots - self.running();
        let idle_rules = self.rules.iter().filter(|(_, requests)| requests.running.is_empty()).count();
        let kept = idle_rules.min((self.slots / KEPT_SLOTS_DIVISOR).max(1));
        let candidates = self.rules.iter().filter_map(|(rule, requests)| {
            let (rank, running) = (*requests.queue.keys().next()?, requests.running.len());
            let has_slot = free > if running == 0 { 0 } else { kept };
            (has_slot && requests.unstored <= MOST_UNSTORED).then_some((rule, rank, running))
        });
        let first = candidates.min_by_key(|(_, rank, running)| (rank.background, *running, rank.id));
        first.map(|(rule, rank, _)| (rule, rank))
    }

    /// Turns away a refresh if there is one, or else the newest request of the rule with the longest queue.
    fn evict(&mut self) {
        let queues = self.rules.iter_mut().map(|(_, requests)| &mut requests.queue);
        let longest = queues
            .max_by_key(|queue| queue.keys().next_back().map(|last| (last.background, queue.len(), last.id)));
        if let Some((_, wake)) = longest.and_then(BTreeMap::pop_last) {
            wake.notify_one();
        }
    }
}

impl Requests {
    fn start(&mut self, rank: Rank) {
        if let Some(wake) = self.queue.remove(&rank) {
            self.running.insert(rank.id);
            wake.notify_one();
        }
    }
}

impl Share {
    pub fn unstored(self: &Arc<Self>, size: usize) -> Unstored {
        self.admission.update(|state| state.rules[self.rule].unstored += size);
        Unstored { share: self.clone(), size }
    }

    /// Waits until a body of this size may be read, and counts it. One is always read, however large, and any at the deadline.
    pub async fn room_for(self: &Arc<Self>, size: usize, deadline: Instant) -> Unstored {
        loop {
            let stored = self.admission.stored.notified();
            let mut fits = Instant::now() >= deadline;
            self.admission.update(|state| {
                let unstored = &mut state.rules[self.rule].unstored;
                fits |= *unstored == 0 || *unstored + size <= MOST_UNSTORED;
                *unstored += if fits { size } else { 0 };
            });
            if fits {
                return Unstored { share: self.clone(), size };
            }
            let _ = tokio::time::timeout_at(deadline, stored).await;
        }
    }

    /// Waits for a slot, until `deadline` at the latest.
    pub async fn enter(&self, urgency: &Urgency, deadline: Instant) -> Result<Place<'_>, LoadError> {
        let wake = Arc::new(Notify::new());
        let mut place = self.admission.update(|state| {
            state.next_id += 1;
            let rank = Rank { background: urgency.is_background(), id: state.next_id };
            state.rules[self.rule].queue.insert(rank, wake.clone());
            Place { share: self, rank }
        });
        while let Some(until) = place.queued_until(deadline)? {
            tokio::select! {
                () = wake.notified() => {}
                () = sleep_until(until) => self.admission.update(|_| ()),
                () = urgency.raised(), if place.rank.background => place.raise(),
            }
        }
        Ok(place)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.admission.update(|state| state.rules.remove(self.rule));
    }
}

impl Drop for Unstored {
    fn drop(&mut self) {
        self.share.admission.update(|state| state.rules[self.share.rule].unstored -= self.size);
        self.share.admission.stored.notify_waiters();
    }
}

impl Place<'_> {
    /// When the place must look again unless it is woken before, or `None` once it is running.
    fn queued_until(&self, deadline: Instant) -> Result<Option<Instant>, LoadError> {
        let Share { admission, rule } = self.share;
        let state = admission.state.lock();
        if state.rules[*rule].running.contains(&self.rank.id) {
            Ok(None)
        } else if !state.rules[*rule].queue.contains_key(&self.rank) {
            Err(LoadError::QueueFull)
        } else if Instant::now() >= deadline {
            Err(LoadError::QueueTimeout(admission.config.queue_timeout))
        } else if state.next() == Some((*rule, self.rank)) {
            Ok(Some(state.next_start.min(deadline)))
        } else {
            Ok(Some(deadline))
        }
    }

    /// Moves a refresh up among the readers.
    fn raise(&mut self) {
        self.share.admission.update(|state| {
            let queue = &mut state.rules[self.share.rule].queue;
            let queued = queue.remove(&self.rank);
            self.rank.background = false;
            queue.extend(queued.map(|wake| (self.rank, wake)));
        });
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.share.admission.update(|state| {
            let requests = &mut state.rules[self.share.rule];
            requests.running.remove(&self.rank.id);
            requests.queue.remove(&self.rank);
        });
    }
}

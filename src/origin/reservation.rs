//! Counts the loads that an origin has taken on, so that one too many is refused before it costs anything.
//!
//! A load needs a task and a lease before it reaches the origin's queue. Without this count, a flood of misses
//! would pay for both and only then find the queue full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::urgency::Urgency;

/// The reservations of all of an origin's rules.
#[derive(Default)]
pub struct OriginCount {
    readers: AtomicUsize,
    refreshes: AtomicUsize,
}

/// Where one rule reserves.
pub struct Reservations {
    origin: Arc<OriginCount>,
    own: AtomicUsize,
    capacity: usize,
    /// The rule may hold this many even when other rules have filled the origin.
    guaranteed: usize,
}

/// Room for one load. Dropping it frees the room.
#[must_use]
pub struct Reservation {
    rule: Arc<Reservations>,
    background: bool,
}

impl OriginCount {
    fn of(&self, background: bool) -> &AtomicUsize {
        if background { &self.refreshes } else { &self.readers }
    }
}

impl Reservations {
    pub fn new(origin: Arc<OriginCount>, capacity: usize, guaranteed: usize) -> Arc<Self> {
        Arc::new(Self { origin, own: AtomicUsize::new(0), capacity, guaranteed })
    }

    pub fn held(&self) -> usize {
        self.own.load(Relaxed)
    }

    /// Refreshes do not count against a reader, because in the queue it takes the place of one.
    pub fn reserve(self: &Arc<Self>, urgency: &Urgency) -> Option<Reservation> {
        let background = urgency.is_background();
        let (alike, own) = (self.origin.of(background).fetch_add(1, Relaxed), self.own.fetch_add(1, Relaxed));
        let reservation = Reservation { rule: self.clone(), background };
        let ahead = alike + if background { self.origin.readers.load(Relaxed) } else { 0 };
        (ahead < self.capacity || own < self.guaranteed).then_some(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.rule.origin.of(self.background).fetch_sub(1, Relaxed);
        self.rule.own.fetch_sub(1, Relaxed);
    }
}

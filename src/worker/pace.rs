//! Trades a little latency for larger batches, and only while a worker is busy. Does no I/O.

use std::time::{Duration, Instant};

/// Load is judged over at least this long.
const WINDOW: Duration = Duration::from_millis(50);
/// Requests a second. Below this a worker is mostly asleep, and a request seldom finds another to travel with.
const BUSY_RATE: f64 = 25_000.0;
/// A batch of so many requests is worth sending as it is.
const FULL_BATCH: u32 = 16;
/// The kernel adds its timer slack, which is 50 µs.
pub const LINGER: Duration = Duration::from_micros(1);

pub struct Pace {
    since: Instant,
    /// In this window: all requests, and the reads that shared another's reply.
    requests: u32,
    merged: u32,
    /// The count of requests when a batch was last sent.
    sent: u32,
    busy: bool,
    /// Most requests of the last window were merged.
    herded: bool,
    lingered: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { since: now, requests: 0, merged: 0, sent: 0, busy: false, herded: false, lingered: false }
    }

    #[inline]
    pub fn count(&mut self, requests: u32, merged: u32) {
        self.requests += requests;
        self.merged += merged;
    }

    /// Whether the worker is now busy, if that has changed.
    #[inline]
    pub fn review(&mut self, now: Instant) -> Option<bool> {
        let elapsed = now - self.since;
        if elapsed < WINDOW {
            return None;
        }
        let busy = f64::from(self.requests) >= BUSY_RATE * elapsed.as_secs_f64();
        let (changed, herded) = (busy != self.busy, busy && self.merged > self.requests / 2);
        *self = Self { busy, herded, lingered: self.lingered, ..Self::new(now) };
        changed.then_some(busy)
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Whether this round's batch should wait once for more of a herd to join it. If not, it counts as sent.
    #[inline]
    pub fn lingers(&mut self) -> bool {
        self.lingered =
            self.herded && !self.lingered && (1..FULL_BATCH).contains(&(self.requests - self.sent));
        if !self.lingered {
            self.sent = self.requests;
        }
        self.lingered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker that had so many requests in its first 100 ms.
    fn after(requests: u32, merged: u32) -> (Pace, Option<bool>) {
        let start = Instant::now();
        let mut pace = Pace { requests, merged, ..Pace::new(start) };
        assert_eq!(pace.review(start + WINDOW / 2), None);
        let change = pace.review(start + Duration::from_millis(100));
        (pace, change)
    }

    #[test]
    fn a_worker_is_busy_only_while_requests_come_fast() {
        assert_eq!(after(2000, 0).1, None);
        let (mut pace, change) = after(3000, 0);
        assert_eq!(change, Some(true));
        pace.requests = 3000;
        assert_eq!(pace.review(pace.since + WINDOW), None);
        pace.requests = 3000;
        assert_eq!(pace.review(pace.since + Duration::from_secs(1)), Some(false));
    }

    #[test]
    fn only_a_small_batch_of_a_busy_herd_waits_and_only_once() {
        let rounds = |(mut pace, _): (Pace, _)| {
            [0, 3, 2, 1, 0, 0, FULL_BATCH].map(|requests| {
                pace.requests += requests;
                pace.lingers()
            })
        };
        assert_eq!(rounds(after(3000, 2000)), [false, true, false, true, false, false, false]);
        assert_eq!(rounds(after(3000, 1000)), [false; 7]);
        assert_eq!(rounds(after(2000, 1900)), [false; 7]);
    }
}

//! A rule's reads by outcome. Every worker counts every read, so each has counters of its own.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::Outcome;

/// With more workers than this, some share a stripe. That is slower, and still exact.
const STRIPES: usize = 16;

static NEXT_STRIPE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STRIPE: usize = NEXT_STRIPE.fetch_add(1, Relaxed);
}

#[derive(Debug, Default)]
pub(super) struct ReadCounts([Stripe; STRIPES]);

/// Aligned to the pair of cache lines that a processor fetches together, so that no two cores contend for it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; Outcome::ALL.len()]);

impl ReadCounts {
    /// Counts a read, and returns how many with that outcome this thread's stripe had before.
    #[inline]
    pub(super) fn add(&self, outcome: Outcome) -> u64 {
        self.0[STRIPE.with(|stripe| stripe % STRIPES)].0[outcome as usize].fetch_add(1, Relaxed)
    }

    pub(super) fn total(&self, outcome: Outcome) -> u64 {
        self.0.iter().map(|stripe| stripe.0[outcome as usize].load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_read_is_lost_with_more_threads_than_stripes() {
        let counts = ReadCounts::default();
        std::thread::scope(|scope| {
            for _ in 0..2 * STRIPES {
                scope.spawn(|| (0..1000).for_each(|_| _ = counts.add(Outcome::Hit)));
            }
        });
        assert_eq!([Outcome::Hit, Outcome::Near].map(|it| counts.total(it)), [2000 * STRIPES as u64, 0]);
    }
}

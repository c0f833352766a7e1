//! A histogram of load or build times that, unlike the Prometheus client's, can be read back and subtracted.

use std::time::Duration;

/// Upper bounds in seconds, from a local SQLite lookup to well past any sensible origin time-out.
const BOUNDS: [f64; 16] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Latencies {
    /// One for each bound, then one for all that is slower.
    counts: [u64; BOUNDS.len() + 1],
    sum: Duration,
}

impl Latencies {
    pub(super) fn record(&mut self, took: Duration) {
        self.counts[BOUNDS.partition_point(|&bound| bound < took.as_secs_f64())] += 1;
        self.sum = self.sum.saturating_add(took);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound with its own count. The Prometheus client writes `f64::MAX` as `+Inf`.
    pub(super) fn buckets(&self) -> Vec<(f64, u64)> {
        BOUNDS.into_iter().chain([f64::MAX]).zip(self.counts).collect()
    }

    pub fn and(&self, other: &Self) -> Self {
        let counts = std::array::from_fn(|at| self.counts[at] + other.counts[at]);
        Self { counts, sum: self.sum.saturating_add(other.sum) }
    }

    /// What was recorded after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at])),
            sum: self.sum.saturating_sub(earlier.sum),
        }
    }

    /// The mean in seconds.
    pub fn mean(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.sum.as_secs_f64() / self.count() as f64)
    }

    /// The lowest bound, in seconds, that this fraction of the loads kept to.
    pub fn bound_of(&self, fraction: f64) -> Option<f64> {
        let wanted = (self.count() as f64 * fraction).max(1.0);
        let mut seen = 0;
        BOUNDS.into_iter().zip(self.counts).find_map(|(bound, count)| {
            seen += count;
            (seen as f64 >= wanted).then_some(bound)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_describes_only_the_later_loads() {
        let mut all = Latencies::default();
        assert_eq!((all.mean(), all.bound_of(0.5)), (None, None));
        all.record(Duration::from_secs(60));
        let earlier = all;
        for millis in [100, 100, 100, 700] {
            all.record(Duration::from_millis(millis));
        }
        let later = all.since(&earlier);
        assert_eq!((later.count(), later.mean()), (4, Some(0.25)));
        assert_eq!([0.75, 0.99].map(|fraction| later.bound_of(fraction)), [Some(0.1), Some(1.0)]);
        assert_eq!(all.bound_of(0.99), None);
    }
}

//! The last minutes of each rule's counts.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::telemetry::{Latencies, LoadResult, Metrics, Outcome, RuleMetrics, StoreFailure};

/// Fine enough to show a stampede as its own bar.
pub const STEP: Duration = Duration::from_secs(5);
/// Five minutes, which is as many bars as a small chart has room for.
pub const STEPS: usize = 60;
/// Halves a read's weight among the hottest keys every 40 seconds or so.
const FADE: f64 = 0.92;

#[derive(Default)]
pub struct History(HashMap<String, Past>);

struct Past {
    /// Tells a rule from a later one of the same name, whose counts began again at zero.
    rule: Arc<RuleMetrics>,
    /// Running totals at the start of each step, oldest first.
    totals: VecDeque<Counts>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub reads: u64,
    /// Reads answered with a stored value, at once.
    pub hits: u64,
    pub failed_reads: u64,
    pub failed_loads: u64,
    pub loads: Latencies,
    pub builds: u64,
    pub builds_avoided: u64,
    pub build_timeouts: u64,
    pub build_times: Latencies,
    /// In the order of `StoreFailure::ALL`.
    pub store_failures: [u64; StoreFailure::ALL.len()],
}

impl History {
    /// Ends a step.
    pub fn sample(&mut self, metrics: &Metrics) {
        let advance = |(name, rule): (String, Arc<RuleMetrics>)| {
            rule.hot_keys.fade(FADE);
            let mut totals = self.totals(&name, &rule);
            if totals.len() > STEPS {
                totals.pop_front();
            }
            (name, Past { rule, totals })
        };
        self.0 = metrics.rules().into_iter().map(advance).collect();
    }

    /// The counts of the whole period, and of each step up to the one under way.
    pub fn recent(&self, name: &str, rule: &Arc<RuleMetrics>) -> (Counts, Vec<Counts>) {
        let totals = Vec::from(self.totals(name, rule));
        (
            totals[totals.len() - 1].since(&totals[0]),
            totals.windows(2).map(|pair| pair[1].since(&pair[0])).collect(),
        )
    }

    /// The past totals, then the present ones.
    fn totals(&self, name: &str, rule: &Arc<RuleMetrics>) -> VecDeque<Counts> {
        let past = self.0.get(name).filter(|past| Arc::ptr_eq(&past.rule, rule));
        let mut totals = past.map_or_else(|| [Counts::default()].into(), |past| past.totals.clone());
        totals.push_back(Counts::of(rule));
        totals
    }
}

impl Counts {
    fn of(rule: &RuleMetrics) -> Self {
        let reads = Outcome::ALL.map(|outcome| rule.reads(outcome));
        Self {
            reads: reads.iter().sum(),
            hits: [Outcome::Hit, Outcome::Near, Outcome::Stale]
                .iter()
                .map(|&outcome| reads[outcome as usize])
                .sum(),
            failed_reads: reads[Outcome::Error as usize],
            failed_loads: rule.loads(LoadResult::Error),
            loads: rule.load_times(),
            builds: rule.builds.get(),
            builds_avoided: rule.builds_avoided(),
            build_timeouts: rule.build_timeouts.get(),
            build_times: rule.build_times(),
            store_failures: StoreFailure::ALL.map(|cause| rule.store_failures(cause)),
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            reads: self.reads - earlier.reads,
            hits: self.hits - earlier.hits,
            failed_reads: self.failed_reads - earlier.failed_reads,
            failed_loads: self.failed_loads - earlier.failed_loads,
            loads: self.loads.since(&earlier.loads),
            builds: self.builds - earlier.builds,
            builds_avoided: self.builds_avoided - earlier.builds_avoided,
            build_timeouts: self.build_timeouts - earlier.build_timeouts,
            build_times: self.build_times.since(&earlier.build_times),
            store_failures: std::array::from_fn(|at| self.store_failures[at] - earlier.store_failures[at]),
        }
    }

    pub fn hit_ratio(&self) -> Option<f64> {
        (self.reads > 0).then(|| self.hits as f64 / self.reads as f64)
    }

    /// Answered reads beyond the loads that it took to answer them.
    pub fn loads_avoided(&self) -> u64 {
        (self.reads - self.failed_reads).saturating_sub(self.loads.count().saturating_sub(self.failed_loads))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_steps_are_kept() {
        let (metrics, mut history) = (Metrics::new(), History::default());
        let rule = metrics.rule("shop");
        for step in 0..100 {
            (0..step).for_each(|_| rule.read(Outcome::Hit, b"k"));
            history.sample(&metrics);
        }
        rule.read(Outcome::Error, b"k");
        let (all, steps) = history.recent("shop", &rule);
        let reads: Vec<_> = steps.iter().map(|step| step.reads).collect();
        assert_eq!(reads, (41..100).chain([1]).collect::<Vec<_>>());
        assert_eq!((all.reads, all.loads_avoided()), (4131, 4130));
    }

    #[test]
    fn a_rule_that_is_removed_and_added_again_starts_afresh() {
        let (metrics, mut history) = (Metrics::new(), History::default());
        metrics.rule("shop").read(Outcome::Hit, b"k");
        history.sample(&metrics);
        metrics.retain(&[], &[]);
        let (all, steps) = history.recent("shop", &metrics.rule("shop"));
        assert_eq!((all.hit_ratio(), steps.len()), (None, 1));
    }
}

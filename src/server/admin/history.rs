//! The last minutes of each rule's counts.

use std::array::from_fn;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::telemetry::{
    DuplicateCause, Latencies, LoadResult, Metrics, Obstacle, Outcome, RuleMetrics, StoreFailure, WaitResult,
};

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
    /// Reads that found no fresh value, and were answered with another reader's or with the old one.
    pub shared_misses: u64,
    /// Reads that began a load, whether it found a value or that there is none.
    pub loaded_misses: u64,
    pub failed_reads: u64,
    pub failed_loads: u64,
    pub loads: Latencies,
    pub builds: u64,
    pub build_timeouts: u64,
    pub build_times: Latencies,
    pub waits: Latencies,
    pub waited_in_vain: Duration,
    pub doubted_values: u64,
    pub audits: u64,
    pub audit_stale: u64,
    /// This and the next two are in the order of their labels' `ALL`.
    pub store_failures: [u64; StoreFailure::ALL.len()],
    pub duplicates: [u64; DuplicateCause::ALL.len()],
    pub obstacles: [u64; Obstacle::ALL.len()],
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
    /// Since the rule was added.
    pub fn of(rule: &RuleMetrics) -> Self {
        let reads = |outcomes: &[Outcome]| outcomes.iter().map(|&outcome| rule.reads(outcome)).sum();
        let [with_value, in_vain] = [WaitResult::Value, WaitResult::Nothing].map(|it| rule.wait_times(it));
        Self {
            reads: reads(&Outcome::ALL),
            hits: reads(&[Outcome::Hit, Outcome::Near, Outcome::Stale]),
            shared_misses: reads(&[Outcome::Coalesced, Outcome::Stale]),
            loaded_misses: reads(&[Outcome::Loaded]) + rule.loads(LoadResult::Absent),
            failed_reads: reads(&[Outcome::Error]),
            failed_loads: rule.loads(LoadResult::Error),
            loads: rule.load_times(),
            builds: rule.builds.get(),
            build_timeouts: rule.build_timeouts.get(),
            build_times: rule.build_times(),
            waits: with_value.and(&in_vain),
            waited_in_vain: in_vain.sum(),
            doubted_values: rule.doubted_values.get(),
            audits: rule.audits.get(),
            audit_stale: rule.audit_stale.get(),
            store_failures: StoreFailure::ALL.map(|cause| rule.store_failures(cause)),
            duplicates: DuplicateCause::ALL.map(|cause| rule.duplicate_builds(cause)),
            obstacles: Obstacle::ALL.map(|obstacle| rule.obstacles(obstacle)),
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            reads: self.reads - earlier.reads,
            hits: self.hits - earlier.hits,
            shared_misses: self.shared_misses - earlier.shared_misses,
            loaded_misses: self.loaded_misses - earlier.loaded_misses,
            failed_reads: self.failed_reads - earlier.failed_reads,
            failed_loads: self.failed_loads - earlier.failed_loads,
            loads: self.loads.since(&earlier.loads),
            builds: self.builds - earlier.builds,
            build_timeouts: self.build_timeouts - earlier.build_timeouts,
            build_times: self.build_times.since(&earlier.build_times),
            waits: self.waits.since(&earlier.waits),
            waited_in_vain: self.waited_in_vain - earlier.waited_in_vain,
            doubted_values: self.doubted_values - earlier.doubted_values,
            audits: self.audits - earlier.audits,
            audit_stale: self.audit_stale - earlier.audit_stale,
            store_failures: from_fn(|at| self.store_failures[at] - earlier.store_failures[at]),
            duplicates: from_fn(|at| self.duplicates[at] - earlier.duplicates[at]),
            obstacles: from_fn(|at| self.obstacles[at] - earlier.obstacles[at]),
        }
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
        assert_eq!((all.reads, all.hits), (4131, 4130));
    }

    #[test]
    fn a_rule_that_is_removed_and_added_again_starts_afresh() {
        let (metrics, mut history) = (Metrics::new(), History::default());
        metrics.rule("shop").read(Outcome::Hit, b"k");
        history.sample(&metrics);
        metrics.retain(&[], &[]);
        let (all, steps) = history.recent("shop", &metrics.rule("shop"));
        assert_eq!((all.reads, steps.len()), (0, 1));
    }
}

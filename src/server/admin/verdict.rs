//! Says in plain words whether a rule helps, and what keeps it from helping.

use std::fmt::{self, Formatter};
use std::time::Duration;

use super::history::Counts;
use super::text::{amount, count, seconds};
use crate::telemetry::{DuplicateCause, Obstacle, RuleMetrics};

/// Fewer duplicates than this, and a shorter wait in vain, may be chance.
const LEAST_DUPLICATES: u64 = 3;
const LEAST_LOST_TIME: Duration = Duration::from_secs(1);
const NO_MATCH: &str = "No read has matched this rule. Check that the application connects to the proxy, and try one \
                        of its keys with herdgate explain.";

/// From the least to the most urgent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    #[default]
    Unused,
    NoHerd,
    Helping,
    HelpingInPart,
    NotHelping,
}

/// What the misses under one rule cost, or those under all rules.
#[derive(Default)]
pub struct Verdict {
    grade: Grade,
    misses: u64,
    /// Nils given to the application, and the proxy's own loads apart from audits.
    builds: u64,
    duplicates: u64,
    /// Each is a builder that checks twice, or another thread on its connection, which then builds too.
    second_reads: u64,
    waited: Duration,
    waited_in_vain: Duration,
}

/// Why a rule does not help, and what to do about it.
pub struct Advice {
    pub text: &'static str,
    pub example_key: Option<String>,
}

impl Verdict {
    pub fn of(rule: &RuleMetrics, counts: &Counts) -> (Self, Vec<Advice>) {
        let [second_reads, unfilled] =
            [DuplicateCause::SecondRead, DuplicateCause::Unfilled].map(|it| counts.duplicates[it as usize]);
        let (shared, duplicates) =
            (counts.shared_misses, counts.duplicates.iter().sum::<u64>() - second_reads);
        let (waited, waited_in_vain) = (counts.waits.sum(), counts.waited_in_vain);
        let (misses, builds, lost_time) = if rule.is_client_filled() {
            (shared + counts.builds + duplicates + second_reads, counts.builds + duplicates, waited_in_vain)
        } else {
            // A load that finds no row ends a wait with nothing, and is still the answer that its readers need.
            (
                shared + counts.loaded_misses,
                counts.loads.count().saturating_sub(counts.audits),
                Duration::ZERO,
            )
        };
        let failed_reads = if counts.failed_reads * 100 > counts.reads { counts.failed_reads } else { 0 };
        // Any application asks again and again for a few rows that do not exist, and nobody waits for those.
        let harmless = if unfilled * 4 > counts.reads { 0 } else { unfilled };
        let failures = failed_reads + counts.store_failures.iter().sum::<u64>();
        let lost = duplicates - harmless + failures;
        // A few duplicates are by design, as is a short wait for a row that does not exist.
        let is_notable = failures > 0 || (lost >= LEAST_DUPLICATES && lost * 10 > misses);
        let is_costly =
            (is_notable && lost * 4 > shared) || (lost_time > LEAST_LOST_TIME && lost_time * 4 > waited);
        let times = |obstacle| counts.obstacles[obstacle as usize];
        let blocked = times(Obstacle::SmallPool) + times(Obstacle::BuildUsesConnection);
        let written_late = times(Obstacle::SlowBuild) + blocked;
        let matters = |&obstacle: &Obstacle| match (obstacle, times(obstacle)) {
            (_, 0) => false,
            (Obstacle::ReadInTransaction, times) => times > counts.reads,
            (Obstacle::TtlUnderStaleFor, _) => true,
            (Obstacle::NotFilled, _) => is_costly && written_late * 4 <= counts.build_timeouts,
            // A blocked builder looks slow too, until the other readers' builds turn out quick.
            (Obstacle::SlowBuild, times) => is_costly && times > blocked,
            // One write can follow a release by chance.
            (Obstacle::SmallPool | Obstacle::BuildUsesConnection, times) => is_costly && times > 1,
        };
        let advise = |it| Advice { text: advice_on(it), example_key: Some(rule.obstacle_example(it)) };
        let mut advice: Vec<_> = Obstacle::ALL.into_iter().filter(matters).map(advise).collect();
        let mut grade = match (is_costly || !advice.is_empty(), shared > lost) {
            (false, false) => Grade::NoHerd,
            (false, true) => Grade::Helping,
            (true, true) => Grade::HelpingInPart,
            (true, false) => Grade::NotHelping,
        };
        if advice.is_empty() && Counts::of(rule).reads == 0 {
            grade = Grade::Unused;
            advice.push(Advice { text: NO_MATCH, example_key: None });
        }
        (Self { grade, misses, builds, duplicates, second_reads, waited, waited_in_vain }, advice)
    }

    /// The verdict on two sets of rules together.
    pub fn and(self, other: &Self) -> Self {
        let grade = match (self.grade.min(other.grade), self.grade.max(other.grade)) {
            (Grade::Helping | Grade::HelpingInPart, Grade::NotHelping) => Grade::HelpingInPart,
            (_, worst) => worst,
        };
        Self {
            grade,
            misses: self.misses + other.misses,
            builds: self.builds + other.builds,
            duplicates: self.duplicates + other.duplicates,
            second_reads: self.second_reads + other.second_reads,
            waited: self.waited + other.waited,
            waited_in_vain: self.waited_in_vain + other.waited_in_vain,
        }
    }
}

/// As a paragraph of the status page.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (class, grade) = match self.grade {
            Grade::Unused => ("", "Not in use."),
            Grade::NoHerd => ("", "No herd so far."),
            Grade::Helping => ("good", "Helping."),
            Grade::HelpingInPart => ("bad", "Helping in part."),
            Grade::NotHelping => ("bad", "Not helping."),
        };
        write!(f, r#"<p class="verdict"><b class="{class}">{grade}</b>"#)?;
        if self.misses + self.builds > 0 {
            let (misses, builds) = (amount(self.misses, "build"), count(self.builds as f64));
            write!(f, " Without the proxy, the misses could have cost {misses}. They cost {builds}")?;
            if self.second_reads > 0 {
                write!(f, " to {}", count((self.builds + self.second_reads) as f64))?;
            }
            if self.duplicates > 0 {
                write!(f, ", of which {} repeated another", count(self.duplicates as f64))?;
            }
            f.write_str(".")?;
        }
        if !self.waited.is_zero() {
            let [waited, in_vain] = [self.waited, self.waited_in_vain].map(|it| seconds(it.as_secs_f64()));
            let in_vain = if self.waited_in_vain.is_zero() { "none" } else { &in_vain };
            write!(f, " Readers waited {waited} in all, {in_vain} of it in vain.")?;
        }
        f.write_str("</p>")
    }
}

fn advice_on(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::ReadInTransaction => {
            "Its keys are mostly read inside MULTI, where no reader can wait. Have the application read them outside a \
             transaction, or remove the rule."
        }
        Obstacle::NotFilled => {
            "Keys are missed and nobody fills them. Narrow the pattern to those that the application writes, or have \
             it cache empty results too."
        }
        Obstacle::SlowBuild => {
            "Builds outlast fill_timeout, so readers wait and then build as well. Raise fill_timeout, to less than the \
             Redis client's own time-out."
        }
        Obstacle::SmallPool => {
            "Keys are written only once the waiting readers have been let go. Most likely the application's pool of \
             Redis connections is smaller than the herd, so give it a connection for each thread. If it has that, \
             raise fill_timeout."
        }
        Obstacle::BuildUsesConnection => {
            "A build needs the shared connection on which readers wait for it. Give the application a pool of \
             connections, or the rule a loader."
        }
        Obstacle::TtlUnderStaleFor => {
            "The application stores keys with a TTL no longer than stale_for, so they count as expired at once. Lower \
             stale_for, or have the application delete the keys and leave the storing to the proxy."
        }
    }
}

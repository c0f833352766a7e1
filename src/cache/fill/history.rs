//! What a proxy has learned of one rule's builds: how long they take, whether waiting for them pays, and whether the
//! application deletes a key before it fills it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use humantime::format_duration;
use tracing::{info, warn};

use super::ledger::Release;
use crate::telemetry::{Obstacle, RuleMetrics};

/// A build is overdue at twice the rule's slow ones, and never sooner than this, which a pause of a runtime can take.
const SHORTEST_OVERDUE: Duration = Duration::from_millis(250);
/// Each quicker build takes this part off the estimate. A rule's keys differ, and it must suit the slow ones.
const DECAY: u32 = 32;
/// A write so soon after a release is no new build's. Its builder was blocked by those who waited for it.
const BLOCKED_WITHIN: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));
/// So many builds in a row that were blocked, or that were written after `fill_timeout`, stop the waiting.
const MOST_BLOCKED: u32 = 2;
const MOST_LATE: u32 = 3;
/// The first pause, in times `fill_timeout`. Trying again costs one time-out, so at most a tenth of the time is lost.
const FIRST_PAUSE: u32 = 10;
/// Each pause is twice the last, so many times.
const MOST_DOUBLINGS: u32 = 5;
const MOST_PAUSES: usize = 16;
/// So many more fills of different keys that delete first than that do not make it the application's habit.
const HABIT: u32 = 8;

/// Whose waiting a pause stops.
#[derive(Debug, Clone, PartialEq)]
enum Scope {
    /// One key cannot speak for the others, however often it fails.
    Key(Bytes),
    Crowded,
    Everyone,
}

/// Events of one kind in a row.
#[derive(Default)]
struct Strikes {
    /// Each differed in its key from the one before.
    count: u32,
    last_key: Bytes,
    repeats: u32,
}

impl Strikes {
    /// Gives the scope and the doublings of a pause, if this failure calls for one.
    fn add(&mut self, key: &Bytes, most: u32, scope: Scope) -> Option<(Scope, u32)> {
        if self.count > 0 && self.last_key == key {
            self.repeats += 1;
            return Some((Scope::Key(key.clone()), (self.repeats + 1).checked_sub(most)?));
        }
        (self.count, self.last_key, self.repeats) = (self.count.saturating_add(1), key.clone(), 0);
        Some((scope, self.count.checked_sub(most)?))
    }
}

pub struct History {
    rule: String,
    fill_timeout: Duration,
    metrics: Arc<RuleMetrics>,
    /// How long a slow build takes.
    slow: Option<Duration>,
    blocked: Strikes,
    late: Strikes,
    pauses: Vec<(Scope, Instant)>,
    deleted_first: Strikes,
}

impl History {
    pub fn new(rule: String, fill_timeout: Duration, metrics: Arc<RuleMetrics>) -> Self {
        metrics.set_paused_until(None);
        let (blocked, late, deleted_first) = Default::default();
        Self { rule, fill_timeout, metrics, slow: None, blocked, late, pauses: Vec::new(), deleted_first }
    }

    pub fn slow_build(&self) -> Option<Duration> {
        self.slow
    }

    /// The age at which a build is overdue. Until one has been seen, `fill_timeout` is the only limit.
    pub fn overdue(&self) -> Option<Duration> {
        self.slow.map(|slow| (slow * 2).max(SHORTEST_OVERDUE))
    }

    /// Notes a write that answered a nil. `waited` says that readers were waiting for it, and `release` that some had
    /// been let go. The result says that the builder was blocked by them.
    pub fn note_build(
        &mut self,
        key: &Bytes,
        took: Duration,
        waited: bool,
        release: Option<Release>,
        now: Instant,
    ) -> bool {
        self.metrics.built(took);
        let Some(release) = release else {
            if took <= self.fill_timeout {
                self.learn(took);
                self.late = Strikes::default();
                // While readers with others behind them get nil, the success of the rest says nothing about those.
                if waited && self.pauses.is_empty() {
                    self.blocked = Strikes::default();
                }
            }
            return false;
        };
        let (since, (least, most)) = (now.saturating_duration_since(release.at), BLOCKED_WITHIN);
        let own_build = self.slow.filter(|_| !release.timed_out).map_or(most, |slow| slow / 2);
        // A builder can also be at the end of a long queue for its pool. The released readers' own writes then show that
        // a build takes less than they waited.
        let was_quick =
            release.timed_out && release.writes > release.earlier_nils && since < self.fill_timeout;
        let blocked =
            !release.struck && (was_quick || (release.writes == 1 && since < own_build.clamp(least, most)));
        let late = release.writes == 1 && release.timed_out && took > self.fill_timeout;
        if !release.timed_out && took <= self.fill_timeout {
            self.learn(took);
        } else if was_quick && self.slow.is_none() {
            self.learn(since);
        }
        let (strikes, most, scope, obstacle) = match (blocked, release.crowded) {
            (true, true) => (&mut self.blocked, MOST_BLOCKED, Scope::Crowded, Obstacle::BuildUsesConnection),
            (true, false) => (&mut self.blocked, MOST_BLOCKED, Scope::Everyone, Obstacle::SmallPool),
            _ if late => (&mut self.late, MOST_LATE, Scope::Everyone, Obstacle::SlowBuild),
            _ => return false,
        };
        self.metrics.note_obstacle(obstacle, key);
        if let Some((scope, doublings)) = strikes.add(key, most, scope) {
            self.pause(scope, doublings, obstacle, now);
        }
        blocked
    }

    fn learn(&mut self, took: Duration) {
        self.slow = Some(self.slow.map_or(took, |slow| took.max(slow - slow / DECAY)));
    }

    fn pause(&mut self, scope: Scope, doublings: u32, obstacle: Obstacle, now: Instant) {
        let pause = self.fill_timeout * (FIRST_PAUSE << doublings.min(MOST_DOUBLINGS));
        let whom = match scope {
            Scope::Key(_) => "the readers of one key",
            Scope::Crowded => "readers on shared connections",
            Scope::Everyone => "readers",
        };
        let cause = match obstacle {
            Obstacle::SlowBuild => "builds are written only after fill_timeout",
            _ => "the readers who waited were blocking their builder",
        };
        warn!(rule = self.rule, "{whom} do not wait for {}, as {cause}", format_duration(pause));
        self.pauses.retain(|old| old.0 != scope);
        self.pauses.truncate(MOST_PAUSES - 1);
        self.pauses.insert(0, (scope, now + pause));
        self.metrics.set_paused_until(self.pauses.iter().map(|pause| pause.1).max());
    }

    /// Whether the key's readers get nil for now: those with other requests behind them, and the others.
    pub fn is_paused(&mut self, key: &[u8], now: Instant) -> (bool, bool) {
        if !self.pauses.is_empty() {
            self.pauses.retain(|pause| now < pause.1);
            if self.pauses.is_empty() {
                info!(rule = self.rule, "the rule holds readers again");
            }
        }
        let all = self.pauses.iter().any(|pause| match &pause.0 {
            Scope::Key(paused) => paused == key,
            scope => *scope == Scope::Everyone,
        });
        (all || self.pauses.iter().any(|pause| pause.0 == Scope::Crowded), all)
    }

    /// Notes whether a fill came directly after a delete of its key. The result says that this delete was part of it.
    pub fn note_fill(&mut self, key: &Bytes, after_delete: bool) -> bool {
        if after_delete {
            self.deleted_first.add(key, HABIT, Scope::Everyone);
        } else {
            // On a shared connection, another thread's request sometimes comes between the two.
            self.deleted_first.count = self.deleted_first.count.min(2 * HABIT).saturating_sub(1);
        }
        after_delete && self.deleted_first.count >= HABIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Has the key's waiters time out, and its write come so long after that.
    fn vain_wait(history: &mut History, key: &'static str, crowded: bool, after: u32, now: Instant) {
        let release =
            Release { at: now, timed_out: true, crowded, earlier_nils: 1, writes: 1, struck: false };
        history.note_build(&key.into(), MS * (801 + after), false, Some(release), now + MS * after);
    }

    fn history() -> (History, Instant) {
        (History::new("page".into(), MS * 800, Arc::default()), Instant::now())
    }

    #[test]
    fn overdue_follows_a_slow_build_at_once_and_quick_ones_by_degrees() {
        let (mut history, now) = history();
        assert_eq!(history.overdue(), None);
        let overdue = [1, 320, 1, 9000].map(|took| {
            history.note_build(&"a".into(), MS * took, false, None, now);
            history.overdue().unwrap().as_millis()
        });
        assert_eq!(overdue, [250, 640, 620, 620]);
    }

    #[test]
    fn two_blocked_builders_stop_the_waits_of_that_kind_for_longer_each_time() {
        let (mut history, now) = history();
        vain_wait(&mut history, "a", true, 0, now);
        assert_eq!(history.is_paused(b"c", now), (false, false));
        vain_wait(&mut history, "b", true, 0, now);
        assert_eq!(
            [7999, 8000].map(|time| history.is_paused(b"c", now + MS * time)),
            [(true, false), (false, false)]
        );
        vain_wait(&mut history, "c", false, 0, now);
        assert_eq!([15_999, 16_000].map(|time| history.is_paused(b"d", now + MS * time).1), [true, false]);
    }

    #[test]
    fn quick_builds_by_readers_who_timed_out_show_a_builder_that_queued_for_its_pool() {
        let (mut history, now) = history();
        for key in ["a", "b"] {
            assert!(!history.is_paused(b"c", now).1);
            let blocked = [1, 2].map(|writes| {
                let release = Release {
                    at: now,
                    timed_out: true,
                    crowded: false,
                    earlier_nils: 1,
                    writes,
                    struck: false,
                };
                history.note_build(&key.into(), MS * 300, true, Some(release), now + MS * 300)
            });
            assert_eq!(blocked, [false, true]);
        }
        assert!(history.is_paused(b"c", now).1);
    }

    #[test]
    fn one_slow_key_pauses_only_itself() {
        let (mut history, now) = history();
        (0..10).for_each(|_| vain_wait(&mut history, "a", false, 500, now));
        assert_eq!([b"a", b"b"].map(|key| history.is_paused(key, now).1), [true, false]);
        ["b", "c"].into_iter().for_each(|key| vain_wait(&mut history, key, false, 500, now));
        assert!(history.is_paused(b"d", now).1);
    }
}

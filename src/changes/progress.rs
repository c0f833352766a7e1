//! How far the log has been dealt with. Work ends out of order, but the position may pass none that is unfinished.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::log::Position;

/// Batches of transactions are numbered in the order of the log.
type BatchNumber = usize;

/// A piece of a batch's work. The batch is unfinished until each has been given to [`Progress::finish`], so work that
/// fails or is dropped is done again in the next term.
#[must_use]
pub struct Work {
    concerns: Concerns,
    batch: BatchNumber,
}

/// Whose keys may be stale until a piece of work is done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concerns {
    EveryRule,
    Rule(usize),
    /// Only keys that were written past the proxies.
    UnlistedKeys,
}

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    /// Where each batch from the first unfinished one ends, and when its first change was committed.
    batches: VecDeque<(Position, Option<SystemTime>)>,
    finished_count: BatchNumber,
    finished: Option<Position>,
    /// How many pieces of work of each kind are open for each batch.
    open: BTreeMap<(Concerns, BatchNumber), usize>,
}

impl Progress {
    pub fn begin(&self, end: Position, committed: Option<SystemTime>) -> Work {
        let mut state = self.0.lock();
        let batch = state.finished_count + state.batches.len();
        state.batches.push_back((end, committed));
        state.open(Concerns::EveryRule, batch)
    }

    /// More work for the same batch.
    pub fn add(&self, beside: &Work, concerns: Concerns) -> Work {
        self.0.lock().open(concerns, beside.batch)
    }

    pub fn finish(&self, work: impl IntoIterator<Item = Work>) {
        let mut state = self.0.lock();
        for Work { concerns, batch } in work {
            if let Entry::Occupied(mut count) = state.open.entry((concerns, batch)) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
        let first_open = state.first_open(|_| true);
        while state.finished_count < first_open
            && let Some((end, _)) = state.batches.pop_front()
        {
            state.finished_count += 1;
            state.finished = Some(end);
        }
    }

    /// Everything before this position is invalidated. `None` until the first batch is finished.
    pub fn finished(&self) -> Option<Position> {
        self.0.lock().finished.clone()
    }

    /// The same for the keys of one rule, which do not wait for another's queries or clearing.
    pub fn finished_for(&self, rule: usize) -> Option<Position> {
        let state = self.0.lock();
        let first_open = state.first_open(|it| it == Concerns::EveryRule || it == Concerns::Rule(rule));
        let last_done = first_open.checked_sub(state.finished_count + 1);
        last_done.map(|at| &state.batches[at].0).or(state.finished.as_ref()).cloned()
    }

    /// The age of the oldest unfinished commit.
    pub fn lag(&self, now: SystemTime) -> Duration {
        let oldest = self.0.lock().batches.iter().find_map(|&(_, committed)| committed);
        oldest.and_then(|committed| now.duration_since(committed).ok()).unwrap_or_default()
    }
}

impl State {
    fn open(&mut self, concerns: Concerns, batch: BatchNumber) -> Work {
        *self.open.entry((concerns, batch)).or_default() += 1;
        Work { concerns, batch }
    }

    /// The first batch with open work of a kind that `counts`, or else the next batch to come.
    fn first_open(&self, counts: impl Fn(Concerns) -> bool) -> BatchNumber {
        // Each step goes to the first batch of the next kind.
        let next = |&(kind, _): &(Concerns, _)| Some(*self.open.range((kind, BatchNumber::MAX)..).next()?.0);
        let firsts = std::iter::successors(self.open.keys().next().copied(), next);
        let first = firsts.filter(|(kind, _)| counts(*kind)).map(|(_, batch)| batch).min();
        first.unwrap_or(self.finished_count + self.batches.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_work_holds_back_the_saved_position_and_its_own_rule_only() {
        let progress = Progress::default();
        let batch = |offset, concerns| {
            let begun = progress.begin(Position { offset, ..Position::default() }, None);
            let rest = progress.add(&begun, concerns);
            progress.finish([begun]);
            rest
        };
        let offsets = || {
            let all = [progress.finished(), progress.finished_for(0), progress.finished_for(1)];
            all.map(|position| position.map_or(0, |position| position.offset))
        };
        let (scan, query) = (batch(10, Concerns::UnlistedKeys), batch(20, Concerns::Rule(1)));
        let last = batch(30, Concerns::EveryRule);
        assert_eq!(offsets(), [0, 20, 10]);
        progress.finish([last, scan]);
        assert_eq!(offsets(), [10, 30, 10]);
        progress.finish([query]);
        assert_eq!(offsets(), [30, 30, 30]);
    }
}

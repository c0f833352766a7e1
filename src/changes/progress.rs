//! How far the log has been dealt with. Clearings end out of order, but the position may pass none that is unfinished.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::log::Position;

/// Batches of transactions are numbered in the order of the log.
pub type BatchNumber = u64;

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    /// Where each unfinished batch ends, and when its first change was committed.
    unfinished: VecDeque<(Position, Option<SystemTime>)>,
    finished_count: BatchNumber,
    finished: Option<Position>,
}

impl Progress {
    pub fn begin(&self, end: Position, committed: Option<SystemTime>) -> BatchNumber {
        let mut state = self.0.lock();
        state.unfinished.push_back((end, committed));
        state.finished_count + state.unfinished.len() as BatchNumber - 1
    }

    pub fn finish_before(&self, batch: BatchNumber) {
        let mut state = self.0.lock();
        while state.finished_count < batch
            && let Some((end, _)) = state.unfinished.pop_front()
        {
            state.finished_count += 1;
            state.finished = Some(end);
        }
    }

    /// Everything before this position is invalidated. `None` until the first batch is finished.
    pub fn finished(&self) -> Option<Position> {
        self.0.lock().finished.clone()
    }

    /// The age of the oldest unfinished commit.
    pub fn lag(&self, now: SystemTime) -> Duration {
        let oldest = self.0.lock().unfinished.iter().find_map(|&(_, committed)| committed);
        oldest.and_then(|committed| now.duration_since(committed).ok()).unwrap_or_default()
    }
}

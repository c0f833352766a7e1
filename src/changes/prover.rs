//! Proves that rules are followed, by comparing how far the reader has got with where the server says its log ends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::log::Position;

#[derive(Default)]
pub struct Prover {
    /// When the server was asked, and where its log ended. The oldest is first.
    ends: VecDeque<(Instant, Position)>,
}

impl Prover {
    /// The tables must have been inspected after `asked`, and found unchanged.
    pub fn add_end(&mut self, asked: Instant, end: Position, max_lag: Duration) {
        self.ends.retain(|(earlier, _)| asked - *earlier < max_lag);
        self.ends.push_back((asked, end));
    }

    /// A time before which all commits have been invalidated, for a rule whose work is `finished` up to there.
    pub fn proven_at(&self, finished: &Position) -> Option<Instant> {
        let reached = self.ends.partition_point(|(_, end)| !finished.is_before(end));
        Some(self.ends[reached.checked_sub(1)?].0)
    }
}

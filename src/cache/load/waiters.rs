//! The readers who wait for one key's value, in the order in which they came.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::cache::action::Context;
use crate::cache::answer::{Answer, Delivery, LoadReply};
use crate::cache::rules::{Rule, Waiting};
use crate::telemetry::Outcome;

/// A point in the order of arrival. A result goes only to the readers who came before it was asked for, since a later
/// one may follow a write that the result is too old to show.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Cutoff(u64);

#[derive(Default)]
pub struct Waiters {
    queue: VecDeque<Waiter>,
    latest: Cutoff,
}

struct Waiter {
    place: Cutoff,
    since: Instant,
    reply: LoadReply,
    _counted: Waiting,
}

impl Waiters {
    pub fn push(&mut self, rule: &Arc<Rule>, reply: LoadReply, now: Instant) {
        self.latest.0 += 1;
        self.queue.push_back(Waiter { place: self.latest, since: now, reply, _counted: rule.count_waiter() });
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Includes all who have come so far.
    pub fn cutoff(&self) -> Cutoff {
        self.latest
    }

    /// Includes those who came before `time`.
    pub fn cutoff_at(&self, time: Instant) -> Cutoff {
        let older = self.queue.iter().take_while(|waiter| waiter.since < time);
        older.last().map_or_else(Cutoff::default, |waiter| waiter.place)
    }

    pub fn split_off(&mut self, cutoff: Cutoff) -> Self {
        Self { queue: self.drain(cutoff).collect(), latest: cutoff }
    }

    pub fn answer(&mut self, cutoff: Cutoff, mut answer: Answer, cx: &mut Context) {
        for waiter in self.drain(cutoff) {
            cx.deliver(Delivery::load(waiter.reply, answer.clone()));
            // Only the first waiter caused a load; the others shared it.
            if let Answer::Value { outcome: outcome @ Outcome::Loaded, .. } = &mut answer {
                *outcome = Outcome::Coalesced;
            }
        }
    }

    pub fn answer_all(&mut self, answer: Answer, cx: &mut Context) {
        self.answer(self.latest, answer, cx);
    }

    fn drain(&mut self, cutoff: Cutoff) -> impl Iterator<Item = Waiter> {
        let count = self.queue.partition_point(|waiter| waiter.place <= cutoff);
        self.queue.drain(..count)
    }
}

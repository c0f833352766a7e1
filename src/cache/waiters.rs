//! The readers who wait for one key, in the order in which they came.

use std::collections::VecDeque;
use std::sync::Arc;

use super::action::Context;
use super::answer::{Answer, Patience, Reader, ReaderId, Reply};
use super::pools::Seat;
use super::stamp::Stamp;
use crate::telemetry::{Outcome, RuleMetrics};

/// A point in the order of arrival. A result goes only to the readers who came before it was asked for, since a later
/// one may follow a write that the result is too old to show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cutoff(u64);

pub struct Waiter {
    pub reader: Reader,
    /// How often the key had been invalidated when this reader came, once Redis has said so. Only builds need it.
    pub stamp: Option<Stamp>,
    /// Its share of its application's pool.
    pub seat: Option<Seat>,
    place: Cutoff,
    reply: Reply,
    held: Option<Held>,
}

/// Counts a reader among its rule's waiters until it is dropped.
struct Held(Arc<RuleMetrics>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.waiters.dec();
    }
}

impl Waiter {
    pub fn place(&self) -> Cutoff {
        self.place
    }

    /// Whether it waits for a load or a build, and not merely to learn if there is one.
    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn hold(&mut self, metrics: &Arc<RuleMetrics>) {
        metrics.waiters.inc();
        self.held = Some(Held(metrics.clone()));
    }

    pub fn tell_waiting(&self, cx: &mut Context) {
        cx.deliver(self.reply.waiting());
    }
}

#[derive(Default)]
pub struct Waiters {
    queue: VecDeque<Waiter>,
    latest: Cutoff,
}

impl Waiters {
    pub fn push(&mut self, reader: Reader, reply: Reply) -> &mut Waiter {
        self.latest.0 += 1;
        self.queue.push_back_mut(Waiter {
            reader,
            stamp: None,
            seat: None,
            place: self.latest,
            reply,
            held: None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.queue.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Waiter> {
        self.queue.iter_mut()
    }

    /// Includes all who have come so far.
    pub fn cutoff(&self) -> Cutoff {
        self.latest
    }

    /// Changes a reader's patience, if it still waits. One that has gone is taken out, and its reply is given back.
    pub fn urge(&mut self, id: ReaderId, patience: Patience) -> Option<Reply> {
        let index = self.queue.iter().rposition(|waiter| waiter.reader.id == id)?;
        let reader = &mut self.queue[index].reader;
        reader.patience = patience;
        reader.shares_connection |= patience == Patience::Crowded;
        (patience == Patience::Gone).then(|| self.queue.remove(index))?.map(|waiter| waiter.reply)
    }

    pub fn split_off(&mut self, cutoff: Cutoff) -> Self {
        let count = self.queue.partition_point(|waiter| waiter.place <= cutoff);
        Self { queue: self.queue.drain(..count).collect(), latest: cutoff }
    }

    /// Gives its last answer to each waiter for whom `choose` has one.
    pub fn answer_each(&mut self, cx: &mut Context, mut choose: impl FnMut(&mut Waiter) -> Option<Answer>) {
        for _ in 0..self.queue.len() {
            let Some(mut waiter) = self.queue.pop_front() else { break };
            let Some(answer) = choose(&mut waiter) else {
                self.queue.push_back(waiter);
                continue;
            };
            if let Some(Held(metrics)) = &waiter.held {
                let with_value = matches!(answer, Answer::Value { .. } | Answer::Absent | Answer::Written);
                metrics.waited(cx.now.saturating_duration_since(waiter.reader.since), with_value);
            }
            cx.deliver(waiter.reply.with(answer));
        }
    }

    /// Answers those who came up to `cutoff`.
    pub fn answer(&mut self, cutoff: Cutoff, mut answer: Answer, cx: &mut Context) {
        self.split_off(cutoff).answer_each(cx, |_| {
            let own = answer.clone();
            // Only the first waiter caused a load; the others shared it.
            if let Answer::Value { outcome: outcome @ Outcome::Loaded, .. } = &mut answer {
                *outcome = Outcome::Coalesced;
            }
            Some(own)
        });
    }

    pub fn answer_all(&mut self, answer: Answer, cx: &mut Context) {
        self.answer(self.latest, answer, cx);
    }
}

//! The readers who found one key missing, in the order in which they came.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Instant;

use crate::cache::action::Context;
use crate::cache::answer::{Delivery, Fill, FillReply};
use crate::cache::rules::{Rule, Waiting};

/// Grows with each reader of a table of flights, so it also gives their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId(u64);

impl ReaderId {
    /// Counts on, and gives the new id.
    pub fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Default)]
pub struct Readers {
    queue: BTreeMap<ReaderId, Reader>,
    /// The readers up to this one have been told that they wait.
    told: ReaderId,
}

struct Reader {
    reply: FillReply,
    deadline: Instant,
    waiting: Option<Waiting>,
}

impl Readers {
    pub fn push(&mut self, id: ReaderId, reply: FillReply, deadline: Instant) {
        // Only the first deadline is watched, so they must stay in order when a reload shortens the time-out.
        for earlier in self.queue.values_mut().rev().take_while(|earlier| earlier.deadline > deadline) {
            earlier.deadline = deadline;
        }
        self.queue.insert(id, Reader { reply, deadline, waiting: None });
    }

    pub fn remove(&mut self, id: ReaderId) -> Option<FillReply> {
        self.queue.remove(&id).map(|reader| reader.reply)
    }

    pub fn pop_first(&mut self) -> Option<FillReply> {
        self.queue.pop_first().map(|(_, reader)| reader.reply)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Includes all who are here now.
    pub fn cutoff(&self) -> ReaderId {
        self.queue.last_key_value().map_or_else(ReaderId::default, |(id, _)| *id)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(_, reader)| reader.deadline)
    }

    /// Whether anyone has been told to wait.
    pub fn are_held(&self) -> bool {
        self.queue.first_key_value().is_some_and(|(_, reader)| reader.waiting.is_some())
    }

    /// Tells the readers up to `cutoff` that they wait, unless they know.
    pub fn hold(&mut self, cutoff: ReaderId, rule: &Rule, cx: &mut Context) {
        if cutoff <= self.told {
            return;
        }
        for (_, reader) in self.queue.range_mut((Bound::Excluded(self.told), Bound::Included(cutoff))) {
            reader.waiting = Some(rule.count_waiter());
            cx.deliver(Delivery::waiting(&reader.reply));
        }
        self.told = cutoff;
    }

    pub fn answer(&mut self, cutoff: ReaderId, fill: &Fill, cx: &mut Context) {
        while let Some(first) = self.queue.first_entry().filter(|first| *first.key() <= cutoff) {
            cx.deliver(Delivery::fill(first.remove().reply, fill.clone()));
        }
    }

    pub fn release_overdue(&mut self, cx: &mut Context) {
        while let Some(first) = self.queue.first_entry().filter(|first| first.get().deadline <= cx.now) {
            cx.deliver(Delivery::fill(first.remove().reply, Fill::Miss));
        }
    }
}

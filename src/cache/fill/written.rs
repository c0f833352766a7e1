//! Joins a write of a client-filled key to the nil that it answers, and learns from it.

use std::time::Instant;

use bytes::Bytes;

use super::builds::Builds;
use super::ledger::{Nil, Writer};
use super::record::{Author, Operation, Status};
use crate::cache::rules::Rule;
use crate::command::Effect;

/// A write whose key's record is being updated.
pub struct Written<'a> {
    rule: &'a Rule,
    builds: &'a Builds,
    key: &'a Bytes,
    effect: Effect,
    nil: Option<(Nil, Author)>,
}

impl<'a> Written<'a> {
    /// `after_delete` says that the connection's last request before the write was a delete of its key.
    pub fn begin(
        (rule, builds, key): (&'a Rule, &'a Builds, &'a Bytes),
        (effect, after_delete): (Effect, bool),
        writer: Writer,
        now: Instant,
    ) -> (Self, Operation) {
        let may_answer = !matches!(effect, Effect::Touch | Effect::Delete);
        let nil = builds.ledger().get(key).filter(|_| may_answer).and_then(|it| it.take(writer, now));
        let author = nil.map(|(_, author)| author);
        let operation = if effect == Effect::Delete {
            Operation::Deleted
        } else {
            let own_delete = nil.is_some() && builds.history().note_fill(key, after_delete);
            // Without an author a lost record goes unnoticed, which is right for a key that is never doubted.
            Operation::Wrote { effect, author: author.filter(|_| !rule.is_precious(key)), own_delete }
        };
        (Self { rule, builds, key, effect, nil }, operation)
    }

    pub fn finish(self, status: &Status, now: Instant) {
        let Self { rule, builds, key, effect, nil } = self;
        let mut ledger = builds.ledger();
        let entry = ledger.get(key);
        if effect == Effect::Touch
            || effect == Effect::Delete
            || (effect == Effect::Change && status.life.is_none() && status.took.is_none())
        {
            if let Some((entry, (nil, _))) = entry.zip(nil) {
                entry.put_back(nil);
                entry.move_to(status.stamp.record);
            }
            return;
        }
        let (waited, release) = entry.map(|entry| entry.note_write()).unwrap_or_default();
        if status.stamp.record == 0 && ledger.get(key).is_some_and(|entry| entry.unanswered(now).is_none()) {
            ledger.remove(key);
        }
        drop(ledger);
        let Some(took) = nil.map(|(nil, _)| now.saturating_duration_since(nil.at)).or(status.took) else {
            return;
        };
        if builds.history().note_build(key, took, waited, release, now) {
            builds.ledger().get(key).into_iter().for_each(|entry| entry.note_struck());
        }

        // A write that comes late and from elsewhere may be a job's, which no reader could repeat.
        let by_reader = took <= builds.fill_timeout || nil.is_some_and(|(_, author)| author.sure);
        let may_refresh = rule.policy().refresh_ahead && effect == Effect::Replace && status.limit.is_none();
        if let Some(life) = status.life.filter(|_| by_reader && may_refresh && !rule.is_precious(key)) {
            builds.refreshes.plan(key, life, took, now);
        }
    }
}

//! A client's reads that wait for a key to be loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::arrays::Arrays;
use super::arrivals::Arrivals;
use super::fallback::Fallback;
use super::judge::{self, Reading};
use super::source::Source;
use crate::cache::{Answer, Job, KeyBytes, Patience, Rule};
use crate::resp::encode;
use crate::session::context::Context;
use crate::session::memory::LARGE;
use crate::session::replies::{Place, Replies};
use crate::telemetry::Outcome;

/// Loads that one client may have under way. It fills a batch query, yet is too few to overflow an origin's queue.
const MOST_LOADS: usize = 512;
/// The same for a client whose values have proved too large to hold for it.
const MOST_LARGE_LOADS: usize = 2;
/// With so many misses, the client's further replies are left in Redis.
const MOST_MISSES: usize = 4096;

struct Miss {
    rule: Arc<Rule>,
    key: KeyBytes,
    since: Instant,
    fallback: Fallback,
    source: Source,
}

/// What a reader gets in the end.
enum Reply {
    /// `stored` is false if the key does not hold the value, so that Redis will never announce its change.
    Value {
        bytes: Bytes,
        stored: bool,
    },
    Nil,
    Error(Vec<u8>),
}

#[derive(Default)]
pub struct Loads {
    misses: BTreeMap<Place, Miss>,
    arrays: Arrays,
    /// The misses that have not been asked about, and those that were asked about while nothing else was behind them.
    unloaded: BTreeSet<Place>,
    uncrowded: BTreeSet<Place>,
    loading: usize,
    large_values: bool,
}

impl Loads {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.misses.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.misses.len() >= MOST_MISSES
    }

    #[inline]
    pub fn arrays(&mut self) -> &mut Arrays {
        &mut self.arrays
    }

    pub fn has(&self, place: Place) -> bool {
        self.misses.contains_key(&place)
    }

    /// The keys whose reads could still see a write that the client makes now.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        self.misses.values().map(|miss| &miss.key[..])
    }

    pub fn add(&mut self, reading: &Reading, fallback: Fallback, replies: &mut Replies, cx: &Context) {
        let (place, rule, key) = (replies.reserve(), reading.rule.clone(), KeyBytes::from_slice(reading.key));
        self.unloaded.insert(place);
        reading.source.array.inspect(|&start| self.arrays.note_missing(start));
        self.misses
            .insert(place, Miss { rule, key, since: cx.now.instant, fallback, source: *reading.source });
    }

    /// Asks for loads, as far as there is room for their values, and tells the cache which readers now hold up others.
    #[inline]
    pub fn advance(&mut self, arrivals: &Arrivals, replies: &mut Replies, cx: &mut Context) {
        let allowance = cx.common.memory.allowance();
        self.arrays.make_room(allowance, replies);
        while let Some((&place, miss)) =
            self.uncrowded.first().and_then(|place| self.misses.get_key_value(place))
            && arrivals.patience(miss.source.turn, cx.now.instant) == Patience::Crowded
        {
            self.uncrowded.pop_first();
            let reader = arrivals.reader_id(place.into(), 0);
            cx.ask(Job::Urge(miss.rule.clone(), miss.key.clone(), reader, Patience::Crowded));
        }
        while let Some(&place) = self.unloaded.first()
            && (replies.is_next(place)
                || (replies.has_room(allowance)
                    && self.loading < if self.large_values { MOST_LARGE_LOADS } else { MOST_LOADS }))
        {
            self.unloaded.pop_first();
            self.loading += 1;
            let Some(miss) = self.misses.get(&place) else { continue };
            let (rule, key, id) = (miss.rule.clone(), miss.key.clone(), arrivals.reader_id(place.into(), 0));
            let patience = arrivals.patience(miss.source.turn, cx.now.instant);
            self.uncrowded.extend((patience == Patience::Full).then_some(place));
            cx.ask(match miss.fallback {
                Fallback::Wanted(_) => Job::ReadOldValue(rule, key, id),
                _ => Job::Read(rule, key, arrivals.reader(id, miss.since, patience, cx.now.instant)),
            });
        }
    }

    pub fn loaded(&mut self, place: Place, answer: Answer, replies: &mut Replies, cx: &mut Context) {
        self.loading -= 1;
        let Some(miss) = self.misses.get_mut(&place) else { return };
        let (rule, policy) = (&miss.rule, miss.rule.policy());
        let (result, outcome) = match (answer, &miss.fallback) {
            // It is in Redis now, and is fetched from there when the client has room for it.
            (Answer::Value { bytes, stored: true, .. }, _)
                if bytes.len() >= LARGE
                    && !replies.is_next(place)
                    && !replies.has_room(cx.common.memory.allowance()) =>
            {
                self.large_values = true;
                self.unloaded.insert(place);
                return;
            }
            (Answer::Value { bytes, outcome, stored }, _) => (Reply::Value { bytes, stored }, outcome),
            (Answer::Failed(_), Fallback::Held(stale)) => {
                let bytes = judge::stale_form(policy, stale, cx).unwrap_or_else(|| stale.clone());
                (Reply::Value { bytes, stored: true }, Outcome::Stale)
            }
            (Answer::Failed(cause), Fallback::InRedis) => {
                miss.fallback = Fallback::Wanted(cause);
                self.unloaded.insert(place);
                return;
            }
            (Answer::Failed(_), _) if policy.nil_on_error => (Reply::Nil, Outcome::Error),
            (Answer::Failed(cause), _) => (
                Reply::Error(encode::proxy_error(format_args!("rule {}: {cause}", rule.config.name))),
                Outcome::Error,
            ),
            _ => (Reply::Nil, Outcome::Absent),
        };
        self.answer(place, result, outcome, replies);
    }

    /// Takes what a key still holds after its load has failed.
    pub fn old_value(&mut self, place: Place, value: Option<Bytes>, replies: &mut Replies, cx: &mut Context) {
        let Some(Miss { rule, fallback: Fallback::Wanted(cause), .. }) = self.misses.get(&place) else {
            return;
        };
        let answer = value.map_or(Answer::Failed(cause.clone()), |old| Answer::Value {
            bytes: judge::stale_form(rule.policy(), &old, cx).unwrap_or_else(|| cx.common.memory.share(&old)),
            outcome: Outcome::Stale,
            stored: true,
        });
        self.loaded(place, answer, replies, cx);
    }

    fn answer(&mut self, place: Place, result: Reply, outcome: Outcome, replies: &mut Replies) {
        let Some(Miss { rule, key, source, .. }) = self.misses.remove(&place) else { return };
        self.uncrowded.remove(&place);
        self.large_values &= !self.misses.is_empty();
        rule.metrics.read(outcome, &key);
        let mut push = Vec::new();
        if source.tracking && !matches!(result, Reply::Value { stored: true, .. }) {
            // Redis will never tell the client when this stops being true, so it must not keep it.
            push.extend_from_slice(b">2\r\n$10\r\ninvalidate\r\n");
            encode::command(&mut push, &[&key]);
        }
        let after = if source.array.is_some() { &[] } else { &push[..] };
        match &result {
            Reply::Value { bytes, .. } => replies.fill_value(place, bytes.clone(), after),
            Reply::Nil => replies.fill(place, &[encode::nil(source.resp3), after].concat()),
            Reply::Error(error) => replies.fill(place, &[error, after].concat()),
        }
        if let Some(start) = source.array {
            self.arrays.note_filled(
                start,
                if let Reply::Error(error) = result { Some(error) } else { None },
                &push,
                replies,
            );
        }
    }
}

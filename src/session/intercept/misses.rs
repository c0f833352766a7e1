//! A client's reads that wait for a key to be loaded or built.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::arrays::Arrays;
use super::builds::Builds;
use super::fallback::Fallback;
use super::judge::{self, Reading};
use crate::cache::{Answer, Fill, Rule};
use crate::config::FilledBy;
use crate::resp::encode;
use crate::session::context::Context;
use crate::session::keys::Key;
use crate::session::memory::LARGE;
use crate::session::messages::{Action, Reader};
use crate::session::replies::{Place, Replies};
use crate::session::state::State;
use crate::telemetry::Outcome;

/// Loads that one client may have under way. It fills a batch query, yet is too few to overflow an origin's queue.
const MOST_LOADS: usize = 512;
/// The same for a client whose values have proved too large to hold for it.
const MOST_LARGE_LOADS: usize = 2;
/// With so many misses, the client's further replies are left in Redis.
const MOST_MISSES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    /// It has had no answer yet.
    New,
    /// Someone else builds its key.
    Waiting,
    /// This client has written its key since, so its value is about to come.
    Promised,
}

struct Miss {
    rule: Arc<Rule>,
    key: Key,
    stage: Stage,
    fallback: Fallback,
    source: Source,
}

/// The request that a miss belongs to.
#[derive(Clone, Copy)]
pub struct Source {
    /// Its number in `Builds`.
    pub request: u64,
    /// For an MGET, the place of the reply's header.
    pub array: Option<Place>,
    /// The client speaks RESP3, and it also keeps a copy of the value until Redis tells it of a change.
    pub resp3: bool,
    pub tracking: bool,
}

impl Source {
    pub fn new(request: u64, state: &State) -> Self {
        let resp3 = state.identity().resp3;
        Self { request, array: None, resp3, tracking: resp3 && state.is_tracking() }
    }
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
pub struct Misses {
    misses: BTreeMap<Place, Miss>,
    arrays: Arrays,
    /// The misses that have not been asked about, under rules with a loader and under client-filled ones.
    unloaded: BTreeSet<Place>,
    unclaimed: VecDeque<Place>,
    /// The misses that have reached `Stage::Promised` since a build was last handed to this client.
    promised: BTreeSet<Place>,
    /// The client has closed its socket.
    left: bool,
    loading: usize,
    large_values: bool,
    /// A miss has begun to wait, or a request has been sent, since the waiting ones were last reviewed.
    unreviewed: bool,
}

impl Misses {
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

    /// The keys whose reads could still see a write that the client makes now.
    pub fn undecided(&self) -> impl Iterator<Item = &[u8]> {
        self.misses.values().filter(|miss| miss.stage == Stage::New).map(|miss| &miss.key[..])
    }

    pub fn add(&mut self, reading: &Reading, fallback: Fallback, source: Source, replies: &mut Replies) {
        let (place, rule, key) = (replies.reserve(), reading.rule.clone(), Key::from_slice(reading.key));
        if rule.is_client_filled() {
            self.unclaimed.push_back(place);
        } else {
            self.unloaded.insert(place);
        }
        source.array.inspect(|&start| self.arrays.note_missing(start));
        self.misses.insert(place, Miss { rule, key, stage: Stage::New, fallback, source });
    }

    /// Asks for loads, as far as there is room for their values.
    #[inline]
    pub fn start_loads(&mut self, replies: &mut Replies, cx: &mut Context) {
        let allowance = cx.common.memory.allowance();
        self.arrays.make_room(allowance, replies);
        while let Some(&place) = self.unloaded.first()
            && (replies.is_next(place)
                || (replies.has_room(allowance)
                    && self.loading < if self.large_values { MOST_LARGE_LOADS } else { MOST_LOADS }))
        {
            self.unloaded.pop_first();
            self.loading += 1;
            let Some(miss) = self.misses.get(&place) else { continue };
            let reader = miss.reader(place, cx);
            cx.act(match miss.fallback {
                Fallback::Wanted(_) => Action::ReadOldValue(reader),
                _ => Action::Load(reader),
            });
        }
    }

    /// Asks who builds the client-filled keys that were missed, as far as their replies come before the place `end`.
    #[inline]
    pub fn start_claims(&mut self, end: Option<Place>, replies: &mut Replies, cx: &mut Context) {
        while let Some(place) = self.unclaimed.pop_front_if(|place| end.is_none_or(|end| *place < end)) {
            if self.left {
                self.release(place, replies, cx);
            }
            let Some(miss) = self.misses.get(&place) else { continue };
            let reader = miss.reader(place, cx);
            cx.act(match miss.fallback {
                Fallback::Held(_) => Action::ClaimRefresh(reader),
                _ => Action::AwaitFill(reader),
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
            (Answer::Absent, _) => (Reply::Nil, Outcome::Absent),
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

    pub fn filled(
        &mut self,
        place: Place,
        fill: Fill,
        builds: &mut Builds,
        replies: &mut Replies,
        cx: &mut Context,
    ) {
        let Some(miss) = self.misses.get_mut(&place) else { return };
        let (result, outcome) = match (fill, miss.fallback.take_held()) {
            (Fill::Waiting, _) => return (miss.stage, self.unreviewed) = (Stage::Waiting, true),
            (Fill::Value(bytes), _) => (Reply::Value { bytes, stored: false }, Outcome::Coalesced),
            (Fill::Miss, Some(bytes)) => (Reply::Value { bytes, stored: true }, Outcome::Hit),
            (Fill::Miss, None) => (Reply::Nil, Outcome::Miss),
            (Fill::Build, _) => {
                if let FilledBy::Client { fill_timeout } = miss.rule.config.filled_by {
                    builds.note_handed(miss.source.request, miss.hash(cx), cx.now.instant + fill_timeout);
                }
                // The write that promised them a value left the key missing, so they wait for a build again.
                while let Some(promised) = self.promised.pop_first() {
                    self.misses.entry(promised).and_modify(|miss| miss.stage = Stage::Waiting);
                }
                self.unreviewed = true;
                (Reply::Nil, Outcome::Miss)
            }
        };
        self.answer(place, result, outcome, replies);
    }

    /// Notes a write by this client. The reads that wait for its key get what it writes, whatever else follows.
    pub fn note_written(&mut self, key: &[u8]) {
        for (&place, miss) in &mut self.misses {
            if miss.stage == Stage::Waiting && *miss.key == *key {
                miss.stage = Stage::Promised;
                self.promised.insert(place);
            }
        }
    }

    #[inline]
    pub fn note_request(&mut self) {
        self.unreviewed = true;
    }

    /// Gives nil to the reads that may no longer wait for someone else's build.
    #[inline]
    pub fn review(&mut self, builds: &Builds, replies: &mut Replies, cx: &mut Context) {
        if !std::mem::take(&mut self.unreviewed) || self.misses.is_empty() {
            return;
        }
        let released = |miss: &Miss| {
            miss.stage == Stage::Waiting
                && !builds.may_wait(miss.source.request, miss.hash(cx), cx.now.instant)
        };
        let places: Vec<Place> =
            self.misses.iter().filter(|entry| released(entry.1)).map(|entry| *entry.0).collect();
        places.into_iter().for_each(|place| self.release(place, replies, cx));
    }

    /// Notes that the client has closed its socket. It would store nothing, so it must not be handed a build.
    pub fn note_left(&mut self, replies: &mut Replies, cx: &mut Context) {
        self.left = true;
        let filled = self.misses.iter().filter(|entry| entry.1.rule.is_client_filled());
        let places: Vec<Place> = filled.map(|entry| *entry.0).collect();
        places.into_iter().for_each(|place| self.release(place, replies, cx));
    }

    /// Gives a read of a client-filled key what Redis gave it.
    fn release(&mut self, place: Place, replies: &mut Replies, cx: &mut Context) {
        let Some(miss) = self.misses.get_mut(&place) else { return };
        cx.act(Action::StopWaiting(cx.client, place));
        match miss.fallback.take_held() {
            Some(bytes) => self.answer(place, Reply::Value { bytes, stored: true }, Outcome::Hit, replies),
            None => self.answer(place, Reply::Nil, Outcome::Miss, replies),
        }
    }

    /// Takes the reads of a client that is being closed off the lists of those who may be handed a build.
    pub fn stop_waiting(&self, cx: &mut Context) {
        for (&place, _) in self.misses.iter().filter(|entry| entry.1.rule.is_client_filled()) {
            cx.act(Action::StopWaiting(cx.client, place));
        }
    }

    fn answer(&mut self, place: Place, result: Reply, outcome: Outcome, replies: &mut Replies) {
        let Some(Miss { rule, key, source, .. }) = self.misses.remove(&place) else { return };
        self.promised.remove(&place);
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

impl Miss {
    fn reader(&self, place: Place, cx: &Context) -> Reader {
        Reader { client: cx.client, place, rule: self.rule.clone(), key: self.key.clone() }
    }

    fn hash(&self, cx: &Context) -> u64 {
        cx.common.freshness.hash(self.rule.config.db, &self.key)
    }
}

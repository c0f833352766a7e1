//! GET and MGET of matching keys. They go to Redis as they came, and its reply decides whether anything is loaded.
//!
//! Where a key's age matters, its PTTL is asked first. A large value can then be judged as soon as it begins.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::judge::{Age, Reading, Verdict};
use super::mget::Mget;
use super::misses::Source;
use super::values::{Arriving, Outlet};
use crate::cache::Rule;
use crate::near::Version;
use crate::resp::{Scanner, encode, frame};
use crate::session::context::Context;
use crate::session::expected::Purpose;
use crate::session::gate::Wait;
use crate::session::keys::RuleNumbers;
use crate::session::messages::Part;
use crate::session::pipeline::Pipeline;
use crate::session::replies::Place;
use crate::session::router::{Added, Sharing};
use crate::upstream::{Buffer, Identity};

/// Past so many reads, or so many bytes of their keys, further requests wait as input.
const MOST_READS: usize = 1024;
const MOST_KEY_BYTES: usize = 256 * 1024;

enum Read {
    Get(Get),
    Mget(Box<Mget>),
}

struct Get {
    /// Its number in `Reads::rules`, and how much of `Reads::keys` its key takes.
    rule: u32,
    key_len: u32,
    aged: bool,
    near: Option<Box<(Version, Instant)>>,
    source: Source,
}

#[derive(Default)]
pub struct Reads {
    /// The reads whose replies have not ended. The last may still be waiting to be sent.
    reads: VecDeque<Read>,
    unsent: Option<Sharing>,
    keys: Buffer,
    rules: RuleNumbers,
    /// The PTTLs that have come for them.
    ages: VecDeque<i64>,
    arriving: Arriving,
    scratch: Vec<u8>,
}

impl Reads {
    #[inline]
    pub fn require_room(&self) -> Result<(), Wait> {
        if self.reads.len() < MOST_READS && self.keys.len() < MOST_KEY_BYTES {
            Ok(())
        } else {
            Err(Wait::Room)
        }
    }

    /// How many bytes of an unfinished value it holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.arriving.held()
    }

    /// The keys that have been asked for and have not had their value.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        let mut keys = self.keys.bytes();
        self.reads.iter().flat_map(move |read| {
            let (key, mget) = match read {
                Read::Get(get) => (keys.split_off(..get.key_len as usize), None),
                Read::Mget(mget) => (None, Some(mget.unanswered())),
            };
            key.into_iter().chain(mget.into_iter().flatten())
        })
    }

    /// Whether the client's present request has been added, and only `ready` is left to do for it.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// Adds a GET whose key has this hash. `near` is the key's version in the near cache, if the value may go there.
    #[inline]
    pub fn add_get(
        &mut self,
        (rule, key, hash): (&Arc<Rule>, &[u8], u64),
        near: Option<Version>,
        (sharing, source): (Sharing, Source),
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let now = cx.now.instant;
        let aged = near.is_some() || (rule.policy().needs_pttl() && !cx.common.freshness.is_fresh(hash, now));
        let merged = |hash| if sharing == Sharing::Read { Sharing::Merge(hash) } else { sharing };
        if aged {
            ask_age(key, merged(!hash), &mut self.scratch, pipeline, cx)?;
        }
        self.keys.push(key);
        let (rule, near) = (self.rules.number(rule), near.map(|version| Box::new((version, now))));
        self.reads.push_back(Read::Get(Get { rule, key_len: key.len() as u32, aged, near, source }));
        self.unsent = Some(merged(hash));
        Ok(())
    }

    pub fn add_mget(&mut self, mget: Box<Mget>, sharing: Sharing) {
        // The ages must fit in a shared connection's bound on replies too.
        self.unsent =
            Some(if mget.unanswered().nth(MOST_READS / 4).is_some() { Sharing::Never } else { sharing });
        self.reads.push_back(Read::Mget(mget));
    }

    /// Asks the ages that the last read still needs, and says how it is to be sent. `sent` must follow that.
    #[inline]
    pub fn ready(&mut self, pipeline: &mut Pipeline, cx: &mut Context) -> Result<Sharing, Wait> {
        let sharing = self.unsent.unwrap_or(Sharing::Never);
        if let Some(Read::Mget(mget)) = self.reads.back_mut() {
            mget.ask_ages(|key| {
                if pipeline.is_congested(cx) {
                    return Err(Wait::Room);
                }
                ask_age(key, sharing, &mut self.scratch, pipeline, cx)
            })?;
        }
        Ok(sharing)
    }

    #[inline]
    pub fn sent(&mut self) {
        self.unsent = None;
    }

    #[inline]
    pub fn receive_age(&mut self, reply: &[u8]) {
        self.ages.push_back(frame::integer(reply).unwrap_or(Age::REFUSED));
    }

    /// Takes so many whole replies.
    #[inline]
    pub fn receive_whole(
        &mut self,
        bytes: &[u8],
        count: u32,
        reader: &Identity,
        outlet: &mut Outlet,
        cx: &mut Context,
    ) {
        // Consecutive hits are passed on together.
        let (mut passed, mut end) = (0, 0);
        for left in (0..count).rev() {
            let start = end;
            end = if left == 0 {
                bytes.len()
            } else {
                start + Scanner::default().scan(&bytes[start..], 1).bytes
            };
            let reply = &bytes[start..end];
            let Some(Read::Get(get)) = self.reads.front() else {
                cx.pass(outlet.replies, &bytes[passed..start]);
                passed = end;
                self.receive_piece(Part::one(reply), reader, outlet, cx);
                continue;
            };
            let reading = get.reading(&self.rules, &self.keys, &self.ages, reader);
            let verdict = reading.judge(reply, cx);
            if !matches!(verdict, Verdict::AsItIs) {
                cx.pass(outlet.replies, &bytes[passed..start]);
                passed = end;
                outlet.give(verdict, reply, &reading, get.source, cx);
            }
            self.finish();
        }
        cx.pass(outlet.replies, &bytes[passed..]);
    }

    /// Takes some or all of one reply.
    pub fn receive_piece(&mut self, part: Part, reader: &Identity, outlet: &mut Outlet, cx: &mut Context) {
        let piece = (part.bytes(), part.ended() > 0);
        match self.reads.front_mut() {
            Some(Read::Get(get)) => {
                let reading = get.reading(&self.rules, &self.keys, &self.ages, reader);
                self.arriving.take(piece, &reading, get.source, outlet, cx);
            }
            Some(Read::Mget(mget)) => {
                mget.receive(piece, (&mut self.ages, &mut self.arriving), reader, outlet, cx)
            }
            None => {}
        }
        if piece.1 {
            self.finish();
        }
    }

    /// Gives up on all replies that have not ended. If one is an array that has begun, gives the place of its header.
    pub fn abandon(&mut self) -> Option<Place> {
        let Read::Mget(mget) = std::mem::take(self).reads.pop_front()? else { return None };
        mget.start()
    }

    /// Frees the room that an idle client does not need, and lets go of rules that a reload has replaced.
    pub fn release(&mut self) {
        if self.reads.is_empty() && self.ages.is_empty() {
            *self = Self::default();
        }
    }

    #[inline]
    fn finish(&mut self) {
        if let Some(Read::Get(get)) = self.reads.pop_front() {
            self.keys.consume(get.key_len as usize);
            self.ages.pop_front_if(|_| get.aged);
        }
    }
}

impl Get {
    #[inline]
    fn reading<'a>(
        &self,
        rules: &'a RuleNumbers,
        keys: &'a Buffer,
        ages: &VecDeque<i64>,
        reader: &'a Identity,
    ) -> Reading<'a> {
        let (rule, key) = (rules.rule(self.rule), &keys.bytes()[..self.key_len as usize]);
        Reading { rule, key, age: Age::next(self.aged, ages), near: self.near.as_deref().copied(), reader }
    }
}

#[inline]
fn ask_age(
    key: &[u8],
    sharing: Sharing,
    scratch: &mut Vec<u8>,
    pipeline: &mut Pipeline,
    cx: &mut Context,
) -> Result<(), Wait> {
    scratch.clear();
    scratch.extend_from_slice(b"*2\r\n$4\r\nPTTL\r\n");
    encode::bulk(scratch, key);
    pipeline.send_added(Added { bytes: scratch, count: 1, key, sharing }, Purpose::Age, cx)
}

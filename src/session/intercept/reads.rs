//! The reads of matching keys that are under way. They go to Redis as they came, and its reply decides whether anything
//! is loaded or waited for.
//!
//! Where a key's age matters, its PTTL is asked first. A large value can then be judged as soon as it begins.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashSet;

use super::arrivals::Turn;
use super::judge::{Age, Reading, Verdict};
use super::mget::Mget;
use super::source::Source;
use super::values::{Arriving, Outlet};
use crate::cache::RuleNumbers;
use crate::command::{Command, Kind, Read};
use crate::near::Version;
use crate::resp::{Request, Scanner, encode, frame};
use crate::session::context::Context;
use crate::session::expected::Purpose;
use crate::session::gate::Wait;
use crate::session::messages::Part;
use crate::session::pipeline::Pipeline;
use crate::session::replies::Place;
use crate::session::router::{Added, Sharing};
use crate::telemetry::Outcome;
use crate::upstream::{Buffer, Identity};

/// Past so many reads, or so many bytes of their keys and requests, further requests wait as input. A larger request is
/// never replayed.
const MOST_READS: usize = 1024;
const MOST_BYTES: usize = 256 * 1024;
/// A pipeline that reads more keys than this is taken to read any that it writes.
const MOST_REPLAYED_KEYS: usize = 64 * 1024;
/// So many bytes from the near cache may wait behind replies from Redis.
const MOST_LOCAL_BYTES: usize = 256 * 1024;

/// What is to be done with a read.
pub enum ReadPlan {
    /// It is none of the rules' business.
    Forward,
    /// The near cache has this reply.
    Reply(bytes::Bytes),
    /// It is sent like this, and its reply comes back here.
    Send(Sharing),
}

struct Pending {
    source: Source,
    /// How much of `Reads::bytes` its key takes, and then its request, if that may be replayed.
    key_len: u32,
    request_len: Option<u32>,
    shape: Shape,
}

enum Shape {
    One(One),
    Mget(Box<Mget>),
    /// No rule protects it, but it is behind a read in its pipeline that may be replayed.
    Follower,
}

struct One {
    /// Its number in `Reads::rules`.
    rule: u32,
    read: Read,
    aged: bool,
    touches: bool,
    near: Option<Box<(Version, Instant)>>,
}

/// The present request, which has been added and has not been sent.
#[derive(Clone, Copy)]
struct Unsent {
    sharing: Sharing,
    subject: Option<u64>,
    /// A PTTL has used up the client's CLIENT CACHING, which is therefore sent again.
    owes_caching: bool,
}

/// The keys that a replay of the latest pipeline would read, by their hashes.
#[derive(Default)]
struct Replayed {
    pipeline: Option<u64>,
    /// They move from the list to the set when a write is compared with them, which most pipelines never need.
    latest: Vec<u64>,
    compared: HashSet<u64>,
}

#[derive(Default)]
pub struct Reads {
    /// The reads whose replies have not ended. The last may still be waiting to be sent.
    reads: VecDeque<Pending>,
    unsent: Option<Unsent>,
    bytes: Buffer,
    rules: RuleNumbers,
    /// The PTTLs that have come for them.
    ages: VecDeque<i64>,
    replayed: Replayed,
    arriving: Arriving,
    scratch: Vec<u8>,
}

impl Reads {
    /// How many bytes of an unfinished value it holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.arriving.held()
    }

    /// The keys under loaders that have been asked for and have not had their value.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        let mut bytes = self.bytes.bytes();
        self.reads.iter().flat_map(move |read| {
            let key = bytes.split_off(..read.len()).and_then(|own| own.get(..read.key_len as usize));
            let (key, mget) = match &read.shape {
                Shape::One(one) => (key.filter(|_| !self.rules.rule(one.rule).is_client_filled()), None),
                Shape::Mget(mget) => (None, Some(mget.unanswered())),
                Shape::Follower => (None, None),
            };
            key.into_iter().chain(mget.into_iter().flatten())
        })
    }

    /// Whether some of the present request has been sent, so that nothing else may come between.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// Whether a read that no rule protects may have to be replayed with an earlier one.
    #[inline]
    pub fn is_followed(&self, turn: Turn) -> bool {
        self.replayed.pipeline == Some(turn.pipeline)
    }

    /// Adds a read, if it is the first time that it is offered, and asks the ages that it needs. [`Self::sent`] must follow.
    /// `has_room` says whether there is room for a reply that Redis is not asked for, and `is_last` that no input follows.
    #[inline]
    pub fn plan(
        &mut self,
        (command, request): (&Command, &Request),
        (source, sharing): (Source, Sharing),
        (has_room, is_last): (bool, bool),
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<ReadPlan, Wait> {
        if self.unsent.is_none() {
            if self.reads.len() >= MOST_READS || self.bytes.len() >= MOST_BYTES {
                return Err(Wait::Room);
            }
            let (view, state, now) = (cx.view, pipeline.state(), cx.now.instant);
            let mut shape = self.shape(command, request, state.db(), false, cx);
            let mut unsent = Unsent { sharing, subject: None, owes_caching: false };
            match &mut shape {
                Shape::One(one) => {
                    let (rule, key, expected) =
                        (self.rules.rule(one.rule), request.arg(1), pipeline.expected());
                    let is_near =
                        one.read == Read::String && !one.touches && rule.policy().near_ttl.is_some();
                    let near =
                        (is_near && state.is_plain() && request.regular).then(|| view.near.version(key, now));
                    if let Some(Some(version)) = near
                        && has_room
                        && expected.only_reads()
                        && expected.local_len() < MOST_LOCAL_BYTES
                        && let Some(entry) = view.near.get(key, version, state.identity(), now)
                    {
                        rule.metrics.read(Outcome::Near, key);
                        return Ok(ReadPlan::Reply(entry.reply().clone()));
                    }
                    let hash = cx.common.freshness.hash(state.db(), key);
                    one.near = near.flatten().map(|version| Box::new((version, now)));
                    one.aged =
                        one.near.is_some() || (rule.needs_pttl() && !cx.common.freshness.is_fresh(hash, now));
                    let merged = |hash| if sharing == Sharing::Read { Sharing::Merge(hash) } else { sharing };
                    if one.aged {
                        ask_age(key, merged(!hash), &mut self.scratch, pipeline, cx)?;
                    }
                    unsent = Unsent { sharing: merged(hash), subject: Some(hash), owes_caching: one.aged };
                }
                Shape::Mget(mget) => {
                    unsent.subject = Some(cx.common.freshness.hash(state.db(), request.bytes));
                    // The ages must fit in a shared connection's bound on replies too.
                    if mget.unanswered().nth(MOST_READS / 4).is_some() {
                        unsent.sharing = Sharing::Never;
                    }
                }
                Shape::Follower
                    if self.is_followed(source.turn) && !command.writes && command.kind == Kind::Data => {}
                Shape::Follower => return Ok(ReadPlan::Forward),
            }
            let only_key = unsent.subject.filter(|_| matches!(shape, Shape::One(_)));
            if self.add(shape, request, source) && !is_last {
                let hash = |key| cx.common.freshness.hash(pipeline.state().db(), key);
                match only_key {
                    Some(hash) => self.replayed.add(source.turn, std::iter::once(hash)),
                    None => self.replayed.add(source.turn, command.keys(request).map(hash)),
                }
            }
            self.unsent = Some(unsent);
        }
        self.send_ahead(pipeline, cx).map(ReadPlan::Send)
    }

    /// Sends what the last read still needs ahead of it, and says how it is to be sent.
    #[inline]
    fn send_ahead(&mut self, pipeline: &mut Pipeline, cx: &mut Context) -> Result<Sharing, Wait> {
        let (Some(unsent), Some(read)) = (&mut self.unsent, self.reads.back_mut()) else {
            return Ok(Sharing::Never);
        };
        if let Shape::Mget(mget) = &mut read.shape {
            mget.ask_ages(|key| {
                if pipeline.is_congested(cx) {
                    return Err(Wait::Room);
                }
                unsent.owes_caching = true;
                ask_age(key, unsent.sharing, &mut self.scratch, pipeline, cx)
            })?;
        }
        if let Some(caching) = read.source.caching.filter(|_| unsent.owes_caching) {
            pipeline.send_caching(caching, cx)?;
            unsent.owes_caching = false;
        }
        Ok(unsent.sharing)
    }

    /// Notes that the present request is done with, and gives a hash of its keys if it was a read under a rule.
    #[inline]
    pub fn sent(&mut self) -> Option<u64> {
        self.unsent.take()?.subject
    }

    /// Adds a request that has just been sent again.
    pub fn add_replay(
        &mut self,
        (command, request): (&Command, &Request),
        source: Source,
        db: u32,
        cx: &Context,
    ) {
        let shape = self.shape(command, request, db, true, cx);
        self.add(shape, request, source);
    }

    /// A replay's reply takes the place of the first, so nothing can be loaded for it even if a reload asks for that.
    #[inline(always)]
    fn shape(
        &mut self,
        command: &Command,
        request: &Request,
        db: u32,
        is_replay: bool,
        cx: &Context,
    ) -> Shape {
        let Some(read) = command.read.filter(|_| command.fits(request)) else { return Shape::Follower };
        let may_load = read.gives_strings() && !is_replay;
        let rule_of =
            |key: &[u8]| cx.view.rules.find(db, key).filter(|rule| may_load || rule.is_client_filled());
        if read == Read::Strings {
            return Mget::new(request, db, rule_of, cx).map_or(Shape::Follower, Shape::Mget);
        }
        let Some(rule) = rule_of(request.arg(1)).map(|rule| self.rules.number(rule)) else {
            return Shape::Follower;
        };
        Shape::One(One { rule, read, aged: false, touches: command.writes, near: None })
    }

    /// The result says whether the read may be replayed. One that a loader answers never is.
    #[inline]
    fn add(&mut self, shape: Shape, request: &Request, mut source: Source) -> bool {
        let (key, loads) = match &shape {
            Shape::One(one) => (request.arg(1), !self.rules.rule(one.rule).is_client_filled()),
            Shape::Mget(mget) => (&[][..], mget.loads()),
            Shape::Follower => (&[][..], false),
        };
        source.sealed |= request.bytes.len() > MOST_BYTES;
        let kept = (!loads).then_some(if source.sealed { &[] } else { request.bytes });
        self.bytes.push(key);
        self.bytes.push(kept.unwrap_or_default());
        let (key_len, request_len) = (key.len() as u32, kept.map(|kept| kept.len() as u32));
        self.reads.push_back(Pending { source, key_len, request_len, shape });
        !loads
    }

    /// Whether a replay in this request's pipeline would read the key with this hash.
    pub fn would_replay(&mut self, turn: Turn, hash: u64) -> bool {
        let Replayed { pipeline, latest, compared } = &mut self.replayed;
        *pipeline == Some(turn.pipeline) && {
            compared.extend(latest.drain(..));
            compared.len() >= MOST_REPLAYED_KEYS || compared.contains(&hash)
        }
    }

    /// Keeps the reads from this request on from being replayed.
    pub fn seal(&mut self, first: u64) {
        let unsealed = |read: &&mut Pending| read.source.turn.request >= first && !read.source.sealed;
        self.reads.iter_mut().rev().take_while(unsealed).for_each(|read| read.source.sealed = true);
        self.replayed.pipeline = None;
    }

    #[inline]
    pub fn receive_age(&mut self, reply: &[u8]) {
        self.ages.push_back(frame::integer(reply).unwrap_or(Age::REFUSED));
    }

    #[inline]
    pub fn receive(&mut self, part: Part, reader: &Identity, outlet: &mut Outlet, cx: &mut Context) {
        let Part::Whole { bytes, count } = part else { return self.receive_piece(part, reader, outlet, cx) };
        // Consecutive hits are passed on together.
        let (mut passed, mut end) = (0, 0);
        for left in (0..count).rev() {
            let start = end;
            end = if left == 0 {
                bytes.len()
            } else {
                start + Scanner::default().scan(&bytes[start..], 1).bytes
            };
            let (reply, earlier) = (&bytes[start..end], &bytes[passed..start]);
            match self.reads.front().filter(|read| !outlet.fills.must_hold(&read.source)) {
                Some(Pending { shape: Shape::Follower, .. }) => {}
                Some(read @ Pending { shape: Shape::One(one @ One { touches: false, .. }), .. }) => {
                    let reading = read.reading(one, (&self.rules, &self.bytes, &self.ages), reader);
                    let verdict = reading.judge(reply, cx);
                    if !matches!(verdict, Verdict::AsItIs) {
                        cx.pass(outlet.replies, earlier);
                        passed = end;
                        outlet.give(verdict, reply, &reading, cx);
                        outlet.fills.end(outlet.replies);
                    }
                }
                _ => {
                    cx.pass(outlet.replies, earlier);
                    passed = end;
                    self.receive_piece(Part::one(reply), reader, outlet, cx);
                    continue;
                }
            }
            self.finish();
        }
        cx.pass(outlet.replies, &bytes[passed..]);
    }

    /// Takes some or all of one reply.
    fn receive_piece(&mut self, part: Part, reader: &Identity, outlet: &mut Outlet, cx: &mut Context) {
        let (Some(read), piece) = (self.reads.front_mut(), (part.bytes(), part.ended() > 0)) else { return };
        if let Some(request) = read.request(&self.bytes).filter(|_| part.begins()) {
            // A nil may come at any point of the reply to MGET.
            let has_nil =
                || [&b"\n$-1\r"[..], b"\n_\r"].iter().any(|nil| memchr::memmem::find(piece.0, nil).is_some());
            if outlet.fills.must_hold(&read.source)
                || matches!(read.shape, Shape::Mget(_) if !piece.1 || has_nil())
            {
                outlet.fills.hold(&read.source, request, outlet.replies);
            }
        }
        match &mut *read {
            Pending { shape: Shape::Mget(mget), source, .. } => {
                mget.receive(piece, (source, reader), (&mut self.ages, &mut self.arriving), outlet, cx)
            }
            Pending { shape: Shape::Follower, .. } => cx.pass(outlet.replies, piece.0),
            Pending { shape: Shape::One(_), .. } => {}
        }
        if let Shape::One(one) = &read.shape {
            let reading = read.reading(one, (&self.rules, &self.bytes, &self.ages), reader);
            self.arriving.take(piece, &reading, outlet, cx);
            if one.touches && part.begins() && !frame::is_nil(piece.0) {
                outlet.note_touch(&reading);
            }
        }
        if piece.1 {
            outlet.fills.end(outlet.replies);
            self.finish();
        }
    }

    /// Gives up on all replies that have not ended. If one is an array that has begun, gives the place of its header.
    pub fn abandon(&mut self) -> Option<Place> {
        std::mem::take(self).reads.pop_front()?.source.array
    }

    /// Frees the room that an idle client does not need, and lets go of rules that a reload has replaced.
    pub fn release(&mut self) {
        if self.reads.is_empty() && self.ages.is_empty() {
            *self = Self::default();
        }
    }

    #[inline]
    fn finish(&mut self) {
        if let Some(read) = self.reads.pop_front() {
            self.bytes.consume(read.len());
            self.ages.pop_front_if(|_| matches!(read.shape, Shape::One(One { aged: true, .. })));
        }
    }
}

impl Replayed {
    #[inline]
    fn add(&mut self, turn: Turn, hashes: impl Iterator<Item = u64>) {
        if self.pipeline.replace(turn.pipeline) != Some(turn.pipeline) {
            self.latest.clear();
            self.compared = HashSet::default();
        }
        self.latest.extend(hashes.take(MOST_REPLAYED_KEYS.saturating_sub(self.compared.len())));
        if self.latest.len() >= MOST_REPLAYED_KEYS {
            self.compared.extend(self.latest.drain(..));
        }
    }
}

impl Pending {
    #[inline]
    fn len(&self) -> usize {
        (self.key_len + self.request_len.unwrap_or(0)) as usize
    }

    /// `bytes` must begin with this read's.
    #[inline]
    fn request<'a>(&self, bytes: &'a Buffer) -> Option<&'a [u8]> {
        self.request_len.map(|_| &bytes.bytes()[self.key_len as usize..self.len()])
    }

    #[inline]
    fn reading<'a>(
        &'a self,
        one: &One,
        (rules, bytes, ages): (&'a RuleNumbers, &'a Buffer, &VecDeque<i64>),
        reader: &'a Identity,
    ) -> Reading<'a> {
        Reading {
            rule: rules.rule(one.rule),
            key: &bytes.bytes()[..self.key_len as usize],
            read: one.read,
            touches: one.touches,
            element: 0,
            request: self.request(bytes),
            source: &self.source,
            age: Age::next(one.aged, ages),
            near: one.near.as_deref().copied(),
            reader,
        }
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

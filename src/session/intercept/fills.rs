//! A client's reads that found a client-filled key missing.
//!
//! Redis's reply is held back while the cache is asked. If the reader is to get nil, that reply is let go. If the key has
//! been written, the request is *replayed*, with the reads behind it in its pipeline. Redis then gives the new replies,
//! so they fit together whatever the types or the ACL, and the proxy holds no value.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::arrivals::Arrivals;
use super::judge::Reading;
use super::source::Source;
use crate::cache::{Answer, Job, KeyBytes, Patience, ReaderId, Rule};
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::replies::{Place, Replies};
use crate::telemetry::{DuplicateCause, Outcome};

/// With so many replies held, or so many bytes of their requests, the client's further reads wait as input.
const MOST_HELD: usize = 4096;
const MOST_REQUEST_BYTES: usize = 1024 * 1024;
/// The misses of one client that are remembered. A request with more gets its nils at once.
const MOST_MISSES: usize = 8192;
/// A key that has gone again at each of so many replays is not waited for any more.
const MOST_REPLAYS: u8 = 3;

/// The place of a reply, and the key's among those of its request.
type MissId = (Place, u32);

struct Held {
    request: Vec<u8>,
    source: Source,
    /// A hash of the request, once it has missed.
    subject: u64,
    /// Redis has given all of the reply.
    whole: bool,
    /// One of its keys has been written since.
    woken: bool,
    replays: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum MissStage {
    Unasked,
    Asked(Patience),
    Waiting(Patience),
    Nil,
    Written,
    Replayed,
}

struct Miss {
    rule: Arc<Rule>,
    key: KeyBytes,
    since: Instant,
    stage: MissStage,
    /// The key is known to have been missing, and not merely a field of it.
    certain: bool,
}

#[derive(Default)]
pub struct Fills {
    held: BTreeMap<Place, Held>,
    request_bytes: usize,
    /// The held reply that is arriving now.
    arriving: Option<Place>,
    misses: BTreeMap<MissId, Miss>,
    /// Those of them without a last answer, and of those the ones that are unasked and that wait for a build.
    unanswered: BTreeSet<MissId>,
    unasked: BTreeSet<MissId>,
    waiting: BTreeSet<MissId>,
    /// For each pipeline that has been handed a build, the place and the subject of that read.
    builders: BTreeMap<u64, (Place, u64)>,
    /// The replays that have been decided on and not sent.
    replays: VecDeque<Place>,
    /// Something has happened that may change a reader's patience.
    unreviewed: bool,
    /// The client has closed its socket, so it will build nothing.
    left: bool,
}

impl Fills {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    #[inline]
    pub fn require_room(&self) -> Result<(), Wait> {
        if self.held.len() < MOST_HELD && self.request_bytes < MOST_REQUEST_BYTES {
            Ok(())
        } else {
            Err(Wait::Room)
        }
    }

    /// Whether a read's reply must be held whatever it says, since it is a replay or may have to be replayed.
    #[inline]
    pub fn must_hold(&self, source: &Source) -> bool {
        source.replay.is_some()
            || self.held.last_key_value().is_some_and(|(_, last)| {
                last.source.turn.pipeline == source.turn.pipeline && !last.source.sealed
            })
    }

    /// Holds back the reply that arrives from now until [`Self::end`].
    pub fn hold(&mut self, source: &Source, request: &[u8], replies: &mut Replies) {
        let place = *self.arriving.get_or_insert_with(|| {
            source.replay.unwrap_or_else(|| {
                let (place, request) = (replies.reserve(), request.to_vec());
                self.request_bytes += request.len();
                let held =
                    Held { request, source: *source, subject: 0, whole: false, woken: false, replays: 0 };
                self.held.insert(place, held);
                place
            })
        });
        replies.divert(Some(place));
    }

    #[inline]
    pub fn end(&mut self, replies: &mut Replies) {
        if let Some(held) = self.arriving.take().and_then(|place| self.held.get_mut(&place)) {
            held.whole = true;
            replies.divert(None);
        }
    }

    /// Notes that a key of the arriving reply is missing.
    pub fn miss(&mut self, reading: &Reading, arrivals: &mut Arrivals, cx: &mut Context) {
        let (rule, key, now) = (reading.rule.clone(), KeyBytes::from_slice(reading.key), cx.now.instant);
        let has_room = self.misses.len() < MOST_MISSES;
        let mut earlier = self.held.range_mut(..=self.arriving.unwrap_or(Place::FIRST)).rev();
        let held = earlier.next().filter(|_| self.arriving.is_some());
        let Some((&place, held)) = held.inspect(|_| self.unreviewed = true).and_then(|(place, held)| {
            held.source.sealed |= !has_room || held.replays >= MOST_REPLAYS;
            has_room.then_some((place, held))
        }) else {
            // The nil is on its way already. It is still counted, so that its fill can be doubted.
            reading.count(Outcome::Miss);
            let reader = arrivals.reader(arrivals.reader_id(u64::MAX, 0), now, Patience::None, now);
            return cx.ask(Job::Read(rule, key, reader));
        };
        if held.subject == 0 {
            held.subject = cx.common.freshness.hash(0, &held.request);
            // No thread sends the same read twice in a row, so these are two threads' whose requests came together.
            if earlier.next().is_some_and(|(_, before)| before.subject == held.subject) {
                arrivals.note_shared(now);
            }
        }
        let (id, certain) = ((place, reading.element), reading.read.gives_strings());
        let miss = Miss { rule, key, since: now, stage: MissStage::Unasked, certain };
        let miss = self.misses.entry(id).or_insert(miss);
        if miss.stage == MissStage::Unasked || (miss.stage == MissStage::Replayed && miss.certain) {
            miss.stage = MissStage::Unasked;
            self.unanswered.insert(id);
            self.unasked.insert(id);
        }
    }

    pub fn answer(&mut self, ReaderId { place, element, .. }: ReaderId, answer: &Answer) {
        let id = (Place::from(place), element);
        let (Some(miss), Some(held)) = (self.misses.get_mut(&id), self.held.get_mut(&id.0)) else { return };
        let (MissStage::Asked(patience) | MissStage::Waiting(patience)) = miss.stage else { return };
        self.unreviewed = true;
        miss.stage = match answer {
            Answer::Waiting => {
                (miss.stage, miss.certain) = (MissStage::Waiting(patience), true);
                self.waiting.insert(id);
                return;
            }
            Answer::Written => MissStage::Written,
            _ => MissStage::Nil,
        };
        held.woken |= miss.stage == MissStage::Written;
        if *answer == Answer::Build {
            self.builders.entry(held.source.turn.pipeline).or_insert((id.0, held.subject));
        }
        self.unanswered.remove(&id);
        self.waiting.remove(&id);
    }

    /// Keeps the reads from this request on from being replayed, and so from waiting.
    pub fn seal(&mut self, first: u64) {
        let unsealed = |held: &&mut Held| held.source.turn.request >= first && !held.source.sealed;
        self.held.values_mut().rev().take_while(unsealed).for_each(|held| held.source.sealed = true);
        self.unreviewed = true;
    }

    #[inline]
    pub fn note_request(&mut self) {
        self.unreviewed = true;
    }

    pub fn note_left(&mut self) {
        (self.left, self.unreviewed) = (true, true);
    }

    /// Asks the cache what there is to ask, and lets go of the replies that need no replay.
    #[inline]
    pub fn advance(&mut self, arrivals: &Arrivals, replies: &mut Replies, cx: &mut Context) {
        while let Some((&place, first)) = self.held.iter_mut().next() {
            // What cannot be held any longer is passed on as it is.
            if !replies.has_room(cx.common.memory.allowance()) && !self.replays.contains(&place) {
                self.unreviewed |= !std::mem::replace(&mut first.source.sealed, true);
                if !first.whole {
                    replies.open(place);
                }
            }
            let is_final = first.whole && (!first.woken || first.source.sealed);
            if std::mem::take(&mut self.unreviewed) {
                self.review(arrivals, cx);
            }
            if !is_final || self.unanswered.first().is_some_and(|id| id.0 == place) {
                return;
            }
            self.let_go(place, replies);
        }
    }

    fn review(&mut self, arrivals: &Arrivals, cx: &mut Context) {
        // A build that is handed out behind a waiting read could not begin, so such a key is asked about later.
        let first =
            self.waiting.first().map(|id| (self.held[&id.0].source.turn.pipeline, &self.misses[id].key));
        let may_ask = |id: &&MissId| {
            first.is_none_or(|(pipeline, key)| {
                self.held[&id.0].source.turn.pipeline <= pipeline || self.misses[id].key == *key
            })
        };
        let asked = if self.left { &self.unanswered } else { &self.waiting };
        let ids: Vec<MissId> = asked.iter().chain(self.unasked.iter().filter(may_ask)).copied().collect();
        for id in ids {
            let (patience, now) = (self.patience(id.0, arrivals, cx.now.instant), cx.now.instant);
            let Some(miss) = self.misses.get_mut(&id) else { continue };
            let reader = arrivals.reader_id(id.0.into(), id.1);
            let urge = || Job::Urge(miss.rule.clone(), miss.key.clone(), reader, patience);
            miss.stage = match miss.stage {
                MissStage::Asked(_) | MissStage::Waiting(_) | MissStage::Unasked if self.left => {
                    cx.ask(urge());
                    MissStage::Nil
                }
                MissStage::Unasked => {
                    let reader = arrivals.reader(reader, miss.since, patience, now);
                    cx.ask(Job::Read(miss.rule.clone(), miss.key.clone(), reader));
                    self.unasked.remove(&id);
                    MissStage::Asked(patience)
                }
                MissStage::Waiting(before) if before != patience => {
                    cx.ask(urge());
                    MissStage::Waiting(patience)
                }
                stage => stage,
            };
        }
        if self.left {
            (self.unanswered, self.unasked, self.waiting) = Default::default();
        }
    }

    fn patience(&self, place: Place, arrivals: &Arrivals, now: Instant) -> Patience {
        let Held { source, subject, .. } = &self.held[&place];
        // A reader that is to build one key waits for no other, or two such readers could wait for each other. The same
        // request again is another thread's.
        let builder = self.builders.get(&source.turn.pipeline);
        match builder.filter(|builder| builder.0 == place || builder.1 != *subject) {
            _ if self.left => Patience::Gone,
            _ if source.sealed => Patience::None,
            Some(builder) if builder.0 == place || !arrivals.is_shared(now) => Patience::None,
            Some(_) => Patience::Crowded,
            None => arrivals.patience(source.turn, now),
        }
    }

    fn let_go(&mut self, place: Place, replies: &mut Replies) {
        let Some(held) = self.held.remove(&place) else { return };
        self.request_bytes -= held.request.len();
        while let Some(entry) = self.misses.first_entry().filter(|entry| entry.key().0 == place) {
            let Miss { rule, key, stage, certain, .. } = entry.remove();
            let outcome = match (stage, certain) {
                (MissStage::Written | MissStage::Replayed, false) => Outcome::Hit,
                (MissStage::Replayed, true) => Outcome::Coalesced,
                _ => Outcome::Miss,
            };
            if (stage, certain) == (MissStage::Written, true) {
                rule.metrics.duplicate_build(DuplicateCause::Pipeline);
            }
            rule.metrics.read(outcome, &key);
        }
        let next = self.held.values().next().map_or(u64::MAX, |next| next.source.turn.pipeline);
        while self.builders.first_key_value().is_some_and(|(pipeline, _)| *pipeline < next) {
            self.builders.pop_first();
        }
        replies.fill(place, b"");
    }

    /// The first pipeline that has a miss without a last answer.
    fn first_unanswered(&self) -> u64 {
        self.unanswered.first().map_or(u64::MAX, |id| self.held[&id.0].source.turn.pipeline)
    }

    /// Whether a replay is due. It goes once all replies have come, so that its own is the next, and can be passed on as
    /// it arrives. No other request may be sent until then.
    #[inline]
    pub fn wants_replay(&self) -> bool {
        let is_due = |first: &Held| {
            first.woken && !first.source.sealed && first.source.turn.pipeline < self.first_unanswered()
        };
        !self.replays.is_empty() || self.held.values().next().is_some_and(is_due)
    }

    /// The next request to send again. [`Self::replayed`] must follow that. `idle` says that Redis owes no reply.
    pub fn next_replay(&mut self, idle: bool) -> Option<(&[u8], &mut Source)> {
        if idle && self.replays.is_empty() {
            let (end, mut replayed) = (self.first_unanswered(), None);
            for (&place, held) in self.held.iter().take_while(|(_, held)| held.source.turn.pipeline < end) {
                let pipeline = Some(held.source.turn.pipeline);
                if replayed == pipeline || (held.woken && !held.source.sealed) {
                    replayed = pipeline;
                    self.replays.push_back(place);
                }
            }
        }
        let place = *self.replays.front()?;
        let held = self.held.get_mut(&place)?;
        (held.source.replay, held.woken) = (Some(place), true);
        Some((&held.request, &mut held.source))
    }

    pub fn replayed(&mut self, replies: &mut Replies) {
        let Some((place, held)) = self.replays.pop_front().and_then(|it| Some((it, self.held.get_mut(&it)?)))
        else {
            return;
        };
        (held.whole, held.woken, held.replays) = (false, false, held.replays.saturating_add(1));
        replies.clear(place);
        for (_, miss) in self.misses.range_mut((place, 0)..=(place, u32::MAX)) {
            if miss.stage == MissStage::Written {
                miss.stage = MissStage::Replayed;
            }
        }
    }

    /// Sends nothing again from now on. With `lost`, the replies that have not ended never will.
    pub fn stop_replays(&mut self, lost: bool, replies: &mut Replies) {
        self.replays.clear();
        self.held.values_mut().for_each(|held| held.source.sealed = true);
        self.unreviewed = true;
        if let Some((&place, _)) = self.held.iter().find(|(_, held)| lost && !held.whole) {
            self.end(replies);
            replies.truncate(place);
            self.held.values_mut().for_each(|held| held.whole = true);
        }
    }
}

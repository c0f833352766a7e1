//! Pairs what comes back on a connection with the requests sent on it. Does no I/O.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;

use super::Buffer;
use super::pubsub::{self, Confirmation, Subscriptions};
use crate::command::Family;
use crate::resp::{Scanner, frame};

/// How many unsent requests are remembered for merging. A batch seldom holds more distinct hot keys than this.
const MERGEABLE: usize = 256;

/// How a request's reply is handed over.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// Piece by piece, as it arrives.
    Stream,
    /// Only once all of it has arrived.
    Whole,
    /// The request is answered by several confirmations of subscriptions, or by one error. They count as one reply.
    Confirmations(Family),
}

/// Consecutive frames that go to one receiver.
#[derive(Debug)]
struct Owed<T> {
    tag: T,
    frames: u32,
    mode: Mode,
}

#[derive(Debug)]
pub enum Arrival<'a, T> {
    /// One or more complete replies.
    Whole { tag: T, bytes: Cow<'a, [u8]>, count: u32 },
    /// Some bytes of one streamed reply.
    Piece { tag: T, bytes: &'a [u8], first: bool, last: bool },
    /// A frame that answers no request.
    Push(Cow<'a, [u8]>),
}

pub struct Link<T> {
    out: Buffer,
    subscriptions: Subscriptions,
    resp3: bool,
    monitoring: bool,
    /// Replies no longer pair with requests, so all that comes is a push.
    raw: bool,
    owed: VecDeque<Owed<T>>,
    /// Frames are numbered from 1. These are the last that was asked for, the last whose request may have left, and
    /// the last that has come.
    asked: u64,
    sealed: u64,
    answered: u64,
    /// By a hash of an unsent request, the number of its reply and its place in `out`.
    mergeable: Vec<(u64, usize)>,
    /// Those who get a copy of the reply with this number. The first list is for unsent requests; the second is sorted.
    new_followers: Vec<(u64, T)>,
    followers: VecDeque<(u64, T)>,
    scanner: Scanner,
    /// The start of a reply that is handed over whole.
    gathered: Vec<u8>,
    /// The start of a frame that is kept apart until it is whole and can be told from a reply.
    aside: Vec<u8>,
}

impl<T> Default for Link<T> {
    fn default() -> Self {
        Self {
            out: Buffer::default(),
            subscriptions: Subscriptions::default(),
            resp3: false,
            monitoring: false,
            raw: false,
            owed: VecDeque::new(),
            asked: 0,
            sealed: 0,
            answered: 0,
            mergeable: Vec::new(),
            new_followers: Vec::new(),
            followers: VecDeque::new(),
            scanner: Scanner::default(),
            gathered: Vec::new(),
            aside: Vec::new(),
        }
    }
}

impl<T: Copy + PartialEq> Link<T> {
    pub fn is_idle(&self) -> bool {
        self.owed.is_empty()
    }

    pub fn subscriptions(&self) -> Subscriptions {
        self.subscriptions
    }

    /// How many bytes of an unfinished reply or push it holds.
    #[inline]
    pub fn gathered(&self) -> usize {
        self.gathered.len() + self.aside.len()
    }

    /// Follows a change in how Redis talks on this connection.
    pub fn set_protocol(&mut self, resp3: bool, monitoring: bool) {
        (self.resp3, self.monitoring) = (resp3, monitoring);
    }

    /// RESET ends all subscriptions without confirming that.
    pub fn forget_subscriptions(&mut self) {
        self.subscriptions = Subscriptions::default();
    }

    /// Queues requests that Redis answers with so many frames, and returns the number of the last.
    #[inline]
    pub fn send(&mut self, tag: T, requests: &[u8], frames: u32, mode: Mode) -> u64 {
        self.out.push(requests);
        match self.owed.back_mut() {
            Some(last) if last.tag == tag && last.mode == mode && !matches!(mode, Mode::Confirmations(_)) => {
                last.frames += frames;
            }
            _ => self.owed.push_back(Owed { tag, frames, mode }),
        }
        self.asked += u64::from(frames);
        self.asked
    }

    /// Queues bytes to which no reply is expected.
    pub fn send_unanswered(&mut self, bytes: &[u8]) {
        self.out.push(bytes);
    }

    /// Stops pairing replies with requests.
    pub fn go_raw(&mut self) {
        self.raw = true;
    }

    /// Lets `tag` have the reply to an identical unsent request, if the number of that is at least `earliest`, and
    /// returns the number. Otherwise the request must be sent next, and later ones may be merged with it.
    #[inline]
    pub fn merge(&mut self, tag: T, request: &[u8], hash: u64, earliest: u64) -> Option<u64> {
        if self.mergeable.is_empty() {
            self.mergeable.resize(MERGEABLE, (0, 0));
        }
        let entry = &mut self.mergeable[hash as usize % MERGEABLE];
        let (number, offset) = *entry;
        if number > self.sealed && number >= earliest && self.out.bytes()[offset..].starts_with(request) {
            self.new_followers.push((number, tag));
            return Some(number);
        }
        *entry = (self.asked + 1, self.out.len());
        None
    }

    #[inline]
    pub fn unsent_len(&self) -> usize {
        self.out.len()
    }

    /// The bytes to write to the socket. No later request is merged with these, since Redis may answer them first.
    #[inline]
    pub fn unsent(&mut self) -> &[u8] {
        self.sealed = self.asked;
        if !self.new_followers.is_empty() {
            self.new_followers.sort_by_key(|follower| follower.0);
            self.followers.extend(self.new_followers.drain(..));
        }
        self.out.bytes()
    }

    /// Drops so many bytes from the start of what `unsent` gave.
    #[inline]
    pub fn sent(&mut self, count: usize) {
        self.out.consume(count);
    }

    /// All who still wait for a reply, some of them more than once.
    pub fn into_waiting(self) -> impl Iterator<Item = T> {
        let followers = self.followers.into_iter().chain(self.new_followers).map(|follower| follower.1);
        self.owed.into_iter().map(|owed| owed.tag).chain(followers)
    }

    /// Frees the room that an idle link does not need.
    pub fn release(&mut self) {
        self.out.release();
        self.owed.shrink_to_fit();
    }

    /// The next of those who get a copy of the last arrival. Call it until it gives `None`.
    #[inline]
    pub fn next_follower(&mut self) -> Option<T> {
        self.followers.pop_front_if(|follower| follower.0 == self.answered).map(|follower| follower.1)
    }

    /// Takes the next arrival off the front of `input`. It is `None` once `input` is used up.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        while let Some(&first) = input.first() {
            let arrival = if self.raw {
                let earlier = mem::take(&mut self.aside);
                Some(Arrival::Push(if earlier.is_empty() { mem::take(input).into() } else { earlier.into() }))
            } else if !self.aside.is_empty() || (self.scanner.is_between_frames() && self.may_be_push(first))
            {
                self.next_aside(input)
            } else {
                self.next_reply(input)
            };
            if arrival.is_some() {
                return arrival;
            }
        }
        None
    }

    #[inline]
    fn may_be_push(&self, first: u8) -> bool {
        first == b'>'
            || self.monitoring
            || (self.subscriptions.any() && !self.resp3)
            || self.owed.front().is_none_or(|owed| matches!(owed.mode, Mode::Confirmations(_)))
    }

    #[inline]
    fn next_reply<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        let &Owed { tag, frames, mode } = self.owed.front()?;
        let first = self.scanner.is_between_frames();
        // A reply that has followers is handed over alone.
        let unfollowed = self.followers.front().map_or(u64::MAX, |follower| follower.0 - self.answered - 1);
        let most = if first { u64::from(frames).min(unfollowed).max(1) as u32 } else { 1 };
        let scanned = self.scanner.scan(input, most);
        let bytes;
        self.count_answered(scanned.frames);
        if first && scanned.frames > 0 {
            // The start of a further reply is scanned again by the next call.
            self.scanner = Scanner::default();
            (bytes, *input) = input.split_at(scanned.whole);
            return Some(Arrival::Whole { tag, bytes: bytes.into(), count: scanned.frames });
        }
        (bytes, *input) = input.split_at(scanned.bytes);
        let last = scanned.frames > 0;
        if mode == Mode::Stream {
            return Some(Arrival::Piece { tag, bytes, first, last });
        }
        Some(Arrival::Whole { tag, bytes: gather(&mut self.gathered, bytes.into(), last)?, count: 1 })
    }

    fn next_aside<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        let scanned = self.scanner.scan(input, 1);
        let bytes;
        (bytes, *input) = input.split_at(scanned.bytes);
        let bytes = gather(&mut self.aside, bytes.into(), scanned.frames == 1)?;

        let awaited = self.owed.front().map(|owed| owed.mode);
        let confirming = matches!(awaited, Some(Mode::Confirmations(_)));
        let notice = bytes[0] == b'>' || (!self.resp3 && (confirming || self.subscriptions.any()));
        let is_reply = match notice.then(|| Confirmation::parse(&bytes)).flatten() {
            Some(confirmation) => {
                self.subscriptions.note(confirmation);
                awaited == Some(Mode::Confirmations(confirmation.family))
            }
            None if notice && (bytes[0] == b'>' || pubsub::is_message(&bytes)) => false,
            None => awaited.is_some() && !(self.monitoring && pubsub::is_monitor_line(&bytes)),
        };
        if !is_reply {
            return Some(Arrival::Push(bytes));
        }
        let &Owed { tag, frames, .. } = self.owed.front()?;
        let refused = confirming && frame::is_error(&bytes);
        self.count_answered(if refused { frames } else { 1 });
        let last = !confirming || refused || frames == 1;
        Some(Arrival::Whole { tag, bytes: gather(&mut self.gathered, bytes, last)?, count: 1 })
    }

    #[inline]
    fn count_answered(&mut self, frames: u32) {
        self.answered += u64::from(frames);
        self.owed.pop_front_if(|owed| {
            owed.frames -= frames;
            owed.frames == 0
        });
    }
}

/// All the pieces once the last has come, without a copy if there was only one.
#[inline]
fn gather<'a>(earlier: &mut Vec<u8>, piece: Cow<'a, [u8]>, last: bool) -> Option<Cow<'a, [u8]>> {
    if last && earlier.is_empty() {
        return Some(piece);
    }
    earlier.extend_from_slice(&piece);
    last.then(|| mem::take(earlier).into())
}

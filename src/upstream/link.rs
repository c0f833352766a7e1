//! Pairs what comes back on a connection with the requests sent on it. Does no I/O.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;

use super::Buffer;
use super::pubsub::{self, Confirmation, Subscriptions};
use crate::command::Family;
use crate::resp::{Scanner, frame};

/// Places for requests that later ones may ride on. A batch seldom holds more distinct hot keys than this.
const SEATS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// Replies are passed on piece by piece, as they arrive.
    Stream,
    /// Replies are handed over together, once all have arrived.
    Whole,
    /// As `Whole`, but the replies are confirmations of subscriptions, or one error.
    Confirmations(Family),
}

#[derive(Debug)]
pub struct Ticket<T> {
    pub tag: T,
    /// Replies still to come.
    pub frames: u32,
    pub mode: Mode,
    /// Others who sent the same request, and get the same reply.
    pub riders: Vec<T>,
}

#[derive(Debug)]
pub enum Arrival<'a, T> {
    /// Bytes of streamed replies, of which `frames` ended. `torn` if they stop within one.
    Part {
        tag: T,
        bytes: Cow<'a, [u8]>,
        frames: u32,
        torn: bool,
    },
    Whole {
        tag: T,
        riders: Vec<T>,
        bytes: Cow<'a, [u8]>,
    },
    /// A frame that answers no request, and the last request of which any reply came before it.
    Push {
        bytes: Cow<'a, [u8]>,
        after: Option<T>,
    },
}

pub struct Link<T> {
    pub out: Buffer,
    pub subscriptions: Subscriptions,
    pub resp3: bool,
    pub monitoring: bool,
    /// Replies no longer pair with requests, so all that comes is a push.
    pub raw: bool,
    tickets: VecDeque<Ticket<T>>,
    /// Tickets are numbered from 1: how many were issued, and the last that no request may ride on.
    issued: u64,
    sealed: u64,
    /// By a hash of the request: its ticket's number and its place in `out`.
    seats: Vec<(u64, usize)>,
    scanner: Scanner,
    gathered: Vec<u8>,
    /// The start of a frame that is kept apart until it is whole and can be told from a reply.
    aside: Vec<u8>,
    answered: Option<T>,
}

impl<T> Default for Link<T> {
    fn default() -> Self {
        Self {
            out: Buffer::default(),
            subscriptions: Subscriptions::default(),
            resp3: false,
            monitoring: false,
            raw: false,
            tickets: VecDeque::new(),
            issued: 0,
            sealed: 0,
            seats: Vec::new(),
            scanner: Scanner::default(),
            gathered: Vec::new(),
            aside: Vec::new(),
            answered: None,
        }
    }
}

impl<T: Copy + PartialEq> Link<T> {
    pub fn is_idle(&self) -> bool {
        self.tickets.is_empty()
    }

    /// Expects `frames` replies to what was just put in `out`. Returns the number of their ticket.
    #[inline]
    pub fn expect(&mut self, tag: T, frames: u32, mode: Mode) -> u64 {
        match self.tickets.back_mut() {
            Some(last) if mode == Mode::Stream && last.tag == tag => last.frames += frames,
            _ => {
                self.tickets.push_back(Ticket { tag, frames, mode, riders: Vec::new() });
                self.issued += 1;
            }
        }
        self.issued
    }

    /// Lets `tag` share the reply of an identical request that has not been sent, if its ticket is not before
    /// `earliest`. Otherwise notes that the request which is queued next may be ridden on.
    pub fn ride(&mut self, hash: u64, request: &[u8], frames: u32, earliest: u64, tag: T) -> Option<u64> {
        self.seats.resize(SEATS, (0, 0));
        let seat = &mut self.seats[hash as usize % SEATS];
        let (number, offset) = *seat;
        if number > self.sealed && number >= earliest && self.out.bytes()[offset..].starts_with(request) {
            let index = self.tickets.len() - 1 - (self.issued - number) as usize;
            if self.tickets[index].frames == frames {
                self.tickets[index].riders.push(tag);
                return Some(number);
            }
        }
        *seat = (self.issued + 1, self.out.len());
        None
    }

    /// Ends riding on the requests queued so far: they are about to be sent, or a write follows them.
    #[inline]
    pub fn seal(&mut self) {
        self.sealed = self.issued;
    }

    /// The requests that were never answered.
    pub fn abandon(self) -> VecDeque<Ticket<T>> {
        self.tickets
    }

    /// Frees the room that an idle link does not need.
    pub fn release(&mut self) {
        self.out.release();
        self.tickets.shrink_to_fit();
    }

    /// Takes the next arrival off the front of `input`. `None` once `input` is used up.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        while let Some(&first) = input.first() {
            let arrival = if self.raw {
                let bytes = if self.aside.is_empty() {
                    mem::take(input).into()
                } else {
                    mem::take(&mut self.aside).into()
                };
                Some(Arrival::Push { bytes, after: None })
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
            || self.subscriptions.any()
            || self.tickets.front().is_none_or(|ticket| matches!(ticket.mode, Mode::Confirmations(_)))
    }

    #[inline]
    fn next_reply<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        let most = self.tickets.front().map_or(1, |ticket| ticket.frames);
        let scanned = self.scanner.scan(input, most);
        let bytes;
        (bytes, *input) = input.split_at(scanned.bytes);
        self.answer(bytes.into(), scanned.frames)
    }

    fn next_aside<'a>(&mut self, input: &mut &'a [u8]) -> Option<Arrival<'a, T>> {
        let scanned = self.scanner.scan(input, 1);
        let bytes;
        (bytes, *input) = input.split_at(scanned.bytes);
        let bytes = gather(&mut self.aside, bytes.into(), scanned.frames == 1)?;

        let awaited = self.tickets.front().map(|ticket| ticket.mode);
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
            return Some(Arrival::Push { bytes, after: self.answered });
        }
        let refused = confirming && frame::is_error(&bytes);
        let frames = if refused { self.tickets.front()?.frames } else { 1 };
        self.answer(bytes, frames)
    }

    #[inline]
    fn answer<'a>(&mut self, bytes: Cow<'a, [u8]>, frames: u32) -> Option<Arrival<'a, T>> {
        let ticket = self.tickets.front_mut()?;
        ticket.frames -= frames;
        let (tag, mode, ended) = (ticket.tag, ticket.mode, ticket.frames == 0);
        self.answered = Some(tag);
        let riders = if ended { self.tickets.pop_front()?.riders } else { Vec::new() };
        if mode == Mode::Stream {
            return Some(Arrival::Part { tag, bytes, frames, torn: !self.scanner.is_between_frames() });
        }
        Some(Arrival::Whole { tag, riders, bytes: gather(&mut self.gathered, bytes, ended)? })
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

//! What each reply that a client is owed is for. It divides the replies that come among those purposes.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use super::messages::Part;
use super::state::{Change, QueuedChanges};
use crate::resp::Scanner;

pub enum Purpose {
    /// It is passed on.
    Forward,
    /// It is the PTTL of a matching key that is read next.
    Age,
    /// It answers a read of matching keys, or one that may be replayed with such a read.
    Read,
    /// It answers a command that the proxy sent ahead of a write.
    Before,
    /// It answers a write of matching keys.
    Write,
    /// Later requests may wait for what it says.
    Question(Box<Question>),
    /// Redis was not asked, and this is the reply.
    Local(Bytes),
}

pub enum Question {
    /// Did the connection's state change?
    Change(Change),
    /// Which of a transaction's settings were made? It may write matching keys too.
    Exec(QueuedChanges),
    /// Which subscriptions are there now?
    Subscriptions,
    /// Does Redis take the client for authenticated?
    Probe,
    /// Was the marker written that makes WAIT count earlier writes?
    Marker,
    /// Did the SET work that was sent in place of a SETNX?
    Created,
    /// A transaction is being discarded, and these bytes take the place of the reply.
    Abort(Vec<u8>),
}

impl From<Question> for Purpose {
    fn from(question: Question) -> Self {
        Self::Question(Box::new(question))
    }
}

/// Consecutive replies that are treated alike.
pub struct Run {
    pub purpose: Purpose,
    pub count: u32,
    /// The client does not get them.
    pub muted: bool,
    /// Redis may hold them back without end.
    pub blocks: bool,
}

impl Run {
    #[inline]
    fn is_read(&self) -> bool {
        matches!(self.purpose, Purpose::Age | Purpose::Read | Purpose::Local(_))
    }

    #[inline]
    fn continues(&self, last: &Self) -> bool {
        matches!(self.purpose, Purpose::Forward | Purpose::Age | Purpose::Read)
            && mem::discriminant(&self.purpose) == mem::discriminant(&last.purpose)
            && (self.muted, self.blocks) == (last.muted, last.blocks)
    }
}

/// Replies, or a piece of one, with their purpose.
pub enum Reply<'a> {
    Forward {
        bytes: &'a [u8],
        muted: bool,
    },
    Age(Cow<'a, [u8]>),
    Read(Part<'a>),
    /// `last` says that it is the last of those that went ahead of one write.
    Before {
        bytes: Cow<'a, [u8]>,
        last: bool,
    },
    /// The start of the reply to a write. The rest comes as `Forward`.
    Write {
        bytes: &'a [u8],
        muted: bool,
    },
    Answer {
        question: Box<Question>,
        bytes: Cow<'a, [u8]>,
        muted: bool,
    },
    Local(Bytes),
}

#[derive(Default)]
pub struct Expected {
    runs: VecDeque<Run>,
    /// How many of the runs are not reads of matching keys.
    others: usize,
    /// The size of the local replies that wait for their turn.
    local_len: usize,
    /// The start of a reply that must be looked at whole.
    gathered: Vec<u8>,
    received: u32,
}

impl Expected {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Whether all that is under way are reads of matching keys.
    #[inline]
    pub fn only_reads(&self) -> bool {
        self.others == 0
    }

    /// Whether Redis may hold the next reply back without end.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.runs.front().is_some_and(|next| next.blocks)
    }

    #[inline]
    pub fn local_len(&self) -> usize {
        self.local_len
    }

    #[inline]
    pub fn gathered(&self) -> usize {
        self.gathered.len()
    }

    /// A count that moves whenever some of a reply comes.
    pub fn received(&self) -> u32 {
        self.received
    }

    #[inline(always)]
    pub fn push(&mut self, run: Run) {
        match self.runs.back_mut() {
            Some(last) if run.continues(last) => last.count += run.count,
            _ => {
                self.others += usize::from(!run.is_read());
                self.local_len += local_len(&run);
                self.runs.push_back(run);
            }
        }
    }

    /// Takes what has one purpose off the front of `input`. Call it until it gives `None`.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut Option<Part<'a>>) -> Option<Reply<'a>> {
        let run = self.runs.front_mut()?;
        if let Purpose::Local(reply) = &run.purpose {
            let reply = Reply::Local(reply.clone());
            self.pop();
            return Some(reply);
        }
        let most = if matches!(run.purpose, Purpose::Forward | Purpose::Read) { run.count } else { 1 };
        let part = take(input, most)?;
        let (bytes, muted) = (part.bytes(), run.muted);
        run.count -= part.ended();
        self.received = self.received.wrapping_add(1);
        let last = run.count == 0;
        let reply = match run.purpose {
            Purpose::Read => Reply::Read(part),
            Purpose::Write if part.begins() => Reply::Write { bytes, muted },
            Purpose::Forward | Purpose::Write | Purpose::Local(_) => Reply::Forward { bytes, muted },
            Purpose::Age => Reply::Age(gather(&mut self.gathered, part)?),
            Purpose::Before => Reply::Before { bytes: gather(&mut self.gathered, part)?, last },
            Purpose::Question(_) => {
                let bytes = gather(&mut self.gathered, part)?;
                let Purpose::Question(question) = self.pop()?.purpose else { return None };
                return Some(Reply::Answer { question, bytes, muted });
            }
        };
        if last {
            self.pop();
        }
        Some(reply)
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.runs.shrink_to_fit();
    }

    #[inline]
    fn pop(&mut self) -> Option<Run> {
        let run = self.runs.pop_front()?;
        self.others -= usize::from(!run.is_read());
        self.local_len -= local_len(&run);
        Some(run)
    }
}

#[inline]
fn local_len(run: &Run) -> usize {
    if let Purpose::Local(reply) = &run.purpose { reply.len() } else { 0 }
}

/// Takes at most so many replies off the front of `input`.
#[inline]
fn take<'a>(input: &mut Option<Part<'a>>, most: u32) -> Option<Part<'a>> {
    match input.take()? {
        Part::Whole { bytes, count } if count > most => {
            let (taken, rest) = bytes.split_at(Scanner::default().scan(bytes, most).bytes);
            *input = Some(Part::Whole { bytes: rest, count: count - most });
            Some(Part::Whole { bytes: taken, count: most })
        }
        part => Some(part),
    }
}

/// The whole reply once its last piece has come, without a copy if there was only one.
#[inline]
fn gather<'a>(earlier: &mut Vec<u8>, part: Part<'a>) -> Option<Cow<'a, [u8]>> {
    if part.begins() && part.ended() > 0 {
        return Some(part.bytes().into());
    }
    earlier.extend_from_slice(part.bytes());
    (part.ended() > 0).then(|| mem::take(earlier).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_divided_among_their_purposes_and_local_ones_keep_their_turn() {
        let mut expected = Expected::default();
        for purpose in
            [Purpose::Forward, Purpose::Forward, Purpose::Local("L".into()), Purpose::Age, Purpose::Read]
        {
            expected.push(Run { purpose, count: 1, muted: false, blocks: false });
        }
        let piece = |bytes, first| Part::Piece { bytes, first, last: !first };
        let mut seen = Vec::new();
        for part in [
            Part::Whole { bytes: b":1\r\n:2\r\n", count: 2 },
            piece(b":", true),
            piece(b"3\r\n", false),
            Part::one(b"_\r\n"),
        ] {
            let mut input = Some(part);
            while let Some(reply) = expected.next(&mut input) {
                seen.push(match reply {
                    Reply::Forward { bytes, .. } => format!("forward {}", bytes.escape_ascii()),
                    Reply::Local(bytes) => format!("local {}", bytes.escape_ascii()),
                    Reply::Age(bytes) => format!("age {}", bytes.escape_ascii()),
                    Reply::Read(part) => format!("read {}", part.bytes().escape_ascii()),
                    _ => unreachable!(),
                });
            }
        }
        assert_eq!(seen, [r"forward :1\r\n:2\r\n", "local L", r"age :3\r\n", r"read _\r\n"]);
        assert!(expected.is_empty() && expected.only_reads() && expected.local_len() == 0);
    }
}

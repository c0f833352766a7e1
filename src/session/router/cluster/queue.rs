//! A client's calls in the order of its requests. The reply to the first is passed on as it arrives; the others wait.

use std::collections::VecDeque;
use std::mem;

use super::call::{Call, Role, Target};
use super::merge::{Combine, Merge};
use crate::resp::{Scanner, frame};
use crate::session::arena::ConnectionId;
use crate::session::messages::Part;
use crate::session::router::outcome::Delivery;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Unsent,
    /// It is to be sent again, once it is the first.
    Parked,
    /// So many replies are still to come.
    Sent(u32),
    Answered,
    Lost,
}

/// How far the first call's reply has been looked at.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Look {
    None,
    /// It holds an error, which is for the client.
    ErrorAccepted,
    /// Its start has been dealt with, and the rest only needs passing on.
    Opened,
}

struct Entry {
    call: Call,
    stage: Stage,
    look: Look,
    /// Where it was last sent, and how many replies come there before the one that counts.
    connection: Option<ConnectionId>,
    preamble: u32,
    /// What has come and has not been passed on.
    reply: Vec<u8>,
    /// Pushes that its connection brought after its reply. They may invalidate that, so they must not overtake it.
    pushes: Vec<u8>,
}

impl Entry {
    fn new(call: Call, stage: Stage) -> Self {
        Self {
            call,
            stage,
            look: Look::None,
            connection: None,
            preamble: 0,
            reply: Vec::new(),
            pushes: Vec::new(),
        }
    }

    fn awaits(&self, connection: ConnectionId) -> bool {
        matches!(self.stage, Stage::Sent(_)) && self.connection == Some(connection)
    }

    fn is_last_part(&self) -> bool {
        matches!(self.call.role, Role::Part { last: true, .. })
    }
}

/// What came of looking at the first call.
#[derive(Debug, PartialEq)]
pub enum Step {
    Waiting,
    Moved,
    /// Its replies hold an error. The caller must park, replace or accept it.
    Failed,
}

/// What the queue knows of a call whose connection has ended.
pub struct Unanswered<'a> {
    pub call: &'a Call,
    /// The client wants the reply.
    pub wanted: bool,
    /// A write followed it on that connection, and may have run. If sent again, this call would see that write.
    pub before_write: bool,
}

/// What becomes of a call whose connection has ended.
pub enum Fate {
    Park,
    Answer(&'static [u8]),
    Lose,
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    /// Calls are numbered. These are the first one's number, and that of the first which may be unsent.
    first: u32,
    unsent: u32,
    /// One for each run of calls that are parts. `merging` says that the first has had a reply.
    merges: VecDeque<Merge>,
    merging: bool,
    /// The bytes of all requests, and of all replies and pushes that wait.
    request_bytes: usize,
    held: usize,
    ready: VecDeque<Delivery>,
    /// What was passed on ends within a reply, so these pushes wait for its end.
    torn: bool,
    pushes: Vec<u8>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    pub fn held(&self) -> usize {
        self.held + if let Some(Merge::Arrays(arrays)) = self.merges.front() { arrays.held() } else { 0 }
    }

    pub fn has_merge(&self, wanted: impl Fn(&Combine) -> bool) -> bool {
        self.merges.iter().filter_map(Merge::combine).any(wanted)
    }

    #[inline]
    pub fn push(&mut self, call: Call) {
        self.request_bytes += call.request.len();
        self.entries.push_back(Entry::new(call, Stage::Unsent));
    }

    /// Says how to merge the parts that are pushed next.
    pub fn push_merge(&mut self, merge: Merge) {
        self.merges.push_back(merge);
    }

    /// Adds calls whose replies are merged into one.
    pub fn push_parts(&mut self, calls: Vec<Call>, merge: Merge) {
        let count = calls.len();
        self.merges.extend((count > 0).then_some(merge));
        for (index, call) in calls.into_iter().enumerate() {
            self.push(Call { role: Role::Part { last: index + 1 == count, keys: 1 }, ..call });
        }
    }

    /// Adds a reply that needs no call.
    pub fn push_reply(&mut self, reply: Vec<u8>) {
        self.held += reply.len();
        let entry = Entry::new(Call::new(Target::Route(0), b""), Stage::Answered);
        self.entries.push_back(Entry { reply, look: Look::Opened, ..entry });
    }

    /// The number of the first call that has never been sent, the call, and whether it is the first of all.
    #[inline]
    pub fn next_unsent(&mut self) -> Option<(u32, &Call, bool)> {
        while self.entries.get(self.index(self.unsent))?.stage != Stage::Unsent {
            self.unsent = self.unsent.wrapping_add(1);
        }
        Some((self.unsent, &self.entries[self.index(self.unsent)].call, self.unsent == self.first))
    }

    /// The first call, if it is to be sent again.
    pub fn parked(&self) -> Option<(u32, &Call)> {
        self.entries
            .front()
            .filter(|first| first.stage == Stage::Parked)
            .map(|first| (self.first, &first.call))
    }

    #[inline]
    pub fn note_sent(&mut self, number: u32, connection: ConnectionId, preamble: u32) {
        let index = self.index(number);
        let entry = &mut self.entries[index];
        (entry.stage, entry.connection, entry.preamble) =
            (Stage::Sent(preamble + 1), Some(connection), preamble);
    }

    /// The connection on which a call awaits its reply.
    #[inline]
    pub fn connection_of(&self, number: u32) -> Option<ConnectionId> {
        self.entries.get(self.index(number)).and_then(|entry| entry.connection)
    }

    /// Takes replies to a call. They are given back if they are due, and need no closer look.
    #[inline]
    pub fn receive<'a>(&mut self, number: u32, part: Part<'a>) -> Option<Part<'a>> {
        let index = self.index(number);
        let entry = self.entries.get_mut(index)?;
        let Stage::Sent(left) = entry.stage else { return None };
        entry.stage = if left == part.ended() { Stage::Answered } else { Stage::Sent(left - part.ended()) };
        let unremarkable = match entry.look {
            Look::Opened => !matches!(entry.call.role, Role::Part { .. }),
            _ => entry.call.role == Role::Plain && entry.preamble == 0 && !frame::is_error(part.bytes()),
        };
        if index > 0 || !unremarkable || !entry.reply.is_empty() || !self.ready.is_empty() {
            // A whole reply that only awaits its turn needs no second look.
            if unremarkable && entry.reply.is_empty() && entry.stage == Stage::Answered {
                entry.look = Look::Opened;
            }
            entry.reply.extend_from_slice(part.bytes());
            self.held += part.bytes().len();
            return None;
        }
        (entry.look, self.torn) = (Look::Opened, part.ended() == 0);
        if !self.torn {
            self.pop();
        }
        Some(part)
    }

    pub fn receive_push(&mut self, connection: ConnectionId, push: &[u8]) {
        self.held += push.len();
        let answered = |entry: &&mut Entry| entry.connection == Some(connection) && !entry.reply.is_empty();
        let before = self.entries.iter_mut().rfind(answered);
        before.map_or(&mut self.pushes, |entry| &mut entry.pushes).extend_from_slice(push);
        self.release_pushes();
    }

    /// Whether the first reply cannot be passed on without more from this connection.
    pub fn needs(&self, connection: ConnectionId) -> bool {
        let lacks_length = matches!(self.merges.front(), Some(Merge::Arrays(arrays)) if !arrays.has_length());
        let lacks_header = |entry: &Entry| entry.awaits(connection) && !entry.reply.contains(&b'\n');
        self.entries.front().is_none_or(|first| first.awaits(connection))
            || (lacks_length && self.entries.iter().any(lacks_header))
    }

    /// Settles the calls that await a connection which has ended.
    pub fn lose(&mut self, connection: ConnectionId, mut fate: impl FnMut(Unanswered) -> Fate) {
        let last_write = self.entries.iter().rposition(|it| it.awaits(connection) && it.call.nature.writes);
        let mut merges = self.merges.iter();
        let mut merge = merges.next();
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let hidden = matches!(merge.and_then(Merge::combine), Some(Combine::Hidden | Combine::Setting));
            let wanted = !(hidden && matches!(entry.call.role, Role::Part { .. }));
            if entry.is_last_part() {
                merge = merges.next();
            }
            if entry.awaits(connection) {
                self.held -= mem::take(&mut entry.reply).len();
                let before_write = last_write.is_some_and(|last| index < last);
                let unanswered = Unanswered { call: &entry.call, wanted, before_write };
                entry.stage = match if entry.look == Look::Opened { Fate::Lose } else { fate(unanswered) } {
                    Fate::Park => Stage::Parked,
                    Fate::Lose => Stage::Lost,
                    Fate::Answer(reply) => {
                        (entry.reply, entry.preamble, entry.look) = (reply.to_vec(), 0, Look::ErrorAccepted);
                        self.held += reply.len();
                        Stage::Answered
                    }
                };
            }
        }
    }

    /// After `Step::Failed`, the first call, its number, its connection and its replies.
    pub fn failed(&self) -> Option<(&Call, u32, ConnectionId, &[u8])> {
        let first = self.entries.front()?;
        Some((&first.call, self.first, first.connection?, &first.reply))
    }

    /// Lets the first call's error go to the client, or `instead` in its place.
    pub fn accept(&mut self, instead: Option<Vec<u8>>) {
        let Some(first) = self.entries.front_mut() else { return };
        first.look = Look::ErrorAccepted;
        if let Some(instead) = instead {
            self.held = self.held + instead.len() - first.reply.len();
            (first.reply, first.preamble) = (instead, 0);
        }
    }

    /// Has the first call sent again, to this slot.
    pub fn park(&mut self, slot: u16) {
        let Some(first) = self.entries.front_mut() else { return };
        self.held -= mem::take(&mut first.reply).len();
        (first.stage, first.call.target) = (Stage::Parked, Target::Slot(slot));
    }

    /// Has two calls sent in place of the first.
    pub fn replace(&mut self, [former, latter]: [Call; 2]) {
        let Some(first) = self.entries.front_mut() else { return };
        self.held -= mem::take(&mut first.reply).len();
        self.request_bytes =
            self.request_bytes + former.request.len() + latter.request.len() - first.call.request.len();
        (first.stage, first.call) = (Stage::Parked, latter);
        self.entries.push_front(Entry::new(former, Stage::Parked));
        self.first = self.first.wrapping_sub(1);
    }

    #[inline]
    pub fn next_ready(&mut self) -> Option<Delivery> {
        self.ready.pop_front()
    }

    /// Passes on what has come for the first call. A joined array is held back until it is longer than `most`.
    /// `shards` gives the client's count of sharded subscriptions.
    #[inline]
    pub fn step(&mut self, most: usize, shards: impl FnOnce() -> u32) -> Step {
        let Some(first) = self.entries.front_mut() else { return Step::Waiting };
        if first.stage == Stage::Lost {
            self.ready.push_back(Delivery::Lost);
            self.pop();
            return Step::Moved;
        }
        if first.reply.is_empty() && first.stage != Stage::Answered {
            return Step::Waiting;
        }
        if first.look != Look::Opened
            && let Some(step) = self.open()
        {
            return step;
        }
        let first = &mut self.entries[0];
        let (bytes, answered) = (mem::take(&mut first.reply), first.stage == Stage::Answered);
        let ended = answered && first.is_last_part();
        self.held -= bytes.len();
        match (first.call.role, self.merges.front_mut()) {
            (Role::Part { .. }, Some(Merge::Short(short))) => short.add(bytes),
            (Role::Part { .. }, Some(Merge::Arrays(arrays))) => {
                arrays.add(&bytes);
                arrays.take(ended, most).into_iter().for_each(|bytes| self.deliver(bytes, ended));
            }
            _ => self.deliver(bytes, answered),
        }
        if ended {
            self.merging = false;
            if let Some(Merge::Short(short)) = self.merges.pop_front() {
                self.ready.extend(short.finish(shards()));
            }
        }
        if answered {
            self.pop();
        }
        Step::Moved
    }

    /// Deals with the start of the first call's reply, and leaves in it only what is to be passed on or merged.
    /// If that cannot be done yet, says why.
    fn open(&mut self) -> Option<Step> {
        if self.lacks_length() {
            return Some(Step::Waiting);
        }
        let first = &mut self.entries[0];
        let answered = first.stage == Stage::Answered;
        let skipped = Scanner::default().scan(&first.reply, first.preamble);
        let (preamble, reply) = first.reply.split_at(skipped.bytes);
        let failed = frame::is_error(reply) || frame::split(preamble).any(frame::is_error);
        if reply.is_empty() || (failed && !answered) {
            return Some(Step::Waiting);
        }
        if failed && first.look == Look::None {
            return Some(Step::Failed);
        }
        let rest = match (first.call.role, self.merges.front_mut()) {
            (Role::Part { keys, .. }, Some(Merge::Arrays(arrays))) if frame::is_error(reply) => {
                arrays.fail(reply, keys);
                Some(Vec::new())
            }
            (Role::Part { .. }, Some(Merge::Arrays(_))) => {
                frame::array_header(reply).map(|header| header.1.to_vec())
            }
            (Role::Scan(position), _) => position.rewrite(reply),
            (Role::Part { .. }, _) => None,
            _ => Some(reply.to_vec()),
        };
        let Some(rest) = rest.or_else(|| answered.then(|| reply.to_vec())) else {
            return Some(Step::Waiting);
        };
        self.held = self.held + rest.len() - first.reply.len();
        (first.reply, first.look) = (rest, Look::Opened);
        self.merging |= matches!(first.call.role, Role::Part { .. });
        None
    }

    /// Whether the first call belongs to a joined array whose length is still unknown. That is the sum of the lengths
    /// of all its parts, so each must have begun to arrive.
    fn lacks_length(&mut self) -> bool {
        let (Role::Part { .. }, Some(Merge::Arrays(arrays))) =
            (self.entries[0].call.role, self.merges.front_mut())
        else {
            return false;
        };
        if arrays.has_length() {
            return false;
        }
        let count = self.entries.iter().position(Entry::is_last_part).map_or(0, |last| last + 1);
        let parts = self.entries.range(..count).filter(|part| part.stage != Stage::Lost);
        if parts.clone().any(|part| !part.reply.contains(&b'\n')) {
            return true;
        }
        arrays.set_length(
            parts.clone().filter_map(|part| frame::array_header(&part.reply)).map(|header| header.0).sum(),
        );
        parts.filter(|part| frame::is_error(&part.reply)).for_each(|part| arrays.fail(&part.reply, 0));
        false
    }

    fn deliver(&mut self, bytes: Vec<u8>, last: bool) {
        let first = !mem::replace(&mut self.torn, !last);
        self.ready.push_back(if first && last {
            Delivery::Reply(bytes)
        } else {
            Delivery::Piece { bytes, first, last }
        });
    }

    #[inline]
    fn pop(&mut self) {
        let Some(first) = self.entries.pop_front() else { return };
        self.request_bytes -= first.call.request.len();
        if self.unsent == self.first {
            self.unsent = self.unsent.wrapping_add(1);
        }
        self.first = self.first.wrapping_add(1);
        self.pushes.extend(first.pushes);
        self.release_pushes();
    }

    #[inline]
    fn release_pushes(&mut self) {
        if !self.pushes.is_empty() && !self.torn && !self.merging {
            self.held -= self.pushes.len();
            self.ready.push_back(Delivery::Push(mem::take(&mut self.pushes)));
        }
    }

    #[inline]
    fn index(&self, number: u32) -> usize {
        number.wrapping_sub(self.first) as usize
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.entries.shrink_to_fit();
        self.ready.shrink_to_fit();
    }
}

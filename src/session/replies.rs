//! Puts a client's replies in the order of its requests, wherever they come from. Does no I/O.

use std::collections::VecDeque;
use std::mem;

use smallvec::SmallVec;

use super::arena::Id;
use super::cluster::Scatter;
use super::effects::Effect;
use super::loads::Loading;
use super::reads::Read;
use super::writes::Aftermath;
use crate::upstream::Buffer;

/// With more than this waiting for a client, its further replies are left in Redis.
pub const HIGH_WATER: usize = 256 * 1024;

/// What is to be done with a reply.
pub enum Task {
    /// It is passed on.
    Forward,
    /// It holds values of matching keys, and is followed by the PTTLs that were asked for.
    Read {
        reads: SmallVec<[Read; 1]>,
        array: bool,
    },
    Load(Box<Loading>),
    Write(Box<Aftermath>),
    Effect(Box<Effect>),
    /// It confirms subscriptions.
    Confirm,
    /// It shows whether Redis takes the client for authenticated.
    Probe,
    /// Unless it is an error, this is sent in its place.
    Replace(Vec<u8>),
    /// There is none: the client is closed here.
    Hangup,
}

/// The place of one reply, or of a run of replies from one connection.
pub struct Slot {
    pub task: Task,
    /// Replies or loads still to come.
    pub waiting: u32,
    /// The connection that owes it, if just one does.
    pub conn: Option<Id>,
    pub scatter: Option<Box<Scatter>>,
    /// The client has turned replies off.
    pub muted: bool,
    pub may_block: bool,
    /// What has come ends within a reply.
    pub torn: bool,
    bytes: Vec<u8>,
    /// Pushes that follow it.
    pushes: Vec<u8>,
    /// Its share of `Replies::held`.
    held: usize,
}

impl Slot {
    #[inline]
    pub fn new(task: Task) -> Self {
        let (bytes, pushes) = (Vec::new(), Vec::new());
        Self {
            task,
            waiting: 1,
            conn: None,
            scatter: None,
            muted: false,
            may_block: false,
            torn: false,
            bytes,
            pushes,
            held: 0,
        }
    }

    fn is_run(&self) -> bool {
        matches!(self.task, Task::Forward) && self.scatter.is_none() && !self.muted && !self.may_block
    }
}

pub struct Replies {
    pub out: Buffer,
    /// A `Hangup` was reached: nothing follows what is in `out`.
    pub ended: bool,
    slots: VecDeque<Slot>,
    /// The number of the first slot.
    first: u64,
    /// Bytes that wait for an earlier reply.
    held: usize,
}

impl Default for Replies {
    fn default() -> Self {
        Self { out: Buffer::default(), ended: false, slots: VecDeque::new(), first: 1, held: 0 }
    }
}

impl Replies {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn first_seq(&self) -> u64 {
        self.first
    }

    pub fn last_seq(&self) -> u64 {
        self.first + self.slots.len() as u64 - 1
    }

    pub fn front(&self) -> Option<&Slot> {
        self.slots.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    #[inline]
    pub fn slot(&mut self, seq: u64) -> Option<&mut Slot> {
        self.slots.get_mut(seq.checked_sub(self.first)? as usize)
    }

    /// Whether nothing is to be sent before this slot's next bytes.
    pub fn is_due(&self, seq: u64) -> bool {
        seq == self.first && self.out.is_empty()
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.out.len() + self.held > HIGH_WATER
    }

    /// Whether more may be read from `conn`: there is room, or the next reply to be sent may be on it.
    pub fn has_room_for(&self, conn: Id) -> bool {
        let needed = |slot: &Slot| {
            slot.conn == Some(conn) || slot.scatter.as_ref().is_some_and(|scatter| scatter.awaits(conn))
        };
        self.out.len() <= HIGH_WATER && (self.held <= HIGH_WATER || self.slots.front().is_none_or(needed))
    }

    #[inline]
    pub fn push(&mut self, slot: Slot) -> u64 {
        self.slots.push_back(slot);
        self.last_seq()
    }

    /// The slot for one more plain reply from `conn`.
    #[inline]
    pub fn extend_run(&mut self, conn: Id) -> u64 {
        match self.slots.back_mut() {
            Some(last) if last.conn == Some(conn) && last.is_run() && last.pushes.is_empty() => {
                last.waiting += 1
            }
            _ => self.slots.push_back(Slot { conn: Some(conn), ..Slot::new(Task::Forward) }),
        }
        self.last_seq()
    }

    /// Adds a reply that the proxy gives by itself.
    #[inline]
    pub fn push_local(&mut self, bytes: &[u8]) {
        match self.slots.back() {
            None => return self.out.push(bytes),
            Some(last) if last.waiting == 0 && last.is_run() && last.pushes.is_empty() => {}
            Some(_) => self.slots.push_back(Slot { waiting: 0, ..Slot::new(Task::Forward) }),
        }
        self.write(self.last_seq(), bytes, 0);
    }

    /// Adds bytes to a slot, and counts `ended` of its replies as come.
    #[inline]
    pub fn write(&mut self, seq: u64, bytes: &[u8], ended: u32) {
        let Some(slot) = seq.checked_sub(self.first).and_then(|index| self.slots.get_mut(index as usize))
        else {
            return;
        };
        slot.waiting -= ended;
        if slot.muted {
        } else if seq == self.first {
            self.out.push(bytes);
        } else {
            slot.bytes.extend_from_slice(bytes);
            slot.held += bytes.len();
            self.held += bytes.len();
        }
        if seq == self.first && slot.waiting == 0 {
            self.advance();
        }
    }

    /// Counts memory that a slot holds in its task.
    pub fn charge(&mut self, seq: u64, size: usize) {
        if let Some(slot) = self.slot(seq) {
            slot.held += size;
            self.held += size;
        }
    }

    /// Adds a push. It must not overtake the reply `after`, which it may invalidate, nor land within another reply.
    pub fn push_after(&mut self, after: u64, bytes: &[u8]) {
        if self.ended {
            return;
        }
        let seq = match self.slots.front() {
            Some(_) if after >= self.first => after,
            Some(front) if front.torn || !front.pushes.is_empty() => self.first,
            _ => return self.out.push(bytes),
        };
        match self.slot(seq) {
            // The rest of its own connection's run comes after it.
            Some(slot) if seq == after && slot.is_run() && !slot.torn && slot.pushes.is_empty() => {
                self.write(seq, bytes, 0)
            }
            Some(slot) => {
                slot.pushes.extend_from_slice(bytes);
                self.charge(seq, bytes.len());
            }
            None => {}
        }
    }

    /// Moves all that is in order to `out`. True if any slot was finished.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let before = self.first;
        while let Some(slot) = self.slots.front_mut() {
            if !slot.bytes.is_empty() {
                slot.held -= slot.bytes.len();
                self.held -= slot.bytes.len();
                self.out.adopt(mem::take(&mut slot.bytes));
            }
            match &slot.task {
                Task::Hangup => {
                    self.first += self.slots.len() as u64;
                    (self.ended, self.held) = (true, 0);
                    self.slots.clear();
                    break;
                }
                _ if slot.waiting > 0 => break,
                // Waiters share one copy of a value until their turn.
                Task::Load(_) if self.out.len() > HIGH_WATER => break,
                Task::Load(loading) => loading.render(self.out.tail()),
                _ => {}
            }
            if !slot.pushes.is_empty() {
                self.out.push(&slot.pushes);
            }
            self.held -= slot.held;
            self.slots.pop_front();
            self.first += 1;
        }
        self.first > before
    }

    /// Closes the client in place of this reply, once those before it are sent.
    pub fn hang_up_at(&mut self, seq: u64) {
        if let Some(slot) = self.slot(seq) {
            slot.task = Task::Hangup;
            self.advance();
        }
    }

    pub fn release(&mut self) {
        self.out.release();
        self.slots.shrink_to_fit();
    }
}

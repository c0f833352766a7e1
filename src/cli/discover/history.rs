//! Tells from one key's reads and writes whether it was built several times at once.
//!
//! MONITOR shows no replies, so a miss must be inferred. Every read between a key's expiry and the first write
//! misses, and leads to a write of its own. So when N writes come together, the misses were the last N reads before
//! the first of them. That holds whichever connections they came on, which matters because a pool may send a
//! builder's SET on any of its connections, and some clients send everything on one.

use std::collections::VecDeque;
use std::time::Duration;

use super::access::{Access, Write};

/// A read this long before a write is not taken to have caused it. Few requests are allowed to run longer.
const LONGEST_BUILD: Duration = Duration::from_secs(60);
/// However quick the first build was, a busy machine can spread the writes of one herd this far apart.
const LEAST_SPREAD: Duration = Duration::from_secs(1);
/// The reads that are remembered for one key, and so the largest herd that can be seen.
const MOST_READS: usize = 4096;

pub enum Observation {
    Herd(Builds),
    /// The key was used as no cache is. A value that was present was read and written again, or changed in place, as
    /// a session or a counter is. Or several clients each tried to set a token and one soon deleted it, as with a lock.
    OtherUse,
}

#[derive(Debug, Clone, Copy)]
pub struct Builds {
    pub count: u32,
    /// Those whose read no rule can hold.
    pub unprotected: u32,
    pub total_time: Duration,
}

/// When a command came, and from whom.
#[derive(Clone, Copy)]
pub struct Sent {
    pub time: Duration,
    /// Identifies the connection.
    pub client: u64,
    /// In a transaction or a script, where no reader can be made to wait.
    pub is_unprotected: bool,
}

#[derive(Default)]
pub struct History {
    /// Those that no write has followed from yet, oldest first.
    reads: VecDeque<Sent>,
    /// Until when the key is known to exist.
    present_until: Duration,
    herd: Option<Box<Herd>>,
}

/// Writes that came together, and which more may join.
struct Herd {
    /// The reads before the first write that no write has been paired with yet.
    unpaired: VecDeque<Sent>,
    first: Write,
    first_time: Duration,
    last_time: Duration,
    builds: Builds,
    /// Whether every write so far looks like an attempt to take a lock.
    sets_tokens: bool,
}

impl History {
    pub fn record(&mut self, access: Access, sent: Sent) -> Option<Observation> {
        let Sent { time, client, .. } = sent;
        match access {
            Access::Read => {
                if self.reads.len() == MOST_READS {
                    self.reads.pop_front();
                }
                self.reads.push_back(sent);
                None
            }
            Access::Write(write) => self.write(write, time, client),
            Access::Expire(expires) => {
                // EXPIRE does not tell whether the key exists.
                if time < self.present_until {
                    self.present_until = expires;
                }
                None
            }
            Access::Delete => {
                // A herd goes on, since each of its builders may delete the key before it writes.
                self.present_until = self.present_until.min(time);
                let is_release = |herd: &mut Box<Herd>| {
                    herd.sets_tokens
                        && herd.builds.count > 1
                        && time.saturating_sub(herd.last_time) <= LONGEST_BUILD
                };
                self.herd.take_if(is_release).map(|_| Observation::OtherUse)
            }
            Access::Modify => Some(Observation::OtherUse),
        }
    }

    /// Whether a build that was not the first of its herd ended at `time`.
    pub fn was_built_again_at(&self, time: Duration) -> bool {
        self.herd.as_ref().is_some_and(|herd| herd.builds.count > 1 && herd.last_time == time)
    }

    /// Ends the history, with the herd that was still open.
    pub fn end(self) -> Option<Observation> {
        self.herd?.end()
    }

    /// Whether a herd seems to be under way, so that this is worth remembering longer than other keys.
    pub fn is_promising(&self, now: Duration) -> bool {
        let is_recent = |time: Duration| now.saturating_sub(time) < LONGEST_BUILD;
        let gathering = self.reads.len() > 1 && self.reads.back().is_some_and(|read| is_recent(read.time));
        gathering
            || self.herd.as_ref().is_some_and(|herd| !herd.unpaired.is_empty() && is_recent(herd.last_time))
    }

    /// The bytes that this holds on the heap.
    pub fn size(&self) -> usize {
        let herd = self
            .herd
            .as_ref()
            .map_or(0, |herd| size_of::<Herd>() + herd.unpaired.capacity() * size_of::<Sent>());
        herd + self.reads.capacity() * size_of::<Sent>()
    }

    fn write(&mut self, write: Write, time: Duration, client: u64) -> Option<Observation> {
        let (mut reads, present_until) = (std::mem::take(&mut self.reads), self.present_until);
        let is_present = time < present_until;
        if !(is_present && write.only_if_missing) {
            self.present_until = write.expires.unwrap_or(time);
        }
        if self.herd.as_mut().is_some_and(|herd| herd.admit(write, time)) {
            return None;
        }
        if is_present {
            let own_read = reads.iter().rposition(|read| read.client == client)?;
            // The other readers may be about to write their updates too.
            reads.remove(own_read);
            self.reads = reads;
            return (!write.only_if_missing).then_some(Observation::OtherUse);
        }
        reads.retain(|read| read.time >= present_until && time.saturating_sub(read.time) <= LONGEST_BUILD);
        std::mem::replace(&mut self.herd, Herd::begin(reads, write, time).map(Box::new))?.end()
    }
}

impl Herd {
    fn begin(mut misses: VecDeque<Sent>, write: Write, time: Duration) -> Option<Self> {
        let miss = misses.pop_back().filter(|_| !misses.is_empty())?;
        let (builds, sets_tokens) = (Builds::one(miss, time), write.only_if_missing);
        Some(Self { unpaired: misses, first: write, first_time: time, last_time: time, builds, sets_tokens })
    }

    /// Whether a write belongs to this herd. It counts as one more build if a read is left that can have caused it.
    fn admit(&mut self, write: Write, time: Duration) -> bool {
        let since_last = time.saturating_sub(self.last_time);
        if write.is_part && write.value != self.first.value {
            return since_last <= LEAST_SPREAD;
        }
        // Builds that began together end together, give or take twice the time that the quickest one needed.
        let spread = |miss: &Sent| (self.first_time.saturating_sub(miss.time) * 2).max(LEAST_SPREAD);
        let Some(miss) = self.unpaired.pop_back_if(|miss| since_last <= spread(miss)) else {
            self.unpaired = VecDeque::new();
            return false;
        };
        self.last_time = time;
        self.builds.add(Builds::one(miss, time));
        self.sets_tokens &= write.only_if_missing && write.value != self.first.value;
        true
    }

    fn end(self) -> Option<Observation> {
        (self.builds.count > 1).then_some(Observation::Herd(self.builds))
    }
}

impl Builds {
    fn one(miss: Sent, written: Duration) -> Self {
        Self {
            count: 1,
            unprotected: miss.is_unprotected.into(),
            total_time: written.saturating_sub(miss.time),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.unprotected = self.unprotected.saturating_add(other.unprotected);
        self.total_time = self.total_time.saturating_add(other.total_time);
    }

    pub fn average_time(&self) -> Duration {
        self.total_time / self.count
    }
}

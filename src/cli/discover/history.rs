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

#[derive(Debug, PartialEq)]
pub enum Observation {
    /// The key was built this many times at once, and a build took so long on average.
    Herd { builds: u32, build_time: Duration },
    /// A value that was present was read and written again, or changed in place. That is a session or a counter.
    Update,
    /// Several clients each tried to set a token of their own, and one of them soon deleted it.
    Lock,
}

#[derive(Default)]
pub struct History {
    /// Those that no write has followed from yet, oldest first.
    reads: VecDeque<Read>,
    /// Until when the key is known to exist.
    present_until: Duration,
    herd: Option<Box<Herd>>,
}

struct Read {
    time: Duration,
    client: u64,
}

/// Writes that came together, and which more may join.
struct Herd {
    /// The reads before the first write that no write has been paired with yet.
    unpaired: VecDeque<Read>,
    first: Write,
    first_time: Duration,
    last_time: Duration,
    builds: u32,
    total_build_time: Duration,
    /// Whether every write so far looks like an attempt to take a lock.
    sets_tokens: bool,
}

impl History {
    /// `client` identifies the connection.
    pub fn record(&mut self, access: Access, time: Duration, client: u64) -> Option<Observation> {
        match access {
            Access::Read => {
                if self.reads.len() == MOST_READS {
                    self.reads.pop_front();
                }
                self.reads.push_back(Read { time, client });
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
                self.present_until = time;
                let herd = self.herd.take()?;
                let is_release = herd.sets_tokens
                    && herd.builds > 1
                    && time <= herd.last_time.saturating_add(LONGEST_BUILD);
                if is_release { Some(Observation::Lock) } else { herd.end() }
            }
            Access::Modify => Some(Observation::Update),
        }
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
            .map_or(0, |herd| size_of::<Herd>() + herd.unpaired.capacity() * size_of::<Read>());
        herd + self.reads.capacity() * size_of::<Read>()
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
            return (!write.only_if_missing).then_some(Observation::Update);
        }
        reads.retain(|read| read.time >= present_until && time.saturating_sub(read.time) <= LONGEST_BUILD);
        std::mem::replace(&mut self.herd, Herd::begin(reads, write, time).map(Box::new))?.end()
    }
}

impl Herd {
    fn begin(mut misses: VecDeque<Read>, write: Write, time: Duration) -> Option<Self> {
        let miss = misses.pop_back().filter(|_| !misses.is_empty())?;
        Some(Self {
            unpaired: misses,
            first: write,
            first_time: time,
            last_time: time,
            builds: 1,
            total_build_time: time.saturating_sub(miss.time),
            sets_tokens: write.only_if_missing,
        })
    }

    /// Counts a write as one more build, if a read is left that can have caused it.
    fn admit(&mut self, write: Write, time: Duration) -> bool {
        // Builds that began together end together, give or take twice the time that the quickest one needed.
        let spread = |miss: &Read| (self.first_time.saturating_sub(miss.time) * 2).max(LEAST_SPREAD);
        let Some(miss) =
            self.unpaired.pop_back_if(|miss| time.saturating_sub(self.last_time) <= spread(miss))
        else {
            self.unpaired = VecDeque::new();
            return false;
        };
        self.last_time = time;
        self.builds += 1;
        self.total_build_time = self.total_build_time.saturating_add(time.saturating_sub(miss.time));
        self.sets_tokens &= write.only_if_missing && write.value != self.first.value;
        true
    }

    fn end(self) -> Option<Observation> {
        let Self { builds, total_build_time, .. } = self;
        (builds > 1).then(|| Observation::Herd { builds, build_time: total_build_time / builds })
    }
}

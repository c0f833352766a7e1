//! What a worker lately learned of keys' ages, so that most reads need no PTTL and ask for no second refresh.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;

/// About 3 MiB at most. Keys beyond it are read with PTTL each time.
const CAPACITY: usize = 100_000;
/// A direct write that ages a key is noticed within this.
const LONGEST: Duration = Duration::from_secs(1);
/// While a key is stale, its readers ask for a refresh this often at most.
const ASK_INTERVAL: Duration = Duration::from_millis(50);

/// Keys are known by a 64-bit hash. A collision would put off one refresh by a second.
#[derive(Default)]
pub struct Memo {
    hasher: RandomState,
    fresh: HashMap<u64, Instant>,
    asked: HashMap<u64, Instant>,
}

impl Memo {
    #[inline]
    pub fn hash(&self, db: u32, key: &[u8]) -> u64 {
        self.hasher.hash_one(key).wrapping_add(db.into())
    }

    #[inline]
    pub fn is_fresh(&self, hash: u64, now: Instant) -> bool {
        self.fresh.get(&hash).is_some_and(|until| now < *until)
    }

    pub fn note_fresh(&mut self, hash: u64, now: Instant, time: Duration) {
        if self.fresh.len() < CAPACITY {
            self.fresh.insert(hash, now + time.min(LONGEST));
        }
    }

    pub fn forget(&mut self, hash: u64) {
        self.fresh.remove(&hash);
        self.asked.remove(&hash);
    }

    /// Whether it is time to ask for a refresh, which is then taken as done.
    pub fn may_ask(&mut self, hash: u64, now: Instant) -> bool {
        let due = self.asked.get(&hash).is_none_or(|next| now >= *next);
        if due && self.asked.len() < CAPACITY {
            self.asked.insert(hash, now + ASK_INTERVAL);
        }
        due
    }

    pub fn sweep(&mut self, now: Instant) {
        for table in [&mut self.fresh, &mut self.asked] {
            table.retain(|_, until| now < *until);
            table.shrink_to(table.len() * 4);
        }
    }
}

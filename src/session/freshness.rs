//! What a worker lately learned of keys' ages, so that most reads need no PTTL and ask for no second refresh.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::FixedState;

/// About 1 MiB at most. Keys beyond it are read with PTTL each time.
const CAPACITY: usize = 100_000;
/// A direct write that ages a key is noticed within this.
const LONGEST: Duration = Duration::from_secs(1);
/// While a key is stale, its readers ask for a refresh this often at most.
const ASK_INTERVAL: Duration = Duration::from_millis(50);

/// Keys are known by a hash. A collision would put off one refresh by a second.
pub struct Freshness {
    hasher: FixedState,
    /// Until when, in milliseconds after `pruned`. Every hit looks here, so an entry is small enough for the table to
    /// stay in the CPU's cache.
    fresh: HashMap<Short, u16>,
    pruned: Instant,
    asked: HashMap<u64, Instant>,
}

/// 48 bits of a hash.
type Short = (u16, u16, u16);

fn short(hash: u64) -> Short {
    (hash as u16, (hash >> 16) as u16, (hash >> 32) as u16)
}

impl Freshness {
    pub fn new(seed: u64, now: Instant) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            fresh: HashMap::default(),
            pruned: now,
            asked: HashMap::default(),
        }
    }

    #[inline]
    pub fn hash(&self, db: u32, key: &[u8]) -> u64 {
        self.hasher.hash_one(key).wrapping_add(db.into())
    }

    #[inline]
    pub fn is_fresh(&self, hash: u64, now: Instant) -> bool {
        self.fresh.get(&short(hash)).is_some_and(|&until| (now - self.pruned).as_millis() < until.into())
    }

    pub fn note_fresh(&mut self, hash: u64, now: Instant, time: Duration) {
        if self.fresh.len() < CAPACITY
            && let Ok(until) = (now - self.pruned + time.min(LONGEST)).as_millis().try_into()
        {
            self.fresh.insert(short(hash), until);
        }
    }

    pub fn forget(&mut self, hash: u64) {
        self.fresh.remove(&short(hash));
        self.asked.remove(&hash);
    }

    /// Whether enough time has passed since a refresh of this key was last asked for.
    pub fn may_ask(&self, hash: u64, now: Instant) -> bool {
        self.asked.get(&hash).is_none_or(|next| now >= *next)
    }

    pub fn note_asked(&mut self, hash: u64, now: Instant) {
        if self.asked.len() < CAPACITY {
            self.asked.insert(hash, now + ASK_INTERVAL);
        }
    }

    pub fn prune(&mut self, now: Instant) {
        // Rounded up, so that no entry's time grows.
        let passed = (now - self.pruned).as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u16::MAX);
        self.pruned = now;
        self.fresh.retain(|_, until| {
            *until = until.saturating_sub(passed);
            *until > 0
        });
        self.fresh.shrink_to(self.fresh.len() * 4);
        self.asked.retain(|_, until| now < *until);
        self.asked.shrink_to(self.asked.len() * 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_fresh_for_its_time_and_no_longer_whenever_it_is_pruned() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut freshness = Freshness::new(0, start);
        freshness.note_fresh(1, at(100), Duration::from_millis(500));
        freshness.note_fresh(2, at(100), Duration::from_secs(3600));
        freshness.prune(at(400));
        assert_eq!([599, 600].map(|time| freshness.is_fresh(1, at(time))), [true, false]);
        assert_eq!([1099, 1100].map(|time| freshness.is_fresh(2, at(time))), [true, false]);

        // A process that was frozen for longer than the clock of an entry counts.
        let thawed = at(400 + 65_536);
        freshness.note_fresh(3, thawed, LONGEST);
        assert!(!freshness.is_fresh(2, thawed) && !freshness.is_fresh(3, thawed + LONGEST));
        freshness.prune(thawed);
        assert!(freshness.fresh.is_empty());
    }
}

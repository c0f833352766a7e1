//! Hot values in the proxy's own memory, kept right by Redis's tracking.
//!
//! Each key falls in a stripe that has a version. A read takes the version before its GET is sent, and its value
//! counts only while the version stands. So a write that overtakes the reply, or another thread's fill, cannot leave
//! an old value behind.

mod feed;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use smallvec::SmallVec;

pub use feed::Feed;

use crate::telemetry::Metrics;
use crate::upstream::Identity;

/// A write also drops the other keys of its stripe; with this many that is rare.
const STRIPES: usize = 1 << 16;
/// What an entry costs beyond its key and value: the table's slot, the entry and the allocations' headers.
const ENTRY_OVERHEAD: u64 = 256;
/// The life of an entry while changes to Redis's users cannot be watched.
const UNWATCHED_LIFE: Duration = Duration::from_secs(1);

/// The state of a key's stripe, and of the whole cache, at some moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Version {
    epoch: u32,
    stripe: u32,
}

pub struct Entry {
    /// The reply to GET.
    pub frame: Box<[u8]>,
    db: u32,
    version: Version,
    until: Instant,
    /// Those to whom Redis itself has given this value.
    users: SmallVec<[Option<Arc<[u8]>>; 1]>,
}

#[derive(Clone)]
struct Size;

impl Weighter<Box<[u8]>, Arc<Entry>> for Size {
    fn weight(&self, key: &Box<[u8]>, entry: &Arc<Entry>) -> u64 {
        (key.len() + entry.frame.len()) as u64 + ENTRY_OVERHEAD
    }
}

pub struct Near {
    entries: Cache<Box<[u8]>, Arc<Entry>, Size, RandomState>,
    stripes: Box<[AtomicU32]>,
    hasher: RandomState,
    epoch: AtomicU32,
    started: Instant,
    /// Milliseconds from `started` until which the feed is trusted.
    trusted_until: AtomicU64,
    /// The longest that an entry may live, in milliseconds.
    longest_life: AtomicU64,
    metrics: Arc<Metrics>,
}

impl Near {
    pub fn new(max_size: u64, metrics: Arc<Metrics>) -> Self {
        let mut options = OptionsBuilder::new();
        // Few shards, because a value must fit in one.
        options.shards(4).weight_capacity(max_size).estimated_items_capacity((max_size / 1024) as usize);
        let options = options.build().expect("the options are complete");
        Self {
            entries: Cache::with_options(options, Size, RandomState::default(), DefaultLifecycle::default()),
            stripes: (0..STRIPES).map(|_| AtomicU32::new(0)).collect(),
            hasher: RandomState::default(),
            epoch: AtomicU32::new(0),
            started: Instant::now(),
            trusted_until: AtomicU64::new(0),
            longest_life: AtomicU64::new(0),
            metrics,
        }
    }

    /// To be taken before the GET whose value may be kept is sent. `None` while the feed is in doubt.
    #[inline]
    pub fn version(&self, key: &[u8], now: Instant) -> Option<Version> {
        let version = Version { epoch: self.epoch.load(SeqCst), stripe: self.stripe(key).load(SeqCst) };
        let trusted = Duration::from_millis(self.trusted_until.load(SeqCst));
        (now < self.started + trusted).then_some(version)
    }

    #[inline]
    pub fn get(&self, key: &[u8], version: Version, reader: &Identity, now: Instant) -> Option<Arc<Entry>> {
        self.current(key, version, reader.db, now).filter(|entry| entry.users.contains(&reader.user))
    }

    /// Keeps the reply that Redis gave `reader` to a GET that was sent at `asked`, for `life` from then.
    pub fn fill(
        &self,
        key: &[u8],
        version: Version,
        reader: &Identity,
        frame: &[u8],
        asked: Instant,
        life: Duration,
    ) {
        if self.version(key, asked) != Some(version) {
            return;
        }
        let mut until = asked + life.min(Duration::from_millis(self.longest_life.load(SeqCst)));
        let mut users = SmallVec::new();
        if let Some(known) =
            self.current(key, version, reader.db, asked).filter(|known| *known.frame == *frame)
        {
            users.extend(known.users.iter().filter(|user| **user != reader.user).cloned());
            until = until.min(known.until);
        }
        users.push(reader.user.clone());
        self.entries.insert(
            key.into(),
            Arc::new(Entry { frame: frame.into(), db: reader.db, version, until, users }),
        );
    }

    pub fn evict(&self, key: &[u8]) {
        self.stripe(key).fetch_add(1, SeqCst);
        if self.entries.remove(key).is_some() {
            self.metrics.near_invalidations.inc();
        }
    }

    pub fn clear(&self) {
        self.epoch.fetch_add(1, SeqCst);
        self.entries.clear();
    }

    #[inline]
    fn current(&self, key: &[u8], version: Version, db: u32, now: Instant) -> Option<Arc<Entry>> {
        self.entries.get(key).filter(|entry| entry.version == version && entry.db == db && now < entry.until)
    }

    #[inline]
    fn stripe(&self, key: &[u8]) -> &AtomicU32 {
        &self.stripes[self.hasher.hash_one(key) as usize % STRIPES]
    }

    fn trust(&self, until: Instant, users_watched: bool) {
        let longest = if users_watched { u64::from(u32::MAX) } else { UNWATCHED_LIFE.as_millis() as u64 };
        self.longest_life.store(longest, SeqCst);
        self.trusted_until.store((until - self.started).as_millis() as u64, SeqCst);
        self.report(true);
    }

    fn distrust(&self) {
        self.trusted_until.store(0, SeqCst);
        self.clear();
        self.report(false);
    }

    fn report(&self, live: bool) {
        self.metrics.near_live.set(live.into());
        self.metrics.near_bytes.set(self.entries.weight() as i64);
        self.metrics.near_entries.set(self.entries.len() as i64);
    }
}

#[cfg(test)]
mod tests;

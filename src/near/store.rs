//! The values that the near cache holds, and the rule for when one may be served.
//!
//! Each key falls in a stripe that has a version. A read takes the version before its GET is sent, and its value
//! counts only while the version stands. So a write that overtakes the reply, or another thread's fill, cannot leave
//! an old value behind.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use smallvec::SmallVec;

use crate::telemetry::Metrics;
use crate::upstream::Identity;

/// A write also drops the other keys of its stripe, which is rare with this many.
const STRIPES: usize = 1 << 16;
/// What an entry costs beyond its key and value: the table's slot, the entry and the allocations' headers.
const ENTRY_OVERHEAD: u64 = 256;
/// While changes to Redis's users cannot be seen, a withdrawn permission takes effect after this long.
const LIFE_IF_ACL_UNSEEN: Duration = Duration::from_secs(1);

/// Whether the feed notices when a user's permissions change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AclChanges {
    Seen,
    Unseen,
}

/// The state of a key's stripe, and of the whole cache, at some moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Version {
    epoch: u32,
    stripe: u32,
}

pub struct Entry {
    reply: Bytes,
    db: u32,
    version: Version,
    until: Instant,
    /// The users to whom Redis itself has given this value.
    users: SmallVec<[Option<Arc<[u8]>>; 1]>,
}

impl Entry {
    /// Redis's reply to GET. A clone shares its bytes.
    #[inline]
    pub fn reply(&self) -> &Bytes {
        &self.reply
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<Box<[u8]>, Arc<Entry>> for Size {
    fn weight(&self, key: &Box<[u8]>, entry: &Arc<Entry>) -> u64 {
        (key.len() + entry.reply.len()) as u64 + ENTRY_OVERHEAD
    }
}

pub struct Near {
    entries: Cache<Box<[u8]>, Arc<Entry>, Size, RandomState>,
    stripes: Box<[AtomicU32]>,
    hasher: RandomState,
    epoch: AtomicU32,
    started: Instant,
    /// Values may be served until this many milliseconds after `started`. Each of the feed's heartbeats extends it.
    serves_until: AtomicU64,
    /// The longest that an entry may live, in milliseconds.
    longest_life: AtomicU64,
    metrics: Arc<Metrics>,
}

impl Near {
    pub fn new(max_size: u64, metrics: Arc<Metrics>) -> Self {
        let mut options = OptionsBuilder::new();
        // There are few shards, because a value must fit in one.
        options.shards(4).weight_capacity(max_size).estimated_items_capacity((max_size / 1024) as usize);
        let options = options.build().expect("the options are complete");
        Self {
            entries: Cache::with_options(options, Size, RandomState::default(), DefaultLifecycle::default()),
            stripes: (0..STRIPES).map(|_| AtomicU32::new(0)).collect(),
            hasher: RandomState::default(),
            epoch: AtomicU32::new(0),
            started: Instant::now(),
            serves_until: AtomicU64::new(0),
            longest_life: AtomicU64::new(0),
            metrics,
        }
    }

    /// A read takes this before it sends its GET. There is none while invalidations may be going unheard.
    #[inline]
    pub fn version(&self, key: &[u8], now: Instant) -> Option<Version> {
        let version = Version { epoch: self.epoch.load(SeqCst), stripe: self.stripe(key).load(SeqCst) };
        let serves_for = Duration::from_millis(self.serves_until.load(SeqCst));
        (now < self.started + serves_for).then_some(version)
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
        reply: &[u8],
        asked: Instant,
        life: Duration,
    ) {
        if self.version(key, asked) != Some(version) {
            return;
        }
        let mut until = asked + life.min(Duration::from_millis(self.longest_life.load(SeqCst)));
        let mut users = SmallVec::new();
        if let Some(known) =
            self.current(key, version, reader.db, asked).filter(|known| *known.reply == *reply)
        {
            users.extend(known.users.iter().filter(|user| **user != reader.user).cloned());
            until = until.min(known.until);
        }
        users.push(reader.user.clone());
        self.entries.insert(
            key.into(),
            Arc::new(Entry { reply: Bytes::copy_from_slice(reply), db: reader.db, version, until, users }),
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

    pub(super) fn serve_until(&self, until: Instant, acl_changes: AclChanges) {
        let longest = match acl_changes {
            AclChanges::Seen => u64::from(u32::MAX),
            AclChanges::Unseen => LIFE_IF_ACL_UNSEEN.as_millis() as u64,
        };
        self.longest_life.store(longest, SeqCst);
        self.serves_until.store((until - self.started).as_millis() as u64, SeqCst);
        self.report(true);
    }

    pub(super) fn turn_off(&self) {
        self.serves_until.store(0, SeqCst);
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
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn serving(max_size: u64) -> (Near, Instant) {
        let near = Near::new(max_size, Metrics::new());
        let now = Instant::now();
        near.serve_until(now + MINUTE * 10, AclChanges::Seen);
        (near, now)
    }

    fn has(near: &Near, key: &[u8], reader: &Identity, now: Instant) -> bool {
        near.version(key, now).and_then(|version| near.get(key, version, reader, now)).is_some()
    }

    fn fill(near: &Near, key: &[u8], reader: &Identity, now: Instant) {
        near.fill(key, near.version(key, now).unwrap(), reader, &[0; 1000], now, MINUTE);
    }

    #[test]
    fn an_invalidation_that_overtakes_the_reply_stops_the_fill() {
        let ((near, now), reader) = (serving(1 << 20), Identity::default());
        for overtake in [|near: &Near| near.evict(b"k"), Near::clear] {
            let version = near.version(b"k", now).unwrap();
            overtake(&near);
            near.fill(b"k", version, &reader, b"old", now, MINUTE);
            assert!(!has(&near, b"k", &reader, now));
        }
        fill(&near, b"k", &reader, now);
        assert!(has(&near, b"k", &reader, now));
    }

    #[test]
    fn an_entry_serves_only_its_users_its_database_and_its_time() {
        let ((near, now), first) = (serving(1 << 20), Identity::default());
        let second = Identity { user: Some(b"app"[..].into()), ..Identity::default() };
        fill(&near, b"k", &first, now);
        assert!(!has(&near, b"k", &second, now));
        assert!(!has(&near, b"k", &Identity { db: 1, ..Identity::default() }, now));
        fill(&near, b"k", &second, now);
        assert!(has(&near, b"k", &first, now) && has(&near, b"k", &second, now));
        assert!(!has(&near, b"k", &first, now + MINUTE));
    }

    #[test]
    fn a_late_heartbeat_bypasses_it_and_unwatched_users_shorten_its_entries() {
        let ((near, now), reader) = (serving(1 << 20), Identity::default());
        fill(&near, b"k", &reader, now);
        near.serve_until(now + MINUTE / 2, AclChanges::Unseen);
        assert!(has(&near, b"k", &reader, now + MINUTE / 4) && !has(&near, b"k", &reader, now + MINUTE / 2));
        fill(&near, b"j", &reader, now);
        assert!(has(&near, b"j", &reader, now) && !has(&near, b"j", &reader, now + LIFE_IF_ACL_UNSEEN));
    }

    #[test]
    fn it_is_bounded_in_bytes() {
        let (near, now) = serving(1 << 20);
        (0..5000).for_each(|key| fill(&near, key.to_string().as_bytes(), &Identity::default(), now));
        assert!((500..1000).contains(&near.entries.len()), "{}", near.entries.len());
    }
}

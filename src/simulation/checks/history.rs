//! What has happened to each key, which decides what a read may get and when a fetch or a build is one too many.

use std::time::Duration;

use foldhash::HashMap;

use super::troubles::{Trouble, Troubles};
use super::value::version;
use crate::simulation::executor::now;
use crate::simulation::scenario::{SHORTEST_LIFE, has_loader};
use crate::simulation::trace::brief;

/// For so long a write or a trouble can go on causing fetches, as waiters sit out one holder after another.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A lease is taken up to this long before its holder hears of it, and is ended up to this long after a write.
const LAG: Duration = Duration::from_millis(50);

/// No build is overdue sooner than this.
const SOONEST_OVERDUE: Duration = Duration::from_millis(250);

/// Puts events in order, also those at the same time. A value's version is the stamp of its fetch or of its SET.
pub type Stamp = u64;

/// What acknowledged writes have ruled out for later reads of a key.
#[derive(Debug, Default, Clone, Copy)]
pub struct Floor {
    /// When the latest was sent, and when the latest SET among them ran.
    sent: Stamp,
    set_ran: Stamp,
}

impl Floor {
    pub fn max(self, other: Self) -> Self {
        Self { sent: self.sent.max(other.sent), set_ran: self.set_ran.max(other.set_ran) }
    }
}

#[derive(Default)]
struct Key {
    floor: Floor,
    /// The writes whose end no client has seen, and when one last did.
    open_writes: u32,
    written_at: Option<Duration>,
    /// When the last fetch began, and when it ended or will end.
    fetch: Option<(Duration, Duration)>,
    /// The last fetch that found nothing.
    absent: Stamp,
    has_failed: bool,
    /// When it got its first builder since it was last stored.
    build_at: Option<Duration>,
}

impl Key {
    fn is_written_since(&self, time: Duration) -> bool {
        self.open_writes > 0 || self.written_at >= Some(time)
    }
}

#[derive(Default)]
pub struct History {
    last_stamp: Stamp,
    keys: HashMap<String, Key>,
    /// For each version that a client set, when that ran and when it expires.
    sets: HashMap<Stamp, (Stamp, Duration)>,
    reads: u64,
}

impl History {
    pub fn stamp(&mut self) -> Stamp {
        self.last_stamp += 1;
        self.last_stamp
    }

    /// How many values, or their absence, have been checked.
    pub fn reads(&self) -> u64 {
        self.reads
    }

    pub fn floor(&self, key: &str) -> Floor {
        self.keys.get(key).map(|key| key.floor).unwrap_or_default()
    }

    pub fn write_sent(&mut self, key: &str) {
        self.key(key).open_writes += 1;
    }

    pub fn set_ran(&mut self, key: &str, value: &[u8], ttl: Duration) {
        let (version, ran) = (version(key, value).expect("a SET reaches Redis intact"), self.stamp());
        self.sets.insert(version, (ran, now() + ttl));
        self.key(key).build_at = None;
    }

    pub fn write_ended(&mut self, key: &str) {
        let key = self.key(key);
        (key.open_writes, key.written_at) = (key.open_writes - 1, Some(now()));
    }

    /// Gives what this write alone rules out.
    pub fn write_acknowledged(&mut self, key: &str, sent: Stamp) -> Floor {
        let floor = Floor { sent, set_ran: self.sets.get(&sent).map_or(0, |set| set.0) };
        let key = self.key(key);
        key.floor = key.floor.max(floor);
        floor
    }

    /// Checks promise 2, and gives the version of what the fetch finds.
    pub fn fetch_began(&mut self, name: &str, takes: Duration, troubles: &Troubles) -> Stamp {
        let key = self.key(name);
        if let Some((began, ended)) = key.fetch.replace((now(), now() + takes)) {
            let since = began.saturating_sub(AFTERMATH);
            let excused = key.is_written_since(since) || troubles.since(Trouble::Delay, since);
            assert!(
                excused || now() + LAG >= ended + SHORTEST_LIFE,
                "{name} was fetched at {began:?} and now again"
            );
        }
        self.stamp()
    }

    pub fn fetch_finds_nothing(&mut self, key: &str, fetch: Stamp) {
        self.key(key).absent = fetch;
    }

    pub fn fetch_fails(&mut self, key: &str) {
        self.key(key).has_failed = true;
    }

    pub fn has_failed(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|key| key.has_failed)
    }

    /// Checks that a key has one builder until that is overdue.
    pub fn build_began(&mut self, name: &str, troubles: &Troubles) {
        let key = self.key(name);
        let Some(began) = key.build_at else { return key.build_at = Some(now()) };
        let since = began.saturating_sub(LAG);
        let excused = key.is_written_since(since) || troubles.since(Trouble::Delay, since);
        assert!(
            excused || now() + LAG >= began + SOONEST_OVERDUE,
            "{name} got a builder at {began:?} and now again"
        );
    }

    /// Checks promise 3 for a read that was sent at this time, and gives the version that it got.
    pub fn read(
        &mut self,
        key: &str,
        value: Option<&[u8]>,
        floor: Floor,
        sent_at: Duration,
    ) -> Option<Stamp> {
        self.reads += 1;
        let Some(value) = value else {
            let found_absent = !has_loader(key) || self.key(key).absent > floor.sent;
            assert!(found_absent, "{key} was nil, but no fetch since write {} found nothing", floor.sent);
            return None;
        };
        let version =
            version(key, value).unwrap_or_else(|| panic!("a read of {key} got {}", brief(&[value])));
        match self.sets.get(&version) {
            None => assert!(version > floor.sent, "{key} had load {version} after write {}", floor.sent),
            Some(&(ran, expires)) => {
                assert!(ran > floor.sent && ran >= floor.set_ran, "{key} had SET {version} after {floor:?}");
                assert!(sent_at <= expires + LAG, "{key} had SET {version}, which expired at {expires:?}");
            }
        }
        Some(version)
    }

    fn key(&mut self, key: &str) -> &mut Key {
        self.keys.entry(key.into()).or_default()
    }
}

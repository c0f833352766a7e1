//! What has happened to each key, which decides what a read may get and when a fetch or a build is one too many.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::troubles::{Trouble, Troubles};
use super::value::version;
use crate::simulation::executor::now;
use crate::simulation::scenario::{SETTLE, SHORTEST_LIFE, has_loader};
use crate::simulation::trace::brief;

/// For so long a write or a trouble can go on causing fetches, as waiters sit out one holder after another.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A lease is taken up to this long before its holder hears of it, and is ended up to this long after a write.
pub const LAG: Duration = Duration::from_millis(50);
/// The proxy has repeated a refused deletion within this time, unless something is frozen.
const MAKING_UP: Duration = Duration::from_millis(20);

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
    /// When it was first missed since it was last stored, and how many builders it has had.
    builds: Option<(Duration, isize)>,
    was_read: bool,
    was_removed: bool,
    open_purges: u32,
    /// When Redis last refused a client's user the deletion of its lease.
    refused_at: Option<Duration>,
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
    /// For each version that a client set, when that ran.
    sets: HashMap<Stamp, Stamp>,
    /// For each that was fetched, the longest life that the rule of its fetch can give.
    lives: HashMap<Stamp, Duration>,
    /// The loads that were stored between such a refusal and the proxy's making up for it. No promise covers them.
    slipped: HashSet<Stamp>,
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

    /// Gives what has been ruled out for the read.
    pub fn read_sent(&mut self, key: &str) -> Floor {
        let key = self.key(key);
        key.was_read = true;
        key.floor
    }

    pub fn write_sent(&mut self, key: &str, removes: bool) {
        let key = self.key(key);
        key.open_writes += 1;
        key.was_removed |= removes;
    }

    pub fn purge_sent(&mut self, key: &str) {
        self.write_sent(key, true);
        self.key(key).open_purges += 1;
    }

    pub fn purge_acknowledged(&mut self, key: &str, sent: Stamp) {
        self.write_acknowledged(key, sent);
        self.key(key).open_purges -= 1;
    }

    /// Notes a new value in Redis, which is a loaded one if a proxy's own user stored it.
    pub fn stored(&mut self, key: &str, version: Stamp, until: Duration, by_proxy: bool) {
        if by_proxy {
            assert!(until <= now() + self.lives[&version], "load {version} of {key} has another rule's TTL");
            if self.key(key).refused_at.is_some_and(|time| now() < time + MAKING_UP) {
                self.slipped.insert(version);
            }
        } else {
            let ran = self.stamp();
            self.sets.insert(version, ran);
        }
        self.key(key).builds = None;
    }

    pub fn revocation_refused(&mut self, key: &str) {
        self.key(key).refused_at = Some(now());
    }

    pub fn has_slipped(&self, version: Stamp) -> bool {
        self.slipped.contains(&version)
    }

    pub fn is_set(&self, version: Stamp) -> bool {
        self.sets.contains_key(&version)
    }

    /// Checks that a proxy has a reason to remove a value or to shorten its life.
    pub fn shortened(&mut self, name: &str, version: Stamp, troubles: &Troubles) {
        let Key { was_read, was_removed, open_purges, absent, .. } = *self.key(name);
        let may_be_old = match self.sets.get(&version) {
            Some(&ran) if has_loader(name) => absent > ran,
            // A restart loses a record, and a call that is sent again takes one that it has ended itself for lost.
            Some(_) => was_read && (was_removed || troubles.since(Trouble::Delay, Duration::ZERO)),
            None => true,
        };
        assert!(
            may_be_old || open_purges > 0,
            "a proxy cut short SET {version} of {name}, which cannot be old"
        );
    }

    pub fn write_ended(&mut self, key: &str) {
        let key = self.key(key);
        (key.open_writes, key.written_at) = (key.open_writes - 1, Some(now()));
    }

    /// Gives what this write alone rules out.
    pub fn write_acknowledged(&mut self, key: &str, sent: Stamp) -> Floor {
        let floor = Floor { sent, set_ran: self.sets.get(&sent).copied().unwrap_or(0) };
        self.write_ended(key);
        let key = self.key(key);
        key.floor = key.floor.max(floor);
        floor
    }

    /// Checks promise 2, and gives the version of what the fetch finds.
    pub fn fetch_began(
        &mut self,
        name: &str,
        (takes, life): (Duration, Duration),
        troubles: &Troubles,
    ) -> Stamp {
        let key = self.key(name);
        if let Some((began, ended)) = key.fetch.replace((now(), now() + takes)) {
            let since = began.saturating_sub(AFTERMATH);
            let excused = key.is_written_since(since) || troubles.since(Trouble::Delay, since);
            // A doubted value ends when `settle` is up, however soon that is.
            let was_doubted = key.is_written_since(began.saturating_sub(SETTLE));
            assert!(
                excused || was_doubted || now() + LAG >= ended + SHORTEST_LIFE,
                "{name} was fetched at {began:?} and now again"
            );
        }
        let version = self.stamp();
        self.lives.insert(version, life);
        version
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

    pub fn missed(&mut self, key: &str) {
        self.key(key).builds.get_or_insert((now(), 0));
    }

    /// Notes a nil for a reader that could not wait. It comes on top of those that a herd costs.
    pub fn could_not_wait(&mut self, key: &str) {
        self.key(key).builds.iter_mut().for_each(|builds| builds.1 -= 1);
    }

    /// Checks that a key has at most so many builders until the first is overdue.
    pub fn build_began(&mut self, name: &str, most: usize, troubles: &Troubles) {
        let key = self.key(name);
        let (began, count) =
            *key.builds.insert(key.builds.map_or((now(), 1), |(began, count)| (began, count + 1)));
        let since = began.saturating_sub(LAG);
        let excused = key.is_written_since(since) || troubles.since(Trouble::Delay, since);
        assert!(
            count <= most as isize || excused || now() + LAG >= began + SOONEST_OVERDUE,
            "{name} has got {count} builders since {began:?}"
        );
    }

    /// Checks promise 3 for a read, and gives the version that it got.
    pub fn read(&mut self, key: &str, value: Option<&[u8]>, floor: Floor) -> Option<Stamp> {
        self.reads += 1;
        let Some(value) = value else {
            let found_absent = !has_loader(key) || self.key(key).absent > floor.sent;
            assert!(found_absent, "{key} was nil, but no fetch since write {} found nothing", floor.sent);
            return None;
        };
        let version =
            version(key, value).unwrap_or_else(|| panic!("a read of {key} got {}", brief(&[value])));
        match self.sets.get(&version) {
            None if self.has_slipped(version) => {}
            None => assert!(version > floor.sent, "{key} had load {version} after write {}", floor.sent),
            Some(&ran) => {
                assert!(ran > floor.sent && ran >= floor.set_ran, "{key} had SET {version} after {floor:?}");
            }
        }
        Some(version)
    }

    fn key(&mut self, key: &str) -> &mut Key {
        self.keys.entry(key.into()).or_default()
    }
}

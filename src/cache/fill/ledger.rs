//! The nils that this proxy has given under one rule and that no write has answered.
//!
//! It tells whose write is whose, and bounds the records that reads leave in Redis: each has an entry here, and the
//! oldest makes room.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hashlink::LinkedHashMap;
use smallvec::SmallVec;

use super::record::Author;
use crate::cache::answer::Reader;
use crate::cache::pools::Watched;
use crate::cache::stamp::Stamp;

/// A little less than Redis remembers a nil, so that a record which is missing sooner must have been lost.
pub const MEMORY: Duration = Duration::from_millis(9900);
/// The records of so many keys take about 1 MiB of Redis.
const MOST_KEYS: usize = 4096;
const MOST_KEY_BYTES: usize = 512 * 1024;
/// As many as a record counts.
const MOST_NILS: usize = 32;
/// So many readers of one build get nil because others are behind them. Any more are a herd.
const SPARE_NILS: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Nil {
    connection: u64,
    shares_connection: bool,
    pub stamp: Stamp,
    pub at: Instant,
    /// The key was still there, and was being refreshed.
    pub refreshes: bool,
}

impl Nil {
    pub fn new(reader: &Reader, stamp: Stamp, at: Instant) -> Self {
        let (connection, shares_connection) = (reader.id.connection, reader.shares_connection);
        Self { connection, shares_connection, stamp, at, refreshes: false }
    }
}

/// The connection that a write came on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Writer {
    pub connection: u64,
    pub shares_connection: bool,
}

/// Waiters were let go without a value.
#[derive(Debug, Clone, Copy)]
pub struct Release {
    pub at: Instant,
    /// Their time was up. Otherwise the build was overdue.
    pub timed_out: bool,
    /// Other requests were behind some of them.
    pub crowded: bool,
    /// The nils that were unanswered before, and the writes that have come since.
    pub earlier_nils: usize,
    pub writes: usize,
    /// It has been held against the rule.
    pub struck: bool,
}

/// What this proxy has allowed during one build.
#[derive(Clone, Default)]
pub struct Allowance {
    spares_used: u32,
    /// The connection that was given the build's first nil.
    builder: Option<u64>,
    /// The connections that were given nil and have not read the key again since.
    may_reread: SmallVec<[u64; 2]>,
    have_reread: SmallVec<[u64; 2]>,
    pub watched: Watched,
}

impl Allowance {
    /// Lets a connection that has been given nil read the key once more. On a shared connection that is most likely
    /// another thread, and so one more build. Only the builder's may do so, and it takes a spare nil if one is left.
    pub fn take_reread(&mut self, reader: &Reader) -> bool {
        let connection = reader.id.connection;
        let may = !reader.shares_connection || self.builder == Some(connection);
        let Some(index) = self.may_reread.iter().position(|known| may && *known == connection) else {
            return false;
        };
        self.have_reread.push(self.may_reread.swap_remove(index));
        self.spares_used += u32::from(reader.shares_connection);
        true
    }

    pub fn take_spare(&mut self) -> bool {
        self.spares_used += 1;
        self.spares_used <= SPARE_NILS
    }
}

pub struct Entry {
    nils: VecDeque<Nil>,
    /// The record and the build that the rest is about.
    build: (u64, u64),
    pub allowance: Allowance,
    release: Option<Release>,
    /// Readers have waited for the build.
    pub waited: bool,
    /// The build's time-out has been counted.
    pub timed_out: bool,
    touched: Instant,
}

impl Entry {
    /// Notes which build is under way, and says whether that is a new one. Each has an allowance of its own. A build of 0
    /// is none, as when a value is arriving.
    pub fn follow(&mut self, build: (u64, u64)) -> bool {
        let is_new = build.1 > 0 && std::mem::replace(&mut self.build, build) != build;
        if is_new {
            (self.allowance, self.release, self.timed_out) = (Allowance::default(), None, false);
        }
        is_new
    }

    /// `builds` says that it is the first nil of its build.
    pub fn add(&mut self, nil: Nil, builds: bool) {
        let Allowance { builder, may_reread, have_reread, .. } = &mut self.allowance;
        let is_new = !may_reread.contains(&nil.connection) && !have_reread.contains(&nil.connection);
        *builder = builds.then_some(nil.connection).or(*builder);
        may_reread.extend((is_new && may_reread.len() < MOST_NILS).then_some(nil.connection));
        self.nils.retain(|old| old.at + MEMORY > nil.at);
        if self.nils.len() < MOST_NILS {
            self.nils.push_back(nil);
        }
    }

    /// Takes out the nil that a write most likely answers: its thread's latest, its connection's oldest, or the oldest.
    pub fn take(&mut self, writer: Writer, now: Instant) -> Option<(Nil, Author)> {
        self.nils.retain(|nil| nil.at + MEMORY > now);
        let is_own = |nil: &Nil| nil.connection == writer.connection;
        let threads = self.nils.iter().rposition(|nil| is_own(nil) && !nil.shares_connection);
        let nil = self.nils.remove(threads.or(self.nils.iter().position(is_own)).unwrap_or(0))?;
        let sure = threads.is_some() && !writer.shares_connection;
        let is_only_round = self.nils.iter().all(|other| !is_own(other) || other.stamp == nil.stamp);
        Some((nil, Author { stamp: nil.stamp, own: sure || (is_own(&nil) && is_only_round), sure }))
    }

    /// Notes that the build has ended, and says whether readers waited for it and whether some were let go.
    pub fn note_write(&mut self) -> (bool, Option<Release>) {
        self.allowance = Allowance::default();
        self.release.iter_mut().for_each(|release| release.writes += 1);
        (std::mem::take(&mut self.waited), self.release)
    }

    pub fn note_struck(&mut self) {
        self.release.iter_mut().for_each(|release| release.struck = true);
    }

    /// Notes that a waiter is let go, before its nil is added.
    pub fn note_release(&mut self, at: Instant, timed_out: bool, crowded: bool) {
        let first =
            Release { at, timed_out, crowded, earlier_nils: self.nils.len(), writes: 0, struck: false };
        self.release = Some(match self.release {
            Some(old) if old.timed_out == timed_out => Release { at, crowded: crowded || old.crowded, ..old },
            Some(old) => Release { crowded: crowded || old.crowded, ..first },
            None => first,
        });
    }

    /// Puts back a nil that the write turned out not to answer.
    pub fn put_back(&mut self, nil: Nil) {
        self.nils.push_front(nil);
    }

    /// Says, once, whether a refresh of the key is unanswered.
    pub fn take_refresh(&mut self, now: Instant) -> bool {
        self.nils.iter_mut().any(|nil| std::mem::take(&mut nil.refreshes) && nil.at + MEMORY > now)
    }

    /// The id of the record that counts the nils, and how many they are.
    pub fn unanswered(&self, now: Instant) -> Option<(u64, usize)> {
        let latest = self.nils.back().filter(|nil| nil.at + MEMORY > now)?;
        Some((self.nils.front()?.stamp.record, self.nils.len())).filter(|_| latest.stamp.record > 0)
    }

    /// Notes that the nils of a lost record are now counted in another, as older than all its own.
    pub fn move_to(&mut self, record: u64) {
        let lost = self.nils.iter_mut().filter(|nil| nil.stamp.record != record);
        lost.for_each(|nil| nil.stamp = Stamp { record, round: 0 });
    }
}

#[derive(Default)]
pub struct Ledger {
    entries: LinkedHashMap<Bytes, Entry>,
    key_bytes: usize,
}

impl Ledger {
    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Option<&mut Entry> {
        self.entries.get_mut(key)
    }

    /// A key's entry, which is made the newest. [`Self::trim`] must follow.
    pub fn touch(&mut self, key: &Bytes, now: Instant) -> &mut Entry {
        let old = self.remove(key);
        self.key_bytes += key.len();
        let new = || Entry {
            nils: VecDeque::new(),
            build: (0, 0),
            allowance: Allowance::default(),
            release: None,
            waited: false,
            timed_out: false,
            touched: now,
        };
        self.entries.entry(key.clone()).or_insert(Entry { touched: now, ..old.unwrap_or_else(new) })
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        self.entries.remove(key).inspect(|_| self.key_bytes -= key.len())
    }

    /// Drops the entries that are too old or too many. Gives the keys of the latter, whose records must go too.
    pub fn trim(&mut self, fill_timeout: Duration, now: Instant) -> Vec<Bytes> {
        let mut dropped = Vec::new();
        while let Some((key, entry)) = self.entries.front().filter(|_| self.entries.len() > 1) {
            let key = key.clone();
            if now < entry.touched + MEMORY.max(fill_timeout) {
                if self.entries.len() <= MOST_KEYS && self.key_bytes <= MOST_KEY_BYTES {
                    break;
                }
                dropped.push(key.clone());
            }
            self.remove(&key);
        }
        dropped
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Bytes, &Entry)> {
        self.entries.iter()
    }
}

//! What this proxy keeps for one rule that the client fills. It outlives a reload that leaves the rule as it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::history::History;
use super::ledger::{Ledger, Nil};
use super::refreshes::{self, Refreshes};
use crate::cache::answer::Reader;
use crate::cache::stamp::Stamp;
use crate::telemetry::RuleMetrics;

pub struct Builds {
    pub fill_timeout: Duration,
    pub refreshes: Refreshes,
    ledger: Mutex<Ledger>,
    history: Mutex<History>,
    /// Each key that readers wait for holds a copy of this.
    awaited: Arc<()>,
}

impl Builds {
    pub fn new(rule: String, fill_timeout: Duration, metrics: Arc<RuleMetrics>) -> Self {
        let history = Mutex::new(History::new(rule, fill_timeout, metrics));
        Self {
            fill_timeout,
            refreshes: Refreshes::default(),
            ledger: Mutex::default(),
            history,
            awaited: Arc::new(()),
        }
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Counts a key among those that readers wait for, until the result is dropped.
    pub(super) fn count_awaited(&self) -> Arc<()> {
        self.awaited.clone()
    }

    /// If this proxy has given nils for the key that are unanswered, the record that counts them and how many they are.
    #[inline]
    pub fn unanswered(&self, key: &[u8], now: Instant) -> Option<(u64, usize)> {
        self.ledger().get(key)?.unanswered(now)
    }

    /// The keys with such nils.
    pub(in crate::cache) fn unanswered_keys(&self, now: Instant) -> Vec<Bytes> {
        self.ledger().iter().filter_map(|(key, entry)| entry.unanswered(now).map(|_| key.clone())).collect()
    }

    pub(in crate::cache) fn note_restored(&self, key: &[u8], record: u64) {
        self.ledger().get(key).into_iter().for_each(|entry| entry.move_to(record));
    }

    /// Says, once, whether a reader has been given nil for the key although it is there.
    pub fn take_refresh(&self, key: &[u8], now: Instant) -> bool {
        self.ledger().get(key).is_some_and(|entry| entry.take_refresh(now))
    }

    /// Notes that a reader is given the nil of a refresh.
    pub fn note_refresh(&self, key: &[u8], reader: &Reader, stamp: Stamp) {
        let mut nil = Nil::new(reader, stamp, reader.since);
        nil.refreshes = true;
        self.ledger().touch(&Bytes::copy_from_slice(key), reader.since).add(nil, true);
    }

    /// How long before its end a slow key's refresh may begin.
    pub fn refresh_window(&self) -> Duration {
        refreshes::window(self.history().slow_build().unwrap_or_default())
    }
}

//! Checks that an old value never stays, and that no reader who came after an invalidation is woken with one.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;

use super::contents::{Contents, Span};
use super::history::Stamp;
use crate::simulation::executor::now;
use crate::simulation::scenario::is_client_filled;

/// An old value is gone so long after the invalidation's acknowledgement, or so long after it was stored if that is later.
const GONE_AFTER_INVALIDATION: Duration = Duration::from_secs(2);
const GONE_AFTER_STORE: Duration = Duration::from_secs(1);
/// The promise is for fills that come within 10 s of their miss. This leaves time for the round trips.
const LONGEST_BUILD: Duration = Duration::from_millis(9800);

/// How a value that was loaded, or that answers a miss, was made.
#[derive(Debug, Clone, Copy)]
pub struct Making {
    /// When the read that missed was sent, and when the database was read.
    pub asked: Duration,
    pub read: Duration,
}

/// A delete, a flush or a purge that has been acknowledged.
#[derive(Debug)]
struct Invalidation {
    sent: Duration,
    acknowledged: Duration,
    /// When the change that it stands for shows in the database. What was read before that is old.
    commit: Duration,
}

#[derive(Default)]
pub struct OldValues {
    makings: HashMap<Stamp, Making>,
    invalidations: HashMap<String, Vec<Invalidation>>,
    /// When Redis ran each delete of a key or took its mark, and when it ran each flush.
    deletes: HashMap<String, Vec<Duration>>,
    flushes: Vec<Duration>,
    /// When each key first gave a nil that its record does not count one by one.
    uncounted: HashMap<String, Duration>,
    /// When something first happened that the promise does not cover.
    void_from: Option<Duration>,
}

impl OldValues {
    pub fn made(&mut self, version: Stamp, making: Making) {
        self.makings.insert(version, making);
    }

    /// Notes an acknowledgement.
    pub fn invalidated(&mut self, key: &str, sent: Duration, commit: Duration) {
        self.invalidations.entry(key.into()).or_default().push(Invalidation {
            sent,
            acknowledged: now(),
            commit,
        });
    }

    pub fn forget(&mut self, version: Stamp) {
        self.makings.remove(&version);
    }

    pub fn deleted(&mut self, key: &str) {
        self.deletes.entry(key.into()).or_default().push(now());
    }

    pub fn flushed(&mut self) {
        self.flushes.push(now());
    }

    pub fn gave_uncounted_nil(&mut self, key: &str) {
        self.uncounted.entry(key.into()).or_insert(now());
    }

    pub fn void_promise(&mut self) {
        self.void_from.get_or_insert(now());
    }

    /// Checks a reader that has waited since this time and is now told to read again.
    pub fn check_wake(&self, key: &str, since: Duration, contents: &Contents) {
        let is_old = |span: &Span| {
            self.suspects(key, span).any(|(made, it)| {
                made.read < it.sent && it.acknowledged < since && !self.is_mistaken(key, made, span, contents)
            })
        };
        let mut values = contents.since(key, since).filter(|span| span.version.is_some()).peekable();
        assert!(
            self.void_from.is_some() || values.peek().is_none() || !values.all(is_old),
            "a reader who missed {key} at {since:?} is woken with a value from before an invalidation"
        );
    }

    /// Checks a whole run, and gives the number of old values that were stored in it.
    pub fn check_lives(&self, contents: &Contents, lateness: Duration) -> u64 {
        let mut old_values = 0;
        for (key, span) in contents.all() {
            // A flush erases the mark of a delete whose transaction is still open.
            let is_covered = |made: &Making, it: &Invalidation| !self.was_flushed(it.sent..=made.read);
            let mut causes =
                self.suspects(key, span).filter(|(made, it)| made.read < it.commit && is_covered(made, it));
            let Some((made, cause)) = causes.find(|(_, it)| it.sent < span.until) else { continue };
            // Each further delete of the key begins `settle` again.
            let deletes =
                self.deletes.get(key).into_iter().flatten().filter(|time| **time <= span.from + lateness);
            let latest = deletes.copied().fold(cause.acknowledged, Duration::max);
            let deadline = (latest + GONE_AFTER_INVALIDATION).max(span.from + GONE_AFTER_STORE) + lateness;
            if self.void_from.is_none_or(|time| deadline < time)
                && !self.is_mistaken(key, made, span, contents)
            {
                old_values += u64::from(cause.acknowledged < span.until);
                let Span { version, from, until } = span;
                assert!(
                    until <= &deadline,
                    "{key} kept {version:?} from {from:?} to {until:?}: {made:?}, {cause:?}"
                );
            }
        }
        old_values
    }

    fn was_flushed(&self, times: RangeInclusive<Duration>) -> bool {
        self.flushes.iter().any(|time| times.contains(time))
    }

    /// Whether a write with no counted nil of its own may have overtaken this build. The proxy takes such a write for the
    /// builder's, and may then take the builder's for a new one. If a flush erases what the record knew of that, it may
    /// also have overtaken an earlier builder, whose write is in turn taken for this one's.
    fn is_mistaken(&self, key: &str, made: Making, span: &Span, contents: &Contents) -> bool {
        let has_uncounted = self.uncounted.get(key).is_some_and(|time| *time < span.from);
        let earlier = if self.was_flushed(made.asked..=span.from) { LONGEST_BUILD } else { Duration::ZERO };
        let from = made.asked.saturating_sub(earlier);
        let meanwhile = contents.since(key, from).take_while(|other| other.version != span.version);
        let mut writes = meanwhile.filter(|other| other.from >= from).filter_map(|other| other.version);
        is_client_filled(key) && writes.any(|version| has_uncounted || !self.makings.contains_key(&version))
    }

    /// The making of a value that the promise covers, with each invalidation of its key.
    fn suspects(&self, key: &str, span: &Span) -> impl Iterator<Item = (Making, &Invalidation)> {
        let made = span.version.and_then(|version| self.makings.get(&version));
        let made = made.filter(|made| span.from < made.asked + LONGEST_BUILD);
        self.invalidations.get(key).into_iter().flatten().filter_map(move |it| Some((*made?, it)))
    }
}

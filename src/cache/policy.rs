//! When a value expires, and in what form it is stored and served. Time and chance come in as arguments.

use std::time::Duration;

use bytes::Bytes;

use super::envelope::{self, Envelope};
use crate::config::{Policy, StaleFor};

/// `stale_for = "forever"` for a raw value, which needs a TTL to tell its age by: a hundred years.
pub(super) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// How far ahead a stale envelope's time is moved: past the reply's journey and a small skew of clocks.
const ENVELOPE_GRACE_MS: i64 = 3000;

/// How long a value stays fresh.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Life {
    Over,
    Left(Duration),
    /// It is the application's, and never reloaded.
    Endless,
}

/// A value as it goes into Redis.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub bytes: Bytes,
    pub ttl: Option<Duration>,
}

impl Policy {
    /// Whether a value's age matters and only PTTL tells it.
    #[inline]
    pub fn needs_pttl(&self) -> bool {
        !self.envelope && (self.stale_for.is_some() || self.refresh_ahead)
    }

    /// Whether a stored value stands for absence.
    #[inline]
    pub fn means_absence(&self, value: &[u8]) -> bool {
        self.absent_as_empty && value.is_empty()
    }

    /// `now` gives epoch milliseconds. `pttl` is looked at only if `needs_pttl`.
    #[inline]
    pub fn life(&self, value: &[u8], pttl: i64, now: impl FnOnce() -> i64) -> Life {
        let left = if self.envelope {
            Envelope::parse(value, &self.time_zone).map(|envelope| envelope.expires.saturating_sub(now()))
        } else if !self.needs_pttl() || pttl == -1 || self.means_absence(value) {
            None
        } else {
            Some(pttl - self.pttl_with(Duration::ZERO))
        };
        left.map_or(Life::Endless, |left| match u64::try_from(left) {
            Ok(left @ 1..) => Life::Left(Duration::from_millis(left)),
            _ => Life::Over,
        })
    }

    /// Milliseconds until a value stops being fresh, negative once it has. `None` if it never does.
    pub fn expires_in(&self, value: &[u8], pttl: i64, now: i64) -> Option<i64> {
        let envelope = self.envelope.then(|| Envelope::parse(value, &self.time_zone)).flatten();
        let has_stale_time = !self.envelope && !self.means_absence(value);
        let by_ttl = || pttl - if has_stale_time { self.pttl_with(Duration::ZERO) } else { 0 };
        envelope.map(|envelope| envelope.expires.saturating_sub(now)).or_else(|| (pttl >= 0).then(by_ttl))
    }

    /// The PTTL of a raw value that is fresh for `life` more.
    #[inline]
    pub(super) fn pttl_with(&self, life: Duration) -> i64 {
        (self.stale_time() + life).as_millis() as i64
    }

    /// The longest that a load's value, or its absence, stays in Redis.
    pub(super) fn longest_stay(&self) -> Duration {
        (self.ttl + self.stale_time()).max(self.absent_ttl)
    }

    /// What readers get of a value whose life is over, if not the value itself.
    pub fn stale_form(&self, value: &[u8], now: i64) -> Option<Vec<u8>> {
        let envelope = self.envelope.then(|| Envelope::parse(value, &self.time_zone))??;
        Some(envelope.retimed(value, now + ENVELOPE_GRACE_MS))
    }

    /// How long before its expiry a read may refresh a key: three loads, so that a slow one still ends in time.
    pub fn early_window(&self, load_time: Duration) -> Duration {
        if self.refresh_ahead {
            (load_time * 3).max(self.ttl / 10).min(self.shortest_ttl() / 2)
        } else {
            Duration::ZERO
        }
    }

    /// Whether a read with so much life left refreshes. The chance grows from nothing at the start of the window to
    /// certainty at its middle, which spreads the refreshes of keys that were loaded together.
    pub fn refreshes_early(left: Duration, window: Duration, chance: f64) -> bool {
        left < window.mul_f64(0.5 + chance / 2.0)
    }

    /// `settling` is what is left of `settle`. `None` if the value cannot go in an envelope.
    pub fn stored(&self, value: Bytes, settling: Option<Duration>, now: i64, chance: f64) -> Option<Stored> {
        let cut = |ttl: Duration| settling.map_or(ttl, |settling| ttl.min(settling));
        if self.means_absence(&value) {
            return Some(Stored { bytes: value, ttl: Some(cut(self.absent_ttl)) });
        }
        let fresh = self.ttl.mul_f64(1.0 - self.jitter * chance);
        let endless = self.envelope && self.stale_for == Some(StaleFor::Forever) && settling.is_none();
        let ttl = (!endless).then(|| cut(fresh + self.stale_time()));
        let expires = now + cut(fresh).as_millis() as i64;
        Some(Stored {
            bytes: if self.envelope { envelope::wrap(&value, expires)?.into() } else { value },
            ttl,
        })
    }

    fn shortest_ttl(&self) -> Duration {
        self.ttl.mul_f64(1.0 - self.jitter)
    }

    fn stale_time(&self) -> Duration {
        match self.stale_for {
            None => Duration::ZERO,
            Some(StaleFor::Limited(time)) => time,
            Some(StaleFor::Forever) => FOREVER,
        }
    }
}

pub fn epoch_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Strategy;

    const SECOND: Duration = Duration::from_secs(1);

    fn policy() -> Policy {
        Policy {
            strategy: Strategy::Logical,
            ttl: SECOND * 100,
            stale_for: Some(StaleFor::Limited(SECOND * 50)),
            jitter: 0.1,
            refresh_ahead: false,
            absent_ttl: SECOND * 30,
            absent_as_empty: true,
            envelope: false,
            nil_on_error: false,
            settle: Duration::ZERO,
            settle_follows_commits: false,
            near_ttl: None,
            time_zone: jiff::tz::TimeZone::UTC,
        }
    }

    #[test]
    fn a_raw_value_expires_when_only_stale_for_is_left() {
        let life = |value: &[u8], pttl| policy().life(value, pttl, || unreachable!());
        assert_eq!(life(b"v", 51_000), Life::Left(SECOND));
        assert_eq!([life(b"v", 50_000), life(b"v", -2)], [Life::Over; 2]);
        assert_eq!([life(b"v", -1), life(b"", 10)], [Life::Endless; 2]);
    }

    #[test]
    fn the_time_to_expiry_is_negative_for_a_stale_value() {
        let left = |value: &[u8], pttl| policy().expires_in(value, pttl, 0);
        assert_eq!([left(b"v", 51_000), left(b"v", 49_000)], [Some(1000), Some(-1000)]);
        assert_eq!([left(b"", 10), left(b"v", -1)], [Some(10), None]);
    }

    #[test]
    fn jitter_shortens_and_settling_cuts() {
        let ttl = |value: &'static str, settling, chance| {
            policy().stored(value.into(), settling, 0, chance).unwrap().ttl
        };
        assert_eq!([ttl("v", None, 0.0), ttl("v", None, 1.0)], [Some(SECOND * 150), Some(SECOND * 140)]);
        assert_eq!([ttl("v", Some(SECOND), 0.5), ttl("", Some(SECOND), 0.5)], [Some(SECOND); 2]);
        assert_eq!(ttl("", None, 0.5), Some(SECOND * 30));
    }

    #[test]
    fn an_envelope_carries_its_own_time() {
        let policy = Policy { envelope: true, stale_for: Some(StaleFor::Forever), ..policy() };
        let stored = policy.stored("1".into(), None, 5, 0.0).unwrap();
        assert_eq!(stored, Stored { bytes: r#"{"data":1,"expireTime":100005}"#.into(), ttl: None });
        assert_eq!(policy.life(&stored.bytes, -1, || 99_005), Life::Left(SECOND));
        assert_eq!(policy.life(&stored.bytes, -1, || 100_005), Life::Over);
        assert_eq!(policy.life(b"other", 1, || 0), Life::Endless);
        assert_eq!(policy.stale_form(&stored.bytes, 200_000).unwrap(), br#"{"data":1,"expireTime":203000}"#);
    }

    #[test]
    fn a_slower_load_starts_its_refresh_earlier() {
        let policy = Policy { refresh_ahead: true, ..policy() };
        let windows = [0, 10, 60].map(|load| policy.early_window(SECOND * load).as_secs());
        assert_eq!(windows, [10, 30, 45]);
        let refreshes = |left, chance| Policy::refreshes_early(SECOND * left, SECOND * 10, chance);
        assert!(refreshes(4, 0.0) && refreshes(7, 0.9) && !refreshes(7, 0.1) && !refreshes(10, 1.0));
    }
}

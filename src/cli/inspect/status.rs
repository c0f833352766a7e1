//! What a key and its side keys come to. This is also the form of `inspect --json`.

use std::time::Duration;

use serde::Serialize;

use crate::cache::{Record, SideRecords};
use crate::cli::output::printable;
use crate::config::{FilledBy, Rule};

/// What the key itself holds.
pub enum Stored {
    Nothing,
    /// `pttl` is -1 without a TTL.
    Value {
        value: Vec<u8>,
        pttl: i64,
    },
    /// A hash, a list or the like.
    OtherType {
        pttl: i64,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Fresh,
    Stale,
    Loading,
    Absent,
    Failed,
    #[default]
    Missing,
}

#[derive(Default, Serialize)]
pub struct Status {
    pub key: String,
    pub db: u32,
    pub rule: Option<String>,
    pub filled_by: Option<&'static str>,
    pub state: State,
    pub other_type: bool,
    pub size: Option<usize>,
    /// An upper bound. Nothing records when a value was stored, and jitter may have shortened its `ttl`.
    pub age_ms: Option<u64>,
    pub fresh_for_ms: Option<u64>,
    pub expired_for_ms: Option<u64>,
    /// Until Redis drops the value, or the remembered absence.
    pub ttl_ms: Option<u64>,
    pub lease: Option<Lease>,
    pub failure: Option<LoadFailure>,
    /// After a build that timed out, for how long readers are not held.
    pub unbuilt_for_ms: Option<u64>,
    pub settling_ms: Option<u64>,
}

#[derive(Serialize)]
pub struct Lease {
    pub holder: &'static str,
    pub left_ms: u64,
}

#[derive(Serialize)]
pub struct LoadFailure {
    pub cause: String,
    pub count: u32,
    pub age_ms: u64,
}

impl Status {
    /// `now` is in epoch milliseconds.
    pub fn new(
        key: &[u8],
        db: u32,
        rule: Option<&Rule>,
        stored: &Stored,
        side: SideRecords,
        now: i64,
    ) -> Self {
        let mut status = Self {
            key: printable(key),
            db,
            rule: rule.map(|rule| rule.name.clone()),
            filled_by: rule.map(|rule| if rule.origin().is_some() { "loader" } else { "client" }),
            settling_ms: side.settling.map(millis),
            ..Self::default()
        };
        // Each of these counts for more than the one before, as it does for a reader.
        if let Some((record, left)) = side.record {
            status.add_record(rule, record, left);
        }
        match stored {
            Stored::Value { value, pttl } => status.add_value(rule, value, *pttl, now),
            Stored::OtherType { pttl } if status.filled_by == Some("client") => {
                status.ttl_ms = u64::try_from(*pttl).ok();
                (status.state, status.other_type, status.fresh_for_ms) = (State::Fresh, true, status.ttl_ms);
            }
            Stored::OtherType { .. } => (status.state, status.other_type) = (State::Missing, true),
            Stored::Nothing => {}
        }
        status
    }

    fn add_record(&mut self, rule: Option<&Rule>, record: Record, left: Duration) {
        let lease = |holder, left| (State::Loading, Some(Lease { holder, left_ms: millis(left) }));
        match record {
            Record::Lease => (self.state, self.lease) = lease("a proxy", left),
            Record::Building(age) => match rule.map(|rule| &rule.filled_by) {
                Some(&FilledBy::Client { fill_timeout }) if age < fill_timeout => {
                    (self.state, self.lease) = lease("a client", fill_timeout - age);
                }
                _ => self.unbuilt_for_ms = Some(millis(left)),
            },
            Record::Absent => (self.state, self.ttl_ms) = (State::Absent, Some(millis(left))),
            Record::Failed { count, cause, age } => {
                (self.state, self.failure) =
                    (State::Failed, Some(LoadFailure { cause, count, age_ms: millis(age) }));
            }
            // Readers get such a value as if it were in the key.
            Record::Kept { size } => {
                (self.state, self.size) = (State::Fresh, Some(size));
                (self.fresh_for_ms, self.ttl_ms) = (Some(millis(left)), Some(millis(left)));
            }
        }
    }

    fn add_value(&mut self, rule: Option<&Rule>, value: &[u8], pttl: i64, now: i64) {
        (self.size, self.ttl_ms) = (Some(value.len()), u64::try_from(pttl).ok());
        let Some(policy) = rule.filter(|rule| rule.origin().is_some()).map(|rule| &rule.policy) else {
            (self.state, self.fresh_for_ms) = (State::Fresh, self.ttl_ms);
            return;
        };
        if policy.means_absence(value) {
            (self.state, self.fresh_for_ms) = (State::Absent, self.ttl_ms);
            return;
        }
        let expires_in = policy.expires_in(value, pttl, now);
        // More time left than `ttl` gives no age: the application stored that value.
        self.age_ms = expires_in.and_then(|left| millis(policy.ttl).checked_add_signed(left.checked_neg()?));
        (self.state, self.fresh_for_ms, self.expired_for_ms) = match expires_in {
            Some(left @ ..=0) => (State::Stale, None, Some(left.unsigned_abs())),
            Some(left) => (State::Fresh, Some(left.unsigned_abs()), None),
            None => (State::Fresh, self.ttl_ms, None),
        };
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

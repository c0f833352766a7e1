//! What a fetch came to, in the form that is stored and the form that readers get.

use std::time::Duration;

use bytes::Bytes;
use tracing::warn;

use super::commit::Ending;
use super::lease::FAILURE_MEMORY;
use crate::cache::action::{Context, FetchResult};
use crate::cache::answer::{Answer, Failure};
use crate::cache::call::token;
use crate::cache::policy::Stored;
use crate::cache::rules::Rule;
use crate::cache::stamp::Guard;
use crate::telemetry::Outcome;

pub enum Loaded {
    Value(Stored),
    Absent,
    /// A failure that any proxy would have met.
    Failed(Failure),
    /// A failure that is only this proxy's, such as its full queue.
    FailedHere(Failure),
}

impl Loaded {
    /// `settling` is the most that the result may live, if it may be old.
    pub fn new(rule: &Rule, fetched: FetchResult, settling: Option<Duration>, cx: &mut Context) -> Self {
        let policy = rule.policy();
        let value = match fetched {
            Err(error) if error.is_local() => return Self::FailedHere(error.into()),
            Err(error) => return Self::Failed(error.into()),
            Ok(value) => value.or_else(|| policy.absent_as_empty.then(Bytes::new)),
        };
        let Some(value) = value.filter(|value| !(policy.means_absence(value) && policy.absent_ttl.is_zero()))
        else {
            return Self::Absent;
        };
        let Some(stored) = policy.stored(value, settling, cx.epoch_millis, cx.random.f64()) else {
            warn!(rule = rule.config.name, "a load failed: {}", Failure::NotText);
            return Self::Failed(Failure::NotText);
        };
        Self::Value(stored)
    }

    pub fn ending(&self, rule: &Rule, settling: Option<Duration>, guard: Option<Guard>) -> Ending {
        match self {
            Self::Value(stored) => Ending::Value(stored.clone(), guard),
            Self::Absent => match rule.policy().absent_ttl.min(settling.unwrap_or(Duration::MAX)) {
                Duration::ZERO => Ending::AbsentOnce(rule.lease_ttl()),
                time => Ending::Absent(time),
            },
            Self::Failed(failure) => Ending::Failed(failure.clone()),
            Self::FailedHere(_) => Ending::Release,
        }
    }

    /// The guard for a value that may be old, however short its TTL, or whose life `settling` has cut short.
    pub fn guard(&self, may_be_old: bool, settling: Option<Duration>, cx: &mut Context) -> Option<Guard> {
        let Self::Value(Stored { ttl: Some(ttl), .. }) = self else { return None };
        (may_be_old || settling == Some(*ttl)).then(|| Guard { id: token(cx.random.u64(..)), after: *ttl })
    }

    /// How long it stays in Redis at most, unless it is a value that lasts.
    pub fn short_stay(&self, rule: &Rule) -> Option<Duration> {
        let policy = rule.policy();
        match self {
            Self::Value(stored) => policy.means_absence(&stored.bytes).then_some(policy.absent_ttl),
            Self::Absent => Some(policy.absent_ttl),
            Self::Failed(_) | Self::FailedHere(_) => Some(FAILURE_MEMORY),
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::FailedHere(_))
    }

    pub fn answer(&self, rule: &Rule, stored: bool) -> Answer {
        match self {
            Self::Value(value) => value_answer(rule, value.bytes.clone(), Outcome::Loaded, stored),
            Self::Absent => absent_answer(rule),
            Self::Failed(failure) | Self::FailedHere(failure) => Answer::Failed(failure.clone()),
        }
    }
}

pub fn value_answer(rule: &Rule, bytes: Bytes, outcome: Outcome, stored: bool) -> Answer {
    let outcome = if rule.policy().means_absence(&bytes) { Outcome::Absent } else { outcome };
    Answer::Value { bytes, outcome, stored }
}

pub fn absent_answer(rule: &Rule) -> Answer {
    if rule.policy().absent_as_empty {
        value_answer(rule, Bytes::new(), Outcome::Absent, false)
    } else {
        Answer::Absent
    }
}

//! The end of a lease: the command that stores what was loaded, and its reply.

use std::time::{Duration, Instant};

use bb8_redis::redis::RedisWrite;

use super::lease::{DOUBT_MARGIN, FAILURE_MEMORY, Lease};
use crate::cache::answer::Failure;
use crate::cache::call::{Call, Redis, Script, is_migration, millis, parse, time_left};
use crate::cache::keys::{Key, Side};
use crate::cache::policy::Stored;
use crate::cache::stamp::Guard;
use crate::upstream::{CallError, Purpose};

static COMMIT: Script = Script::new(include_str!("commit.lua"));

/// How long a value waits in the side key because its slot was migrating. The key is loaded again after that.
const KEPT_FOR: Duration = Duration::from_secs(5);
/// Redis and the proxy each round a time to whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);
/// The most digits that a TTL has.
const TTL_DIGITS: usize = 20;

/// What a lease leaves behind.
pub enum Ending {
    /// With the guard that it needs, if its life was cut short.
    Value(Stored, Option<Guard>),
    /// Absence that is remembered for so long.
    Absent(Duration),
    /// Absence that only those who waited for this lease are told of, within so long.
    AbsentOnce(Duration),
    Failed(Failure),
    /// Nothing, so that the next proxy that looks takes the lease.
    Release,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Accepted,
    /// No write came between, but the key does not hold the value: Redis is full, or the slot is migrating.
    Unstored,
    /// A write came between, or the lease ran out.
    Refused,
}

pub struct Committed {
    pub verdict: Verdict,
    /// Why Redis did not take the value.
    pub store_error: Option<CallError>,
    /// Why Redis did not take the message that wakes the other proxies.
    pub publish_error: Option<CallError>,
}

pub struct Commit {
    /// Its `replaced` is `None` once the key is to be left alone.
    lease: Lease,
    ending: Ending,
    /// Whether the old value may have run out by itself, in which case its absence is no sign of a deletion.
    may_be_gone: bool,
}

impl Commit {
    pub fn new(mut lease: Lease, ending: Ending, now: Instant) -> Self {
        if matches!(ending, Ending::Failed(_) | Ending::Release) {
            lease.replaced = None;
        }
        let life = lease.replaced.as_ref().and_then(|(_, pttl)| time_left(*pttl));
        let may_be_gone = life.is_some_and(|life| now + ROUNDING >= lease.asked_at + life);
        Self { lease, ending, may_be_gone }
    }

    /// What takes the lease's place in the side key, and for how long.
    fn record(&self) -> (Vec<u8>, Duration) {
        let Lease { token, failures, replaced, .. } = &self.lease;
        match &self.ending {
            // Checking the lease and then writing the key would let a write slip between. The side key takes both at
            // once.
            Ending::Value(Stored { bytes, ttl }, _) if replaced.is_none() => {
                ([b"V", &bytes[..]].concat(), ttl.map_or(KEPT_FOR, |ttl| ttl.min(KEPT_FOR)))
            }
            Ending::Value(..) | Ending::Release => (Vec::new(), Duration::ZERO),
            Ending::Absent(time) => (b"A".into(), *time),
            Ending::AbsentOnce(time) => (format!("N{token}").into(), *time),
            Ending::Failed(cause) => {
                (format!("F{}:{cause}", failures.saturating_add(1)).into(), FAILURE_MEMORY)
            }
        }
    }

    fn value(&self) -> Option<&Stored> {
        if let Ending::Value(stored, _) = &self.ending { Some(stored) } else { None }
    }

    fn call(&self, key: &Key) -> Call {
        let purpose = Purpose::for_value(self.value().map_or(0, |stored| stored.bytes.len()));
        let (side, (record, record_for)) = (key.side(Side::Lease), self.record());
        let common = (&self.lease.token, key.wake_up(), record, millis(record_for));
        let Some(replaced) = &self.lease.replaced else {
            return COMMIT.call_at(purpose, key, &[&side], common);
        };
        let doubt = match &self.ending {
            Ending::Value(_, Some(guard)) => (guard.id, millis(guard.after + DOUBT_MARGIN)),
            _ => (0, 0),
        };
        let keys = [&side[..], key.name(), &key.side(Side::Doubt)];
        let mut call = COMMIT.call_at(purpose, key, &keys, (common, replaced, self.may_be_gone, doubt));
        if let Some(Stored { bytes, ttl }) = self.value() {
            // Without room for the TTL, adding it would double the command's buffer.
            call.command.reserve_space_for_args([bytes.len(), TTL_DIGITS]);
            call.command.arg(&bytes[..]).arg(ttl.map(millis));
        }
        call
    }

    pub async fn run(mut self, redis: &dyn Redis, key: &Key) -> Result<Committed, CallError> {
        let mut reply = redis.call(self.call(key)).await;
        if is_migration(&reply) && self.lease.replaced.take().is_some() {
            reply = redis.call(self.call(key)).await;
        }
        let (verdict, store_error, publish_error): (String, String, String) = parse(reply)?;
        let verdict = match verdict.as_str() {
            "accepted" if self.value().is_some() && self.lease.replaced.is_none() => Verdict::Unstored,
            "accepted" => Verdict::Accepted,
            "unstored" => Verdict::Unstored,
            "refused" => Verdict::Refused,
            _ => return Err(CallError::Malformed),
        };
        let (store_error, publish_error) = (refusal(&store_error), refusal(&publish_error));
        Ok(Committed { verdict, store_error, publish_error })
    }
}

/// An error that the script caught and passed on as text, which is empty if there was none.
fn refusal(text: &str) -> Option<CallError> {
    let (code, detail) = text.split_once(' ')?;
    Some(CallError::Refused { code: code.into(), detail: detail.into() })
}

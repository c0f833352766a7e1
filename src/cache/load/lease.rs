//! The right to load one key, held in a side key: the commands that take and renew it, and their replies.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::cache::call::{Call, CallResult, Content, Redis, Script, is_migration, millis, parse, time_left};
use crate::cache::keys::{Key, Side};
use crate::cache::rules::Rule;
use crate::upstream::{CallError, Purpose};

static ACQUIRE: Script = Script::new(include_str!("acquire.lua"));
static RENEW: Script = Script::new(include_str!("renew.lua"));

/// How long a failure's record lasts. Its age is read from its TTL, and it outlives the longest pause so that the
/// next failure can count on from it.
pub const FAILURE_MEMORY: Duration = Duration::from_secs(10);
/// The note of a doubt outlives its value's limit by this, for a guard that comes late.
pub const DOUBT_MARGIN: Duration = Duration::from_secs(10);

/// Which value a look has no use for. Redis does not send that one, and a load may replace it.
#[derive(Debug, Clone, PartialEq)]
pub enum Outdated {
    /// Any value with at most this PTTL, but for the empty one, which may stand for absence.
    ByAge(i64),
    /// The value with this digest, unless its PTTL has grown.
    Exactly { digest: String, pttl: i64 },
    /// Only the value itself can tell, as with an envelope. It is sent once the lease is free, or its PTTL has grown.
    Unread(Option<i64>),
}

impl Outdated {
    pub fn exactly(value: &[u8], pttl: i64) -> Self {
        Self::Exactly { digest: sha1_smol::Sha1::from(value).hexdigest(), pttl }
    }

    fn arguments(&self) -> (String, &str) {
        match self {
            Self::ByAge(pttl) => (pttl.to_string(), "*"),
            Self::Exactly { digest, pttl } => (pttl.to_string(), digest),
            Self::Unread(pttl) => (pttl.map_or_else(String::new, |pttl| pttl.to_string()), ""),
        }
    }

    /// The script's judgement, for when the script cannot reach the key.
    fn covers(&self, value: &[u8], pttl: i64) -> bool {
        let aged = |old: i64| pttl <= old && (pttl < 0) == (old < 0);
        match self {
            Self::ByAge(old) => aged(*old) && !value.is_empty(),
            Self::Exactly { pttl: old, .. } => aged(*old) && Self::exactly(value, *old) == *self,
            Self::Unread(_) => false,
        }
    }
}

pub enum Found {
    Present {
        value: Bytes,
        pttl: i64,
        settling: bool,
    },
    /// A value that waits in the side key.
    Kept(Bytes),
    /// The key holds something other than a string.
    Foreign,
    Absent,
    Failed(String),
    Held {
        token: String,
        /// When the lease runs out unless it is renewed, or a little earlier.
        until: Instant,
        /// Of the key itself.
        pttl: i64,
    },
    Acquired(Lease),
}

/// A lease that this proxy took, and how things stood then.
pub struct Lease {
    pub token: String,
    /// When it was asked for, which is a little before Redis gave it.
    pub asked_at: Instant,
    /// When `settle` is up, if it was running.
    pub settles_at: Option<Instant>,
    /// How many loads in a row had failed.
    pub failures: u32,
    /// The digest, empty if there was no value, and the PTTL of the key. `None` if the script could not reach the key,
    /// which must then not be written.
    pub replaced: Option<(String, i64)>,
}

impl Lease {
    pub fn replaces_value(&self) -> bool {
        self.replaced.as_ref().is_some_and(|(digest, _)| !digest.is_empty())
    }

    /// Whether the key was seen to have no value.
    pub fn found_nothing(&self) -> bool {
        self.replaced.as_ref().is_some_and(|(digest, _)| digest.is_empty())
    }

    /// Its reply says whether the lease still stood.
    pub fn renew(&self, key: &Key, lease_ttl: Duration) -> Call {
        RENEW.call_at(Purpose::Renewal, key, &[&key.side(Side::Lease)], (&self.token, millis(lease_ttl)))
    }
}

/// Looks at a key, and takes its lease if it needs a load that nobody runs.
pub struct Look {
    token: String,
    /// The token of the holder last seen.
    awaited: String,
    outdated: Outdated,
    lease_ttl: Duration,
    settles: bool,
    asked_at: Instant,
}

impl Look {
    pub fn new(rule: &Rule, token: String, awaited: String, outdated: Outdated, now: Instant) -> Self {
        let (lease_ttl, settles) = (rule.lease_ttl(), !rule.policy().settle.is_zero());
        Self { token, awaited, outdated, lease_ttl, settles, asked_at: now }
    }

    pub async fn run(self, redis: &dyn Redis, key: &Key) -> Result<Found, CallError> {
        let together = {
            let keys =
                [&key.side(Side::Lease)[..], key.name(), &key.side(Side::Doubt), &key.side(Side::Settle)];
            self.acquire(key, if self.settles { &keys } else { &keys[..3] })
        };
        let reply = redis.call(together).await;
        if is_migration(&reply) { self.run_key_by_key(redis, key).await } else { self.found(reply) }
    }

    /// While a slot migrates, no script can reach two keys.
    async fn run_key_by_key(self, redis: &dyn Redis, key: &Key) -> Result<Found, CallError> {
        match Content::read(redis, key, key.name()).await? {
            Content::Foreign => return Ok(Found::Foreign),
            Content::Value { value, pttl } if !self.outdated.covers(&value, pttl) => {
                return Ok(Found::Present { value: value.into(), pttl, settling: false });
            }
            _ => {}
        }
        let mut found = self.found(redis.call(self.acquire(key, &[&key.side(Side::Lease)])).await)?;
        if let Found::Acquired(lease) = &mut found {
            lease.replaced = None;
            if self.settles
                && let Content::Value { pttl, .. } =
                    Content::read(redis, key, &key.side(Side::Settle)).await?
            {
                lease.settles_at = time_left(pttl).map(|left| self.asked_at + left);
            }
        }
        Ok(found)
    }

    fn acquire(&self, key: &Key, keys: &[&[u8]]) -> Call {
        let lease = (&self.token, millis(self.lease_ttl), &self.awaited, millis(FAILURE_MEMORY));
        ACQUIRE.call_at(Purpose::Load, key, keys, (lease, self.outdated.arguments(), millis(DOUBT_MARGIN)))
    }

    fn found(&self, reply: CallResult) -> Result<Found, CallError> {
        let (state, text, number, pttl, settling): (String, Vec<u8>, i64, i64, i64) = parse(reply)?;
        let settling = time_left(settling);
        let string = || String::from_utf8_lossy(&text).into_owned();
        Ok(match state.as_str() {
            "present" => Found::Present { value: text.into(), pttl, settling: number == 1 },
            "kept" => Found::Kept(text.into()),
            "foreign" => Found::Foreign,
            "absent" => Found::Absent,
            "failed" => Found::Failed(string()),
            "held" => Found::Held {
                token: string(),
                until: self.asked_at + time_left(number).unwrap_or_default(),
                pttl,
            },
            "acquired" => Found::Acquired(Lease {
                token: self.token.clone(),
                asked_at: self.asked_at,
                settles_at: settling.map(|left| self.asked_at + left),
                failures: number.try_into().unwrap_or(u32::MAX),
                replaced: Some((string(), pttl)),
            }),
            _ => return Err(CallError::Malformed),
        })
    }
}

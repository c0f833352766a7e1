//! The right to load one key, held in a side key in Redis. docs/architecture.md describes the stored format.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bb8_redis::redis::{self, FromRedisValue, ToRedisArgs};
use bytes::Bytes;
use tracing::warn;

use super::policy::Stored;
use super::wake;
use crate::topology::{Topology, slot_of, tag_for};
use crate::upstream::CallError;

/// How long a failure's record lasts. Its age is read from its TTL, and it outlives the longest pause so that the
/// next failure can count on from it.
const FAILURE_MEMORY: Duration = Duration::from_secs(10);
/// How long a value waits in the side key because its slot was migrating. The key is loaded again after that.
const KEPT_FOR: Duration = Duration::from_secs(5);

struct Script(&'static str, LazyLock<String>);

macro_rules! script {
    ($file:literal) => {
        Script(include_str!($file), LazyLock::new(|| sha1_smol::Sha1::from(include_str!($file)).hexdigest()))
    };
}

static ACQUIRE: Script = script!("acquire.lua");
static COMMIT: Script = script!("commit.lua");
static RENEW: Script = script!("renew.lua");

/// One of the proxy's own keys in `slot`. `purpose` is `l` for a lease, `s` for settling and `w` for WAIT's marker.
pub fn side_key(prefix: &str, slot: u16, purpose: char, key: &[u8]) -> Vec<u8> {
    [format!("{prefix}{{{}}}{purpose}:", tag_for(slot)).as_bytes(), key].concat()
}

/// The value that a load is to replace.
#[derive(Debug, Clone)]
pub struct Seen {
    /// Empty if there is no value.
    digest: String,
    pub pttl: i64,
}

pub enum Found {
    Present {
        value: Bytes,
        seen: Seen,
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
    },
    Acquired(Lease),
}

pub struct Lease {
    pub token: String,
    /// When `settle` is up, if it was running as the lease was taken.
    pub settled: Option<Instant>,
    seen: Seen,
    taken: Instant,
    failures: u32,
    /// Taken without a look at the key in the same step, so the key must not be written.
    blind: bool,
}

impl Lease {
    /// Whether the key held an old value when this was taken.
    pub fn replaces(&self) -> bool {
        !self.seen.digest.is_empty()
    }
}

/// What a load came to.
pub enum Ending<'a> {
    Value(&'a Stored),
    /// To be remembered for so long; if not at all, only those who waited for this lease are told.
    Absent(Duration),
    Failed(&'a str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Accepted,
    /// No write came between, but the key does not hold the value: Redis is full, or the slot is migrating.
    Unstored,
    Refused,
}

/// A key and its side keys.
pub struct Site {
    topology: Arc<Topology>,
    pub db: u32,
    pub key: Bytes,
    slot: u16,
}

type Reply = (String, Vec<u8>, String, i64, i64, u32);

impl Site {
    pub fn new(topology: Arc<Topology>, db: u32, key: Bytes) -> Self {
        Self { topology, db, slot: slot_of(&key), key }
    }

    pub fn side(&self, purpose: char) -> Vec<u8> {
        side_key(&self.topology.config().key_prefix, self.slot, purpose, &self.key)
    }

    pub fn lease_ttl(&self) -> Duration {
        self.topology.config().lease_ttl
    }

    pub async fn call<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, CallError> {
        self.topology.call(self.db, self.slot, command).await
    }

    /// A value that is present is reported, unless it is still `replace`. `awaited` is the holder last seen.
    pub async fn acquire(
        &self,
        token: &str,
        awaited: &str,
        replace: Option<&Seen>,
        settles: bool,
    ) -> Result<Found, CallError> {
        let (side, settle) = (self.side('l'), self.side('s'));
        let keys = [&side[..], &self.key, &settle];
        let (digest, pttl) = replace.map_or(("", -2), |seen| (&seen.digest, seen.pttl));
        let args = (token, millis(self.lease_ttl()), awaited, digest, pttl, millis(FAILURE_MEMORY));
        let taken = Instant::now();
        let (reply, blind) =
            match self.eval::<Reply>(&ACQUIRE, &keys[..2 + usize::from(settles)], &args).await {
                Err(error) if is_migration(&error) => {
                    if let Some(found) = self.read_apart(replace).await? {
                        return Ok(found);
                    }
                    let mut reply: Reply = self.eval(&ACQUIRE, &keys[..1], &args).await?;
                    if settles {
                        reply.4 = self.call(redis::cmd("PTTL").arg(&settle)).await?;
                    }
                    (reply, true)
                }
                reply => (reply?, false),
            };
        let (state, text, digest, pttl, settling, failures) = reply;
        let (seen, settled) =
            (Seen { digest, pttl }, u64::try_from(settling).ok().map(Duration::from_millis));
        Ok(match state.as_str() {
            "present" => Found::Present { value: text.into(), seen, settling: settled.is_some() },
            "kept" => Found::Kept(text.into()),
            "foreign" => Found::Foreign,
            "absent" => Found::Absent,
            "failed" => Found::Failed(String::from_utf8_lossy(&text).into()),
            "held" => Found::Held {
                token: String::from_utf8_lossy(&text).into(),
                until: taken + Duration::from_millis(pttl.try_into().unwrap_or(0)),
            },
            _ => {
                let settled = settled.map(|left| taken + left);
                Found::Acquired(Lease { token: token.to_owned(), settled, seen, taken, failures, blind })
            }
        })
    }

    /// What `acquire` learns of the key itself, by plain commands. `None` if the key needs a load.
    async fn read_apart(&self, replace: Option<&Seen>) -> Result<Option<Found>, CallError> {
        let value: Vec<u8> = match self.call(redis::cmd("GET").arg(&*self.key)).await {
            Err(error) if error.code() == "WRONGTYPE" => return Ok(Some(Found::Foreign)),
            Ok(None) => return Ok(None),
            value => value?.unwrap_or_default(),
        };
        let pttl = self.call(redis::cmd("PTTL").arg(&*self.key)).await?;
        let seen = Seen { digest: sha1_smol::Sha1::from(&value).hexdigest(), pttl };
        let same = replace.is_some_and(|old| old.digest == seen.digest && pttl <= old.pttl);
        Ok((!same).then(|| Found::Present { value: value.into(), seen, settling: false }))
    }

    /// False if the lease was lost.
    pub async fn renew(&self, lease: &Lease) -> Result<bool, CallError> {
        self.eval(&RENEW, &[&self.side('l')], &(&lease.token, millis(self.lease_ttl()))).await
    }

    pub async fn commit(&self, lease: &Lease, ending: Ending<'_>) -> Result<Verdict, CallError> {
        let (record, record_for, stored) = match ending {
            Ending::Failed(cause) => {
                let record = format!("F{}:{cause}", lease.failures.saturating_add(1));
                return self.end(&lease.token, record.as_bytes(), FAILURE_MEMORY).await;
            }
            Ending::Absent(Duration::ZERO) => (format!("N{}", lease.token), self.lease_ttl(), None),
            Ending::Absent(time) => ("A".to_owned(), time, None),
            Ending::Value(stored) => (String::new(), Duration::ZERO, Some(stored)),
        };
        if !lease.blind {
            // An old value that ran out by itself was not deleted. The clock started before Redis's, so it errs late.
            let may_be_gone = u128::try_from(lease.seen.pttl)
                .is_ok_and(|pttl| lease.taken.elapsed().as_millis() + 2 >= pttl);
            let value = stored.map(|stored| (&*stored.bytes, stored.ttl.map(millis)));
            let condition = (&lease.seen.digest, lease.seen.pttl, may_be_gone, value);
            let args = (self.common(&lease.token), &record, millis(record_for), condition);
            match self.eval(&COMMIT, &[&self.side('l'), &self.key], &args).await {
                Err(error) if is_migration(&error) => {}
                reply => return reply.map(verdict),
            }
        }
        // Checking the lease and then writing the key would let a write slip between. The side key takes both at once.
        let Some(stored) = stored else { return self.end(&lease.token, record.as_bytes(), record_for).await };
        let kept_for = stored.ttl.map_or(KEPT_FOR, |ttl| ttl.min(KEPT_FOR));
        let verdict = self.end(&lease.token, &[b"V", &*stored.bytes].concat(), kept_for).await?;
        Ok(if verdict == Verdict::Accepted { Verdict::Unstored } else { verdict })
    }

    /// Gives a lease up. If Redis cannot be told, the lease runs out by itself.
    pub async fn release(&self, token: &str) {
        let _ = self.end(token, b"", Duration::ZERO).await;
    }

    /// Replaces a lease with `record`, and leaves the key alone.
    async fn end(&self, token: &str, record: &[u8], record_for: Duration) -> Result<Verdict, CallError> {
        let args = (self.common(token), record, millis(record_for));
        self.eval(&COMMIT, &[&self.side('l')], &args).await.map(verdict)
    }

    fn common<'a>(&self, token: &'a str) -> (&'a str, String, Vec<u8>) {
        (token, wake::channel(&self.topology), wake::message(self.db, &self.key))
    }

    async fn eval<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&[u8]],
        args: &impl ToRedisArgs,
    ) -> Result<T, CallError> {
        let command =
            |name: &str, body: &str| redis::cmd(name).arg(body).arg(keys.len()).arg(keys).arg(args).take();
        match self.call(&command("EVALSHA", &script.1)).await {
            Err(error) if error.code() == "NOSCRIPT" => self.call(&command("EVAL", script.0)).await,
            result => result,
        }
    }
}

fn verdict((verdict, store_error, publish_error): (String, String, String)) -> Verdict {
    if !store_error.is_empty() {
        warn!("a loaded value could not be stored: Redis answered {store_error}");
    }
    if !publish_error.is_empty() {
        warn!("PUBLISH is refused, so other proxies' waiters poll for this one's loads: {publish_error}");
    }
    match verdict.as_str() {
        "accepted" => Verdict::Accepted,
        "unstored" => Verdict::Unstored,
        _ => Verdict::Refused,
    }
}

/// Whether a script was refused because its keys lie on two nodes for now.
fn is_migration(error: &CallError) -> bool {
    error.code() == "TRYAGAIN"
        || error.is("non local key")
        || error.is("hash slot in the cluster is being migrated")
}

/// Redis refuses a TTL of 0.
pub fn millis(time: Duration) -> u64 {
    (time.as_millis() as u64).max(1)
}

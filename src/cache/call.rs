//! The cache's commands to Redis, and what their replies mean.

use std::sync::OnceLock;
use std::time::Duration;

use bb8_redis::redis::{self, Arg, Cmd, FromRedisValue, ToRedisArgs, Value};
use futures_util::future::BoxFuture;

use super::keys::Key;
use crate::telemetry::StoreFailure;
use crate::upstream::{CallError, Purpose};

pub type CallResult = Result<Value, CallError>;

/// What PTTL gives for a key that does not exist.
pub const MISSING: i64 = -2;

/// Room for a script's digest, keys and short arguments, so that most commands are built in one allocation.
const USUAL_SIZE: usize = 320;
const USUAL_ARGUMENTS: usize = 16;

pub struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    /// The keys must all be in `slot`.
    pub fn call(
        &'static self,
        purpose: Purpose,
        db: u32,
        slot: u16,
        keys: &[&[u8]],
        args: impl ToRedisArgs,
    ) -> Call {
        let digest = self.digest.get_or_init(|| sha1_smol::Sha1::from(self.source).hexdigest());
        let mut command = Cmd::with_capacity(USUAL_ARGUMENTS, USUAL_SIZE);
        command.arg("EVALSHA").arg(digest).arg(keys.len()).arg(keys).arg(args);
        Call { purpose, db, slot, command, source: Some(self.source) }
    }

    /// Runs the script where `key` and its side keys are.
    pub(super) fn call_at(
        &'static self,
        purpose: Purpose,
        key: &Key,
        keys: &[&[u8]],
        args: impl ToRedisArgs,
    ) -> Call {
        self.call(purpose, key.db(), key.slot(), keys, args)
    }
}

/// One command and where it goes. It may run twice, if its connection is lost.
pub struct Call {
    pub purpose: Purpose,
    pub db: u32,
    pub slot: u16,
    pub command: Cmd,
    source: Option<&'static str>,
}

impl Call {
    pub(super) fn plain(purpose: Purpose, key: &Key, command: Cmd) -> Self {
        Self { purpose, db: key.db(), slot: key.slot(), command, source: None }
    }

    /// For a script, the same command with its source in place of its digest.
    pub fn with_source(&self) -> Option<Cmd> {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source?);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        Some(command)
    }
}

/// Where calls go.
pub trait Redis: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, CallResult>;
}

/// What one key holds.
pub enum Content {
    Missing,
    /// Something other than a string.
    Foreign,
    Value {
        value: Vec<u8>,
        pttl: i64,
    },
}

impl Content {
    /// Reads `name`, which is `key` itself or one of its side keys.
    pub async fn read(redis: &dyn Redis, key: &Key, name: &[u8]) -> Result<Self, CallError> {
        static PEEK: Script =
            Script::new("return { redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1]) }");
        match parse(redis.call(PEEK.call_at(Purpose::Load, key, &[name], None::<u8>)).await) {
            Ok((Some(value), pttl)) => Ok(Self::Value { value, pttl }),
            Ok((None, _)) => Ok(Self::Missing),
            Err(error) if error.is("WRONGTYPE") => Ok(Self::Foreign),
            Err(error) => Err(error),
        }
    }
}

/// The call that cuts a key's TTL down to `limit`, if there is one, and gives its PTTL. A limit of zero removes the key.
pub fn limit_life(key: &Key, limit: Option<Duration>) -> Call {
    static LIMIT: Script = Script::new(
        "local life, limit = redis.call('PTTL', KEYS[1]), tonumber(ARGV[1] or '')
         if limit and (life == -1 or life >= limit) then redis.call('PEXPIRE', KEYS[1], limit) return limit end
         return life",
    );
    LIMIT.call_at(Purpose::Revocation, key, &[key.name()], limit.map(|limit| limit.as_millis() as u64))
}

/// A random number that is never 0, and small enough for a script to print it exactly.
pub fn token(random: u64) -> u64 {
    (random >> 18) + 1
}

pub fn parse<T: FromRedisValue>(reply: CallResult) -> Result<T, CallError> {
    T::from_redis_value(reply?).map_err(|_| CallError::Malformed)
}

/// Whether a script was refused because its keys lie on two nodes for now.
pub fn is_migration(reply: &CallResult) -> bool {
    reply.as_ref().is_err_and(|error| {
        error.code() == "TRYAGAIN"
            || error.is("non local key")
            || error.is("hash slot in the cluster is being migrated")
    })
}

/// Why Redis stores nothing for the proxy, if the error says that. Such a state lasts, unlike a lost connection.
pub fn store_failure(error: &CallError) -> Option<StoreFailure> {
    if error.is_denial() {
        Some(StoreFailure::Denied)
    } else if error.is("READONLY") {
        Some(StoreFailure::Replica)
    } else if error.is_write_ban() {
        Some(StoreFailure::ReadOnly)
    } else {
        error.is("OOM").then_some(StoreFailure::Full)
    }
}

/// A time as a TTL. Redis refuses a TTL of 0.
pub fn millis(time: Duration) -> u64 {
    (time.as_millis() as u64).max(1)
}

/// The time that a reply to PTTL gives, if the key exists and expires.
pub fn time_left(pttl: i64) -> Option<Duration> {
    u64::try_from(pttl).ok().map(Duration::from_millis)
}

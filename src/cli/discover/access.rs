//! What a command does to its keys, as far as that tells a cache from other uses of Redis.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::line::Line;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write(Write),
    /// The key gets a new time of expiry.
    Expire(Duration),
    Delete,
    /// The value is changed in place, as a counter is.
    Modify,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Write {
    /// `Duration::MAX` for a key without a TTL, and `None` if the command does not tell.
    pub expires: Option<Duration>,
    pub only_if_missing: bool,
    /// A hash, which is all that is kept of the value.
    pub value: u64,
    /// Whether it adds to a collection, which may take a builder several commands. `value` then stands for one of the
    /// fields or members that it adds, by which the same command of another builder is recognised.
    pub is_part: bool,
}

pub enum Effect<'a> {
    OnKeys(Vec<(&'a [u8], Access)>),
    /// One database is emptied, or all of them.
    Flush(Option<u32>),
    /// Whether the client is now in a transaction, or watches keys for one.
    Transaction(bool),
}

impl<'a> Effect<'a> {
    pub fn of(line: &'a Line<'_>) -> Option<Self> {
        let (name, args) = line.words.split_first()?;
        let name = name.to_ascii_uppercase();
        let each = |access| Some(Self::OnKeys(args.iter().map(|key| (&key[..], access)).collect()));
        let first = |access| Some(Self::OnKeys(vec![(args.first()?, access)]));
        let expiry = |unit: &[u8]| expiry(unit, args.get(1)?, line.time);
        let write = |value: Option<&Vec<u8>>, expires, only_if_missing| {
            Access::Write(Write { expires, only_if_missing, value: digest(value), is_part: false })
        };
        // The least is taken because builders may list a set's members or a hash's fields in any order.
        let part = |skip, step| {
            let value = digest(args.iter().skip(skip).step_by(step).min());
            first(Access::Write(Write {
                expires: Some(Duration::MAX),
                only_if_missing: false,
                value,
                is_part: true,
            }))
        };
        match &name[..] {
            b"GET" | b"MGET" => each(Access::Read),
            b"HGET" | b"HMGET" | b"HGETALL" | b"LRANGE" | b"SMEMBERS" | b"ZRANGE" | b"JSON.GET" => {
                first(Access::Read)
            }
            b"GETEX" => {
                let touch =
                    set_options(args.get(1..)?, line).0.filter(|_| args.len() > 1).map(Access::Expire);
                Some(Self::OnKeys(
                    [Access::Read].into_iter().chain(touch).map(|it| (&args[0][..], it)).collect(),
                ))
            }
            b"HSET" | b"HMSET" | b"JSON.SET" => part(1, 2),
            b"RPUSH" | b"LPUSH" | b"SADD" => part(1, 1),
            b"ZADD" => part(2, 2),
            b"SET" => {
                let (expires, only_if_missing) = set_options(args.get(2..).unwrap_or_default(), line);
                first(write(args.get(1), expires, only_if_missing))
            }
            b"SETEX" => first(write(args.get(2), expiry(b"EX"), false)),
            b"PSETEX" => first(write(args.get(2), expiry(b"PX"), false)),
            b"SETNX" => first(write(args.get(1), Some(Duration::MAX), true)),
            b"MSET" | b"MSETNX" => {
                let write = |value| write(value, Some(Duration::MAX), name == b"MSETNX");
                Some(Self::OnKeys(args.chunks(2).map(|pair| (&pair[0][..], write(pair.get(1)))).collect()))
            }
            b"EXPIRE" => first(Access::Expire(expiry(b"EX")?)),
            b"PEXPIRE" => first(Access::Expire(expiry(b"PX")?)),
            b"EXPIREAT" => first(Access::Expire(expiry(b"EXAT")?)),
            b"PEXPIREAT" => first(Access::Expire(expiry(b"PXAT")?)),
            b"DEL" | b"UNLINK" | b"GETDEL" => each(Access::Delete),
            b"INCR" | b"INCRBY" | b"INCRBYFLOAT" | b"DECR" | b"DECRBY" | b"APPEND" | b"SETRANGE"
            | b"SETBIT" | b"GETSET" | b"HINCRBY" | b"ZINCRBY" | b"HDEL" | b"SREM" | b"ZREM" | b"LREM"
            | b"LPOP" | b"RPOP" => first(Access::Modify),
            b"FLUSHDB" => Some(Self::Flush(Some(line.db))),
            b"FLUSHALL" => Some(Self::Flush(None)),
            b"MULTI" | b"WATCH" => Some(Self::Transaction(true)),
            b"EXEC" | b"DISCARD" | b"UNWATCH" | b"RESET" => Some(Self::Transaction(false)),
            _ => None,
        }
    }
}

pub fn digest(bytes: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(bytes)
}

/// When a SET's key expires, and whether it is stored only if it is missing.
fn set_options(options: &[Vec<u8>], line: &Line<'_>) -> (Option<Duration>, bool) {
    let has = |wanted: &[u8]| options.iter().any(|option| option.eq_ignore_ascii_case(wanted));
    let given = options.windows(2).find_map(|pair| expiry(&pair[0], &pair[1], line.time));
    (given.or((!line.is_cut && !has(b"KEEPTTL")).then_some(Duration::MAX)), has(b"NX"))
}

/// The time that an option of SET and its number name.
fn expiry(option: &[u8], number: &[u8], now: Duration) -> Option<Duration> {
    let number = u64::try_from(str::from_utf8(number).ok()?.parse::<i64>().ok()?).unwrap_or(0);
    match &option.to_ascii_uppercase()[..] {
        b"EX" => Some(now.saturating_add(Duration::from_secs(number))),
        b"PX" => Some(now.saturating_add(Duration::from_millis(number))),
        b"EXAT" => Some(Duration::from_secs(number)),
        b"PXAT" => Some(Duration::from_millis(number)),
        _ => None,
    }
}

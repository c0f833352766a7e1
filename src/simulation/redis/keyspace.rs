//! The keys, and the commands on them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::reply::Reply;
use crate::resp::integer;
use crate::simulation::executor::now;
use crate::simulation::trace::brief;

/// A string, a hash with one field, or a list. Types are not checked, since each key is used as only one.
#[derive(Default)]
struct Entry {
    items: VecDeque<Bytes>,
    /// The last millisecond of its life.
    last_milli: Option<i64>,
}

#[derive(Default)]
pub struct Keyspace {
    entries: BTreeMap<Vec<u8>, Entry>,
    /// What has been published, and the keys that have been written, until they are taken.
    pub messages: Vec<Vec<u8>>,
    pub written: Vec<Vec<u8>>,
}

impl Keyspace {
    /// BLPOP gives nil in place of blocking.
    pub fn run(&mut self, args: &[Vec<u8>]) -> Reply {
        let (args, milli): (Vec<&[u8]>, _) =
            (args.iter().map(Vec::as_slice).collect(), now().as_millis() as i64);
        let copy = Bytes::copy_from_slice;
        match args[..] {
            [b"PING"] => Reply::Status("PONG"),
            [b"ECHO", text] => Reply::Bulk(copy(text)),
            [b"GET", key] | [b"HGET", key, _] => self.get(key),
            [b"MGET", ref keys @ ..] => Reply::Array(keys.iter().map(|key| self.get(key)).collect()),
            [b"HMGET", key, _] => Reply::Array(vec![self.get(key)]),
            [b"HGETALL", key] => Reply::Hash(self.value(key).map(|value| value.0)),
            [b"LRANGE", key, b"-1", b"-1"] => {
                Reply::Array(self.value(key).map(|it| Reply::Bulk(it.0)).into_iter().collect())
            }
            [b"GETEX", key, b"PX", millis] => {
                self.expire(key, millis);
                self.get(key)
            }
            [b"PTTL", key] => {
                Reply::Integer(self.entry(key).map_or(-2, |it| it.last_milli.map_or(-1, |last| last - milli)))
            }
            [b"EXISTS", ref keys @ ..] => {
                Reply::Integer(keys.iter().filter(|key| self.has(key)).count() as i64)
            }
            [b"SET", key, value] => self.set(key, value),
            [b"SET", key, value, b"PX", millis] | [b"PSETEX", key, millis, value] => {
                self.set(key, value);
                self.expire(key, millis);
                Reply::OK
            }
            [b"HSET", key, _, value] => {
                let old = std::mem::replace(&mut self.write(key).items, [copy(value)].into());
                Reply::Integer(old.is_empty().into())
            }
            [b"PEXPIRE", key, b"0"] => Reply::Integer(self.remove(key).into()),
            [b"PEXPIRE", key, millis] => Reply::Integer(self.expire(key, millis).into()),
            [b"DEL", ref keys @ ..] => {
                Reply::Integer(keys.iter().filter(|key| self.remove(key)).count() as i64)
            }
            [b"INCR", key] => {
                let count = self.value(key).and_then(|value| integer(&value.0)).unwrap_or(0) + 1;
                self.set(key, count.to_string().as_bytes());
                Reply::Integer(count)
            }
            [b"RPUSH", key, item] => {
                let items = &mut self.write(key).items;
                items.push_back(copy(item));
                Reply::Integer(items.len() as i64)
            }
            [b"BLPOP", key, _] => self
                .write(key)
                .items
                .pop_front()
                .map_or(Reply::Nil, |item| Reply::Array(vec![Reply::Bulk(copy(key)), Reply::Bulk(item)])),
            [b"PUBLISH", _, message] => {
                self.messages.push(message.into());
                Reply::Integer(0)
            }
            _ => panic!("the model of Redis does not know {}", brief(&args)),
        }
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.entry(key).is_some()
    }

    /// A key's last item, and when it expires.
    pub fn value(&self, key: &[u8]) -> Option<(Bytes, Duration)> {
        let entry = self.entry(key)?;
        let expiry = entry.last_milli.map_or(Duration::MAX, |last| Duration::from_millis(last as u64 + 1));
        Some((entry.items.back()?.clone(), expiry))
    }

    /// The names of all keys, and of some that are gone.
    pub fn names(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.entries.keys()
    }

    /// Removes the keys that `chosen` picks.
    pub fn flush(&mut self, chosen: impl Fn(&[u8]) -> bool) {
        self.written.extend(self.entries.extract_if(.., |key, _| chosen(key)).map(|removed| removed.0));
    }

    fn get(&self, key: &[u8]) -> Reply {
        self.value(key).map_or(Reply::Nil, |value| Reply::Bulk(value.0))
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Reply {
        *self.write(key) = Entry { items: [Bytes::copy_from_slice(value)].into(), last_milli: None };
        Reply::OK
    }

    fn expire(&mut self, key: &[u8], millis: &[u8]) -> bool {
        let last_milli = now().as_millis() as i64 + integer(millis).expect("a time is a whole number");
        self.has(key).then(|| self.write(key).last_milli = Some(last_milli)).is_some()
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        self.has(key).then(|| *self.write(key) = Entry::default()).is_some()
    }

    fn entry(&self, key: &[u8]) -> Option<&Entry> {
        let lives = |entry: &&Entry| entry.last_milli.is_none_or(|last| now().as_millis() as i64 <= last);
        self.entries.get(key).filter(|entry| !entry.items.is_empty()).filter(lives)
    }

    /// A key's entry, which is empty if the key is missing.
    fn write(&mut self, key: &[u8]) -> &mut Entry {
        if !self.has(key) {
            self.entries.remove(key);
        }
        self.written.push(key.into());
        self.entries.entry(key.into()).or_default()
    }
}

/// The keys that a command names.
pub fn keys_of(args: &[Vec<u8>]) -> &[Vec<u8>] {
    match &args[0][..] {
        b"PING" | b"ECHO" | b"PUBLISH" | b"FLUSHALL" => &[],
        b"MGET" | b"DEL" | b"EXISTS" => &args[1..],
        b"EVAL" => &args[3..][..integer(&args[2]).expect("a count of keys") as usize],
        _ => &args[1..2],
    }
}

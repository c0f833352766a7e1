//! The keys, and the commands on them.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::reply::Reply;
use crate::resp::integer;
use crate::simulation::executor::epoch_millis;
use crate::simulation::trace::brief;

#[derive(Default)]
pub struct Keyspace {
    /// Each value with the last millisecond of its life.
    strings: BTreeMap<Vec<u8>, (Bytes, Option<i64>)>,
    lists: BTreeMap<Vec<u8>, VecDeque<Bytes>>,
    /// What has been published and not yet passed on.
    messages: Vec<Vec<u8>>,
}

impl Keyspace {
    /// BLPOP gives nil in place of blocking.
    pub fn run(&mut self, args: &[Vec<u8>]) -> Reply {
        let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
        let expiry = |millis| Some(epoch_millis() + integer(millis).expect("a time is a whole number"));
        match args[..] {
            [b"PING"] => Reply::Status("PONG"),
            [b"ECHO", text] => Reply::Bulk(Bytes::copy_from_slice(text)),
            [b"GET", key] => self.get(key),
            [b"MGET", ref keys @ ..] => Reply::Array(keys.iter().map(|key| self.get(key)).collect()),
            [b"PTTL", key] => {
                Reply::Integer(self.string(key).map_or(-2, |it| it.1.map_or(-1, |end| end - epoch_millis())))
            }
            [b"SET", key, value] => self.set(key, value, None),
            [b"SET", key, value, b"PX", millis] | [b"PSETEX", key, millis, value] => {
                self.set(key, value, expiry(millis))
            }
            [b"PEXPIRE", key, b"0"] => self.run(&[b"DEL".into(), key.into()]),
            [b"PEXPIRE", key, millis] => {
                Reply::Integer(self.string(key).map(|it| it.1 = expiry(millis)).is_some().into())
            }
            [b"DEL", ref keys @ ..] => {
                let deleted = keys.iter().filter(|key| self.has(key) && self.strings.remove(**key).is_some());
                Reply::Integer(deleted.count() as i64)
            }
            [b"EXISTS", ref keys @ ..] => {
                Reply::Integer(keys.iter().filter(|key| self.has(key)).count() as i64)
            }
            [b"INCR", key] => {
                let count = self.string(key).and_then(|it| integer(&it.0)).unwrap_or(0) + 1;
                self.set(key, count.to_string().as_bytes(), None);
                Reply::Integer(count)
            }
            [b"RPUSH", key, item] => {
                let list = self.lists.entry(key.into()).or_default();
                list.push_back(Bytes::copy_from_slice(item));
                Reply::Integer(list.len() as i64)
            }
            [b"BLPOP", key, _] => {
                self.lists.get_mut(key).and_then(VecDeque::pop_front).map_or(Reply::Nil, |item| {
                    Reply::Array(vec![Reply::Bulk(Bytes::copy_from_slice(key)), Reply::Bulk(item)])
                })
            }
            [b"PUBLISH", _, message] => {
                self.messages.push(message.into());
                Reply::Integer(0)
            }
            _ => panic!("the model of Redis does not know {}", brief(&args)),
        }
    }

    pub fn has(&mut self, key: &[u8]) -> bool {
        self.string(key).is_some() || self.lists.get(key).is_some_and(|list| !list.is_empty())
    }

    /// The names of all keys, and of some that are gone.
    pub fn names(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.strings.keys().chain(self.lists.keys())
    }

    pub fn take_messages(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.messages)
    }

    fn get(&mut self, key: &[u8]) -> Reply {
        self.string(key).map_or(Reply::Nil, |it| Reply::Bulk(it.0.clone()))
    }

    fn set(&mut self, key: &[u8], value: &[u8], expiry: Option<i64>) -> Reply {
        self.strings.insert(key.into(), (Bytes::copy_from_slice(value), expiry));
        Reply::OK
    }

    fn string(&mut self, key: &[u8]) -> Option<&mut (Bytes, Option<i64>)> {
        self.strings.get_mut(key).filter(|it| it.1.is_none_or(|end| epoch_millis() <= end))
    }
}

/// The keys that a command names.
pub fn keys_of(args: &[Vec<u8>]) -> &[Vec<u8>] {
    match &args[0][..] {
        b"PING" | b"ECHO" | b"PUBLISH" => &[],
        b"MGET" | b"DEL" | b"EXISTS" => &args[1..],
        b"EVAL" => &args[3..][..integer(&args[2]).expect("a count of keys") as usize],
        _ => &args[1..2],
    }
}

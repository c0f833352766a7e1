//! What a command does to a key. Another protected read, or another kind of write, is one row here.

use std::time::Duration;

use crate::resp::{self, Request, frame};

/// A read whose reply shows that its key is missing, so that a rule can protect it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Read {
    /// It gives a string or nil. Only such a read can be answered by a loader.
    String,
    /// It gives one of those for each of its keys.
    Strings,
    /// It gives part of a collection or a document, or nil.
    Part,
    /// It gives an array of such parts.
    Parts,
    /// It gives a collection, or a range of one.
    Collection,
}

const READS: &[(&str, Read)] = &[
    ("get", Read::String),
    ("getex", Read::String),
    ("mget", Read::Strings),
    ("hget", Read::Part),
    ("json.get", Read::Part),
    ("hmget", Read::Parts),
    ("hgetall", Read::Collection),
    ("lrange", Read::Collection),
    ("smembers", Read::Collection),
    ("zrange", Read::Collection),
];

impl Read {
    pub(super) fn of(name: &str) -> Option<Self> {
        READS.iter().find(|row| row.0 == name).map(|row| row.1)
    }

    /// Whether a missing key is the only cause of an empty reply. For the others, a missing field or range is one too.
    #[inline]
    pub fn gives_strings(self) -> bool {
        matches!(self, Self::String | Self::Strings)
    }

    /// Whether this is the reply that a missing key gives. For MGET, it is one element.
    #[inline]
    pub fn finds_nothing(self, reply: &[u8]) -> bool {
        match self {
            Self::String | Self::Strings | Self::Part => frame::is_nil(reply),
            Self::Parts => reply.starts_with(b"*") && frame::elements(reply).all(frame::is_nil),
            Self::Collection => matches!(reply, [b'*' | b'%' | b'~', b'0', b'\r', b'\n']),
        }
    }
}

/// What a write does to one key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    /// It changes only the TTL.
    Touch,
    /// It adds to a collection, which may take several such commands to fill.
    Extend,
    /// It stores a whole value, if the key is missing.
    Create,
    /// It stores a whole value.
    Replace,
    Delete,
    /// It may do any of these, or nothing, as a script may.
    Change,
}

/// Where a command states a TTL.
#[derive(Debug, Clone, Copy)]
enum Ttl {
    None,
    /// In its second argument, as if after this option of SET.
    Second(&'static str),
    /// Among the options that begin at this argument.
    Options(usize),
}

/// A command's row in the table of writes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Write(Effect, Ttl);

/// Any other write is a [`Effect::Change`].
const WRITES: &[(&[&str], Write)] = &[
    (&["set"], Write(Effect::Replace, Ttl::Options(3))),
    (&["setex"], Write(Effect::Replace, Ttl::Second("ex"))),
    (&["psetex"], Write(Effect::Replace, Ttl::Second("px"))),
    (&["mset", "getset", "restore", "rename", "json.set"], Write(Effect::Replace, Ttl::None)),
    (&["setnx", "msetnx"], Write(Effect::Create, Ttl::None)),
    (&["hset", "hmset", "hsetnx", "lpush", "rpush", "sadd", "zadd"], Write(Effect::Extend, Ttl::None)),
    (&["del", "unlink", "getdel", "json.del", "json.forget"], Write(Effect::Delete, Ttl::None)),
    (&["persist"], Write(Effect::Touch, Ttl::None)),
    (&["getex"], Write(Effect::Touch, Ttl::Options(2))),
    (&["expire"], Write(Effect::Touch, Ttl::Second("ex"))),
    (&["pexpire"], Write(Effect::Touch, Ttl::Second("px"))),
    (&["expireat"], Write(Effect::Touch, Ttl::Second("exat"))),
    (&["pexpireat"], Write(Effect::Touch, Ttl::Second("pxat"))),
];

/// SET's options for a TTL: the word, the milliseconds in its unit, and whether it names a point in time.
const UNITS: [(&str, i64, bool); 4] =
    [("ex", 1000, false), ("px", 1, false), ("exat", 1000, true), ("pxat", 1, true)];

/// These errors come in place of running a command. After any other, a script may have written before it failed.
const NOT_RUN: [&str; 9] =
    ["NOAUTH", "NOPERM", "NOSCRIPT", "NOREPLICAS", "READONLY", "LOADING", "BUSY ", "MISCONF", "EXECABORT"];

impl Write {
    pub(super) fn of(name: &str) -> Self {
        WRITES.iter().find(|row| row.0.contains(&name)).map_or(Self(Effect::Change, Ttl::None), |row| row.1)
    }

    pub(super) fn stores(self) -> bool {
        matches!(self.0, Effect::Extend | Effect::Create | Effect::Replace)
    }

    /// The TTL that a request gives its key. It is zero if that time has passed. `now` is in epoch milliseconds.
    pub(super) fn ttl(self, request: &Request, now: i64) -> Option<Duration> {
        let unit = |is_word: &dyn Fn(&str) -> bool| UNITS.into_iter().find(|unit| is_word(unit.0));
        let ((_, millis, is_point), at) = match self.1 {
            Ttl::None => return None,
            Ttl::Second(option) => (unit(&|word| word == option)?, 2),
            Ttl::Options(first) => (first..request.len())
                .find_map(|at| Some((unit(&|word| request.arg_is(at, word))?, at + 1)))?,
        };
        let time = resp::integer(request.arg(at))?.saturating_mul(millis);
        Some(Duration::from_millis(time.saturating_sub(if is_point { now } else { 0 }).max(0) as u64))
    }

    pub(super) fn effect(self, request: &Request, now: i64) -> Effect {
        match self {
            _ if self.ttl(request, now) == Some(Duration::ZERO) => Effect::Delete,
            Self(Effect::Replace, Ttl::Options(first))
                if (first..request.len()).any(|at| request.arg_is(at, "nx")) =>
            {
                Effect::Create
            }
            Self(effect, _) => effect,
        }
    }
}

impl Effect {
    /// What a write did, given the start of its reply. It is `None` if it did nothing.
    #[inline]
    pub fn given(self, reply: &[u8]) -> Option<Self> {
        let declined = frame::is_nil(reply) || reply == b":0\r\n";
        match self {
            _ if Self::never_ran(reply) => None,
            Self::Touch if declined => None,
            Self::Create | Self::Replace if declined || frame::is_error(reply) => Some(Self::Change),
            Self::Create => Some(Self::Replace),
            effect => Some(effect),
        }
    }

    /// Whether a reply shows that its command, or its whole transaction, was not run.
    #[inline]
    pub fn never_ran(reply: &[u8]) -> bool {
        reply == b"*-1\r\n"
            || frame::is_error(reply) && NOT_RUN.iter().any(|code| reply[1..].starts_with(code.as_bytes()))
    }

    /// What a transaction comes to if it does this to a key after `earlier`. Nobody sees a collection half filled there,
    /// and the proxy does not look at the single replies.
    pub fn after(self, earlier: Option<Self>) -> Self {
        match (earlier, self) {
            (_, Self::Delete | Self::Replace) | (None, Self::Touch) => self,
            (Some(earlier), Self::Touch) => earlier,
            (Some(Self::Delete | Self::Replace), _) => Self::Replace,
            _ => Self::Change,
        }
    }
}

//! How a command must be treated. Redis's table tells data commands from the rest; connection state is listed here.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Reads or writes keys, answers at once, and neither uses nor changes the state of its connection.
    Data,
    /// May wait without end. A command that is not known is taken for one.
    Blocking,
    /// Known, and none of the others.
    Other,
    /// Changes keys, or who may read them, without naming them.
    Sweeping,
    Wait,
    Auth,
    Hello,
    Select,
    Reset,
    Quit,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscribe(Family),
    Unsubscribe(Family),
    Monitor,
    Tracking,
    Caching,
    Reply,
    /// Names the connection.
    Label,
    /// Changes how Redis runs later commands of this connection.
    Mode,
    /// After it, requests and replies no longer pair up.
    Raw,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    Channels,
    Patterns,
    Shards,
}

/// The common writes that answer with a status or a number.
#[rustfmt::skip]
pub(super) const SHORT_REPLY: &[&str] = &[
    "set", "setex", "psetex", "setnx", "mset", "msetnx", "append", "setrange", "setbit", "incr", "incrby",
    "incrbyfloat", "decr", "decrby", "del", "unlink", "expire", "pexpire", "expireat", "pexpireat", "persist", "rename",
    "renamenx", "hset", "hmset", "hsetnx", "hdel", "hincrby", "hincrbyfloat", "lpush", "rpush", "lpushx", "rpushx",
    "linsert", "lset", "lrem", "ltrim", "sadd", "srem", "smove", "zadd", "zincrby", "zrem", "zremrangebyscore",
    "zremrangebyrank", "zremrangebylex", "pfadd", "geoadd", "xadd", "xack", "xdel", "xtrim",
];

pub(super) const SPECIAL: &[(&str, Kind)] = &[
    ("ping", Kind::Other),
    ("migrate", Kind::Other),
    ("flushdb", Kind::Sweeping),
    ("flushall", Kind::Sweeping),
    ("swapdb", Kind::Sweeping),
    ("acl|setuser", Kind::Sweeping),
    ("acl|deluser", Kind::Sweeping),
    ("acl|load", Kind::Sweeping),
    ("wait", Kind::Wait),
    ("waitaof", Kind::Wait),
    ("auth", Kind::Auth),
    ("hello", Kind::Hello),
    ("select", Kind::Select),
    ("reset", Kind::Reset),
    ("quit", Kind::Quit),
    // Redis takes these for an attack through a browser, and hangs up before it runs what follows.
    ("post", Kind::Quit),
    ("host:", Kind::Quit),
    ("multi", Kind::Multi),
    ("exec", Kind::Exec),
    ("discard", Kind::Discard),
    ("watch", Kind::Watch),
    ("unwatch", Kind::Unwatch),
    ("subscribe", Kind::Subscribe(Family::Channels)),
    ("psubscribe", Kind::Subscribe(Family::Patterns)),
    ("ssubscribe", Kind::Subscribe(Family::Shards)),
    ("unsubscribe", Kind::Unsubscribe(Family::Channels)),
    ("punsubscribe", Kind::Unsubscribe(Family::Patterns)),
    ("sunsubscribe", Kind::Unsubscribe(Family::Shards)),
    ("monitor", Kind::Monitor),
    ("client|tracking", Kind::Tracking),
    ("client|caching", Kind::Caching),
    ("client|reply", Kind::Reply),
    ("client|setname", Kind::Label),
    ("client|no-touch", Kind::Mode),
    ("client|capa", Kind::Mode),
    ("client|import-source", Kind::Mode),
    ("readonly", Kind::Label),
    ("readwrite", Kind::Label),
    ("sync", Kind::Raw),
    ("psync", Kind::Raw),
    ("replconf", Kind::Raw),
    ("script|debug", Kind::Raw),
];

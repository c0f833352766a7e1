//! Makes up the requests of one connection. Each is entered in the checks as it is made, so it must then be sent.

use std::rc::Rc;
use std::time::Duration;

use super::request::{Request, Write, words};
use crate::simulation::chance::{one_in, pick};
use crate::simulation::checks::{LAG, Making, Stamp, value};
use crate::simulation::redis::RESTRICTED_USER;
use crate::simulation::scenario::{LARGE_VALUE, SETTLE, family, is_string};
use crate::simulation::world::{Build, World};

/// The replies to so many reads of a large value are twice what a proxy may hold for one client.
const FLOOD: usize = 200;
/// What a read with a sliding expiry gives its key, in milliseconds. It is longer than an old value may live.
const SLIDING_TTL: &str = "5000";

pub struct Workload {
    world: Rc<World>,
    /// It sets this connection's writes apart from all others.
    name: Stamp,
    /// The client keeps copies of what it reads, and asks Redis before each read to track its keys.
    tracks: bool,
    requests: Vec<Request>,
}

impl Workload {
    pub fn new(world: Rc<World>, name: Stamp) -> Self {
        Self { world, name, tracks: one_in(8), requests: Vec::new() }
    }

    /// The requests that have been made up since the last call.
    pub fn take(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    pub fn handshake(&mut self) {
        self.requests
            .extend(one_in(4).then(|| Request::known(&["AUTH", RESTRICTED_USER, "password"], "+OK")));
        self.requests.extend((self.tracks || one_in(4)).then(|| Request::known(&["HELLO", "3"], "%")));
        self.requests
            .extend(self.tracks.then(|| Request::known(&["CLIENT", "TRACKING", "ON", "OPTIN"], "+OK")));
        self.requests.push(Request::known(&["CLIENT", "SETNAME", &self.name.to_string()], "+OK"));
    }

    pub fn pipeline(&mut self) {
        let scenario = &self.world.clone().scenario;
        for _ in 0..fastrand::usize(1..=scenario.longest_pipeline) {
            let key = scenario.random_key();
            if one_in(scenario.writes_one_in) {
                self.change(&key);
            } else if is_string(&key) && !scenario.counts_builds && one_in(5) {
                let others =
                    (1..fastrand::usize(1..=scenario.longest_pipeline.max(4))).map(|_| scenario.random_key());
                self.mget([key].into_iter().chain(others.filter(|key| is_string(key))).collect());
            } else if one_in(20) {
                let text = self.stamp().to_string();
                self.requests
                    .push(Request::known(&["ECHO", &text], &format!("${}\r\n{text}\r\n", text.len())));
            } else {
                self.read(&key);
            }
        }
    }

    /// Reads a key in one of the ways that its type allows.
    pub fn read(&mut self, key: &str) {
        let slides = self.world.scenario.sliding_expiry && one_in(2);
        let args: &[&str] = match family(key) {
            "hash" if one_in(3) => &["HGETALL", key],
            "hash" => &[pick(&["HGET", "HMGET"]), key, "field"],
            "list" => &["LRANGE", key, "-1", "-1"],
            _ if slides && one_in(2) => &["GETEX", key, "PX", SLIDING_TTL],
            _ => &["GET", key],
        };
        self.add_read(words(args), vec![key.into()]);
        self.requests.extend(
            (slides && args[0] != "GETEX").then(|| Request::known(&["PEXPIRE", key, SLIDING_TTL], ":")),
        );
    }

    pub fn ping(&mut self) {
        self.requests.push(Request::known(&["PING"], "+PONG"));
    }

    /// Stores what has been built.
    pub fn fill(&mut self, build: &Build) {
        self.store(&build.key, self.world.scenario.value_size(), Some(build.making));
    }

    /// Asks for far more than can be held, behind a read that may have to wait.
    pub fn flood(&mut self) {
        let (large, first) = (format!("large:{}", self.name), self.world.scenario.random_key());
        self.store(&large, LARGE_VALUE, None);
        if is_string(&first) && self.world.scenario.servers == 1 && one_in(2) {
            return self.mget([vec![first], vec![large; FLOOD]].concat());
        }
        self.read(&first);
        (0..FLOOD).for_each(|_| self.read(&large));
    }

    /// Blocks for good, perhaps with more behind it than a proxy reads ahead. The client must then leave.
    pub fn last_words(&mut self) {
        self.add_writes(vec![self.write(&["BLPOP", &format!("never:{}", self.name), "1000000"], &[])], false);
        (0..pick(&[0, 2])).for_each(|_| self.store("large:behind", LARGE_VALUE, None));
    }

    fn change(&mut self, key: &str) {
        let scenario = &self.world.clone().scenario;
        let (jobs, count) = (format!("{{{key}}}jobs"), format!("{{{key}}}count:{}", self.name));
        let (args, keys): (&[&str], _) = match fastrand::u32(..12) {
            0 => (&["INCR", &count], Vec::new()),
            1 => (&["RPUSH", &jobs, &self.stamp().to_string()], Vec::new()),
            // The last digits of the time-out tell this BLPOP from others.
            2 => (&["BLPOP", &jobs, &format!("0.02{:07}", self.stamp())], Vec::new()),
            3 => return self.add_writes(vec![self.delete(key), self.write(&["INCR", &count], &[])], true),
            4 if scenario.flushes => (&["FLUSHALL"], scenario.all_keys()),
            // Nobody reads this key, so the proxy has no reason to shorten its life.
            5 => {
                let unread = format!("{}:unread", family(key));
                self.add_writes(vec![self.delete(&unread)], false);
                return self.store(&unread, 0, None);
            }
            6..9 => return self.store(key, scenario.value_size(), None),
            _ => return self.add_writes(vec![self.delete(key)], false),
        };
        let commits_after = (!keys.is_empty()).then_some(Duration::ZERO);
        self.add_writes(vec![Write { commits_after, ..self.write(args, &keys) }], false);
    }

    /// It follows its transaction's commit, or comes before that by up to `settle`.
    fn delete(&self, key: &str) -> Write {
        let commits_after = Some(pick(&[Duration::ZERO, LAG, SETTLE - LAG]));
        Write { commits_after, ..self.write(&["DEL", key], &[key.into()]) }
    }

    /// Stores a new value as libraries do for the key's type. It has a `making` if it answers a miss.
    fn store(&mut self, key: &str, size: usize, making: Option<Making>) {
        let (keys, ttl) = ([key.to_string()], pick(self.world.scenario.ttls));
        let mut writes = Vec::from_iter((family(key) == "list").then(|| self.write(&["DEL", key], &keys)));
        let (args, at): (&[&str], _) = match family(key) {
            "hash" => (&["HSET", key, "field"], 3),
            "list" => (&["RPUSH", key], 2),
            _ => (&["SET", key, "PX", ttl], 2),
        };
        let mut write = self.write(args, &keys);
        making.inspect(|making| self.world.checks.old_values.borrow_mut().made(write.sent, *making));
        write.args.insert(at, value(key, write.sent, size));
        writes.push(write);
        writes.extend((!is_string(key)).then(|| self.write(&["PEXPIRE", key, ttl], &[])));
        self.add_writes(writes, one_in(if is_string(key) { 10 } else { 2 }));
    }

    fn mget(&mut self, keys: Vec<String>) {
        self.add_read(
            [b"MGET".to_vec()].into_iter().chain(keys.iter().map(|key| key.clone().into())).collect(),
            keys,
        );
    }

    fn add_read(&mut self, args: Vec<Vec<u8>>, keys: Vec<String>) {
        let mut history = self.world.checks.history.borrow_mut();
        let keys = keys.into_iter().map(|key| (key.clone(), history.read_sent(&key))).collect();
        self.requests.extend(self.tracks.then(|| Request::known(&["CLIENT", "CACHING", "YES"], "+OK")));
        self.requests.push(Request::Read { args, keys, sent: history.stamp() });
    }

    fn add_writes(&mut self, writes: Vec<Write>, in_transaction: bool) {
        for Write { args, keys, .. } in &writes {
            self.world.checks.writes.borrow_mut().sent(args);
            let removes = matches!(&args[0][..], b"DEL" | b"FLUSHALL");
            keys.iter().for_each(|key| self.world.checks.history.borrow_mut().write_sent(key, removes));
        }
        if !in_transaction {
            return self.requests.extend(writes.into_iter().map(Request::Write));
        }
        self.requests.push(Request::known(&["MULTI"], "+OK"));
        self.requests.extend(
            writes.iter().map(|it| Request::Known { args: it.args.clone(), reply: b"+QUEUED".into() }),
        );
        self.requests.push(Request::Exec(writes));
    }

    fn write(&self, args: &[&str], keys: &[String]) -> Write {
        Write { args: words(args), keys: keys.into(), sent: self.stamp(), commits_after: None }
    }

    fn stamp(&self) -> Stamp {
        self.world.checks.history.borrow_mut().stamp()
    }
}

//! Makes up the requests of one connection. Each is entered in the checks as it is made, so it must then be sent.

use std::rc::Rc;

use super::request::{Request, Write};
use crate::simulation::chance::{one_in, pick};
use crate::simulation::checks::{Stamp, value};
use crate::simulation::redis::RESTRICTED_USER;
use crate::simulation::scenario::{LARGE_VALUE, is_client_filled};
use crate::simulation::world::World;

/// The replies to so many reads of a large value are twice what a proxy may hold for one client.
const FLOOD: usize = 200;

pub struct Workload {
    world: Rc<World>,
    /// It sets this connection's writes apart from all others.
    name: Stamp,
}

impl Workload {
    pub fn new(world: Rc<World>, name: Stamp) -> Self {
        Self { world, name }
    }

    pub fn handshake(&self) -> Vec<Request> {
        let auth = one_in(4).then(|| Request::known(&["AUTH", RESTRICTED_USER, "password"], "+OK"));
        let hello = one_in(4).then(|| Request::known(&["HELLO", "3"], "%"));
        let name = Request::known(&["CLIENT", "SETNAME", &self.name.to_string()], "+OK");
        auth.into_iter().chain(hello).chain([name]).collect()
    }

    pub fn pipeline(&self) -> Vec<Request> {
        let scenario = &self.world.scenario;
        let mut requests = Vec::new();
        for _ in 0..fastrand::usize(1..=scenario.longest_pipeline) {
            if one_in(scenario.writes_one_in) {
                self.add_write(&mut requests);
            } else if one_in(5) {
                let count = fastrand::usize(1..=scenario.longest_pipeline.max(4));
                self.add_read("MGET", count, &mut requests);
            } else if one_in(20) {
                let text = self.stamp().to_string();
                requests.push(Request::known(&["ECHO", &text], &format!("${}\r\n{text}\r\n", text.len())));
            } else {
                self.add_read("GET", 1, &mut requests);
            }
        }
        requests
    }

    /// Stores the keys that a thread has built.
    pub fn stores(&self, keys: &[String]) -> Vec<Request> {
        keys.iter().map(|key| Request::Write(self.set(key, self.world.scenario.value_size()))).collect()
    }

    /// Asks for far more than can be held, behind a read that may have to wait.
    pub fn flood(&self) -> Vec<Request> {
        let key = format!("large:{}", self.name);
        let start = [
            Request::Write(self.set(&key, LARGE_VALUE)),
            self.read("GET", [self.world.scenario.random_key()]),
        ];
        start.into_iter().chain((0..FLOOD).map(|_| self.read("GET", [key.clone()]))).collect()
    }

    /// Blocks for good, perhaps with more behind it than a proxy reads ahead. The client must then leave.
    pub fn last_words(&self) -> Vec<Request> {
        let block = self.write(&["BLPOP", &format!("never:{}", self.name), "1000000"]);
        let behind = one_in(2).then(|| [0, 1].map(|_| self.set("large:behind", LARGE_VALUE)));
        [block].into_iter().chain(behind.into_iter().flatten()).map(Request::Write).collect()
    }

    /// A pipeline that reads a client-filled key twice looks like two threads on one connection, so its second read
    /// waits for its own build until the time-out. Only careless clients do that.
    fn add_read(&self, command: &'static str, count: usize, requests: &mut Vec<Request>) {
        let scenario = &self.world.scenario;
        let is_repeated = |key: &str| is_client_filled(key) && requests.iter().any(|it| it.reads(key));
        let keys = (0..count).map(|_| scenario.random_key());
        let keys: Vec<_> = keys.filter(|key| scenario.careless_clients || !is_repeated(key)).collect();
        if !keys.is_empty() {
            requests.push(self.read(command, keys));
        }
    }

    fn add_write(&self, requests: &mut Vec<Request>) {
        let key = self.world.scenario.random_key();
        let change = || match one_in(2) {
            true => self.set(&key, self.world.scenario.value_size()),
            false => self.write(&["DEL", &key]),
        };
        let count = || self.write(&["INCR", &format!("{{{key}}}count:{}", self.name)]);
        let jobs = format!("{{{key}}}jobs");
        let write = match fastrand::u32(..10) {
            0 => count(),
            1 => self.write(&["RPUSH", &jobs, &self.stamp().to_string()]),
            // The last digits of the time-out tell this BLPOP from others.
            2 => self.write(&["BLPOP", &jobs, &format!("0.02{:07}", self.stamp())]),
            3 => {
                let writes = vec![change(), count()];
                let queued =
                    |write: &Write| Request::Known { args: write.args.clone(), reply: b"+QUEUED".into() };
                requests.push(Request::known(&["MULTI"], "+OK"));
                requests.extend(writes.iter().map(queued));
                return requests.push(Request::Exec(writes));
            }
            _ => change(),
        };
        requests.push(Request::Write(write));
    }

    fn read(&self, command: &'static str, keys: impl IntoIterator<Item = String>) -> Request {
        let (sent, history) = (self.stamp(), self.world.checks.history.borrow());
        let with_floor = |key: String| {
            let floor = history.floor(&key);
            (key, floor)
        };
        Request::Read { command, keys: keys.into_iter().map(with_floor).collect(), sent }
    }

    fn set(&self, key: &str, size: usize) -> Write {
        let (sent, ttl) = (self.stamp(), pick(&["150", "700", "1300", "60000"]));
        let args = vec![b"SET".into(), key.into(), value(key, sent, size), b"PX".into(), ttl.into()];
        self.enter(Write { args, sent })
    }

    fn write(&self, args: &[&str]) -> Write {
        self.enter(Write { args: args.iter().map(|arg| arg.as_bytes().into()).collect(), sent: self.stamp() })
    }

    fn enter(&self, write: Write) -> Write {
        self.world.checks.writes.borrow_mut().sent(&write.args);
        self.world.checks.history.borrow_mut().write_sent(write.key());
        write
    }

    fn stamp(&self) -> Stamp {
        self.world.checks.history.borrow_mut().stamp()
    }
}

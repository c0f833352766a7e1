//! Judges the replies on one connection, and its closing.

use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::request::{Request, Write};
use crate::cache::LoadFailure;
use crate::resp::frame;
use crate::simulation::checks::{Floor, Stamp, Trouble};
use crate::simulation::executor::now;
use crate::simulation::scenario::is_client_filled;
use crate::simulation::trace::brief;
use crate::simulation::world::{ORIGIN_FAILURE, World};

pub struct Judge {
    world: Rc<World>,
    opened_at: Duration,
    /// What this connection's own writes rule out. They count for the reads behind them, even in one pipeline.
    floors: HashMap<String, Floor>,
    own_writes: HashSet<Stamp>,
}

impl Judge {
    pub fn new(world: Rc<World>) -> Self {
        Self { world, opened_at: now(), floors: HashMap::default(), own_writes: HashSet::default() }
    }

    pub fn note_sent(&mut self, request: &Request) {
        self.own_writes.extend(request.writes().iter().map(|write| write.sent));
    }

    /// Gives the client-filled keys that the reply shows to be missing.
    pub fn reply(&mut self, request: &Request, sent_at: Duration, reply: &[u8]) -> Vec<String> {
        let expect = |fits: bool| assert!(fits, "{}got {}", brief(&request.args()), brief(&[reply]));
        let mut missing = Vec::new();
        match request {
            _ if frame::is_error(reply) => {
                expect(self.is_excused(request, &String::from_utf8_lossy(&reply[1..])));
                request.writes().iter().for_each(|write| self.withdraw(write));
                // An MGET that fails as a whole may have been handed a build, which then nobody makes.
                if matches!(request, Request::Read { keys, .. } if keys.iter().any(|key| is_client_filled(&key.0)))
                {
                    self.world.checks.troubles.note(Trouble::Delay, Duration::ZERO);
                }
            }
            Request::Known { reply: start, .. } => expect(reply.starts_with(start)),
            Request::Write(write) if write.args[0] == b"BLPOP" && frame::is_nil(reply) => {
                self.withdraw(write)
            }
            Request::Write(write) => self.acknowledge(write, reply),
            Request::Exec(writes) => {
                expect(frame::elements(reply).count() == writes.len());
                writes
                    .iter()
                    .zip(frame::elements(reply))
                    .for_each(|(write, reply)| self.acknowledge(write, reply));
            }
            Request::Read { command, keys, sent } => {
                let values = if *command == "GET" { vec![reply] } else { frame::elements(reply).collect() };
                expect(values.len() == keys.len());
                for ((key, floor), value) in keys.iter().zip(values) {
                    if frame::is_error(value) {
                        expect(self.is_excused(request, &String::from_utf8_lossy(&value[1..])));
                        continue;
                    }
                    expect(frame::is_nil(value) || frame::bulk(value).is_some());
                    let floor = floor.max(self.floors.get(key).copied().unwrap_or_default());
                    let version =
                        self.world.checks.history.borrow_mut().read(key, frame::bulk(value), floor, sent_at);
                    // Only a read that waits for a build may get what is written behind it.
                    if is_client_filled(key) {
                        missing.extend(version.is_none().then(|| key.clone()));
                    } else if let Some(later) = version.filter(|it| it > sent && self.own_writes.contains(it))
                    {
                        panic!("read {sent} of {key} was overtaken by write {later} of the same connection");
                    }
                }
            }
        }
        missing
    }

    /// Only an outage or a drain may close a client, and a drain only after the reply to each command that ran.
    pub fn closed<'a>(&self, unanswered: impl Iterator<Item = &'a Request>, draining: bool) {
        if !self.has_met(Trouble::Outage) {
            assert!(draining, "a client was closed although nothing had failed");
            unanswered.flat_map(Request::writes).for_each(|write| self.withdraw(write));
        }
    }

    /// Whether a request may get this error. An outage of Redis must never show as one of the proxy's own.
    fn is_excused(&self, request: &Request, error: &str) -> bool {
        if let (Some(cause), Request::Read { keys, .. }) =
            (error.strip_prefix("ERR herdgate: rule "), request)
        {
            let history = self.world.checks.history.borrow();
            return (cause.contains(&ORIGIN_FAILURE.to_string())
                && keys.iter().any(|key| history.has_failed(&key.0)))
                || (cause.contains(&LoadFailure::Overdue.to_string()) && self.has_met(Trouble::Delay));
        }
        let error = error.trim_start_matches("EXECABORT Transaction discarded because of: ");
        self.world.scenario.servers > 1
            && ((error.starts_with("CLUSTERDOWN") && self.has_met(Trouble::Outage))
                || (error.starts_with("TRYAGAIN") && self.has_met(Trouble::Delay)))
    }

    fn has_met(&self, trouble: Trouble) -> bool {
        self.world.checks.troubles.since(trouble, self.opened_at)
    }

    fn acknowledge(&mut self, write: &Write, reply: &[u8]) {
        self.world.checks.writes.borrow_mut().acknowledged(&write.args, reply);
        let mut history = self.world.checks.history.borrow_mut();
        history.write_ended(write.key());
        let floor = self.floors.entry(write.key().into()).or_default();
        *floor = floor.max(history.write_acknowledged(write.key(), write.sent));
    }

    fn withdraw(&self, write: &Write) {
        self.world.checks.writes.borrow_mut().withdraw(&write.args);
        self.world.checks.history.borrow_mut().write_ended(write.key());
    }
}

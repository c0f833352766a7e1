//! Judges the replies on one connection, and its closing.

use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::request::{Request, Write};
use crate::cache::LoadFailure;
use crate::resp::frame;
use crate::simulation::checks::{Floor, LAG, Making, Stamp, Trouble};
use crate::simulation::executor::now;
use crate::simulation::scenario::{family, has_loader, is_client_filled};
use crate::simulation::trace::brief;
use crate::simulation::world::{Build, ORIGIN_FAILURE, World};

pub struct Judge {
    world: Rc<World>,
    opened_at: Duration,
    /// What this connection's own writes rule out. They count for the reads behind them, even in one pipeline.
    floors: HashMap<String, Floor>,
    own_writes: HashSet<Stamp>,
    /// The last request that stored each key. A delete just ahead of it is taken for part of that.
    last_stores: HashMap<String, Stamp>,
    /// The earliest moment at which Redis can have given the present pipeline's replies so far.
    moment: Duration,
}

impl Judge {
    pub fn new(world: Rc<World>) -> Self {
        let (floors, own_writes, last_stores, moment) = Default::default();
        Self { world, opened_at: now(), floors, own_writes, last_stores, moment }
    }

    pub fn note_sent(&mut self, request: &Request) {
        for write in request.writes() {
            self.own_writes.insert(write.sent);
            if !matches!(&write.args[0][..], b"DEL" | b"FLUSHALL") {
                self.last_stores.extend(write.keys.iter().map(|key| (key.clone(), write.sent)));
            }
        }
    }

    /// Notes that the next reply is the first of a pipeline.
    pub fn begin_pipeline(&mut self) {
        self.moment = Duration::ZERO;
    }

    /// Gives the client-filled keys that the reply shows to be missing. `rest` is what follows in the request's pipeline.
    pub fn reply<'a>(
        &mut self,
        (request, sent_at): (&Request, Duration),
        reply: &[u8],
        rest: impl Iterator<Item = &'a Request> + Clone,
    ) -> Vec<Build> {
        let expect = |fits: bool| assert!(fits, "{}got {}", brief(&request.args()), brief(&[reply]));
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
            Request::Write(write) => self.acknowledge(write, sent_at, reply),
            Request::Exec(writes) => {
                expect(frame::elements(reply).count() == writes.len());
                writes
                    .iter()
                    .zip(frame::elements(reply))
                    .for_each(|(write, reply)| self.acknowledge(write, sent_at, reply));
            }
            Request::Read { args, keys, sent } => {
                let values = match reply[0] {
                    _ if args[0] == b"MGET" => frame::elements(reply).collect(),
                    // A collection's header is one digit long, and the value comes last.
                    b'*' | b'%' => vec![frame::split(&reply[4..]).last().unwrap_or(b"_\r\n")],
                    _ => vec![reply],
                };
                expect(values.len() == keys.len());
                let mut got = Vec::new();
                for ((key, floor), value) in keys.iter().zip(values) {
                    if frame::is_error(value) {
                        expect(self.is_excused(request, &String::from_utf8_lossy(&value[1..])));
                        continue;
                    }
                    expect(frame::is_nil(value) || frame::bulk(value).is_some());
                    let floor = floor.max(self.floors.get(key).copied().unwrap_or_default());
                    let version = self.world.checks.history.borrow_mut().read(key, frame::bulk(value), floor);
                    if let Some(later) = version.filter(|it| it > sent && self.own_writes.contains(it)) {
                        // A read that waits for a build is sent again, and may then get what another thread wrote behind it.
                        let may_wait = !has_loader(key)
                            && self.world.scenario.families.iter().any(|it| is_client_filled(it));
                        assert!(
                            may_wait
                                && rest.clone().flat_map(Request::writes).all(|write| write.sent != later),
                            "read {sent} of {key} was overtaken by write {later} of the same connection"
                        );
                    }
                    got.push((key.as_str(), version));
                }
                // A GETEX of a key with no rule is a write like any other, and is never sent again.
                let ran_once = args[0] == b"GETEX" && !got.iter().any(|(key, _)| is_client_filled(key));
                self.check_order(&got, *sent, sent_at, ran_once);
                let making = Making { asked: sent_at, read: now() };
                got.retain(|(key, version)| version.is_none() && is_client_filled(key));
                return got.into_iter().map(|(key, _)| Build { key: key.into(), making }).collect();
            }
        }
        Vec::new()
    }

    /// Checks that Redis could have given all these versions at one moment, no earlier than the pipeline's other replies
    /// unless the request `ran_once`.
    fn check_order(&mut self, got: &[(&str, Option<Stamp>)], read: Stamp, sent_at: Duration, ran_once: bool) {
        let (contents, history) = (self.world.checks.contents.borrow(), self.world.checks.history.borrow());
        let moment = |held: &[_], from| {
            let moment = contents.first_moment(held, from);
            moment.unwrap_or_else(|| {
                panic!("read {read} got {held:?}, which Redis has not held since {from:?}")
            })
        };
        let (loaded, mut others): (Vec<_>, Vec<_>) =
            got.iter().copied().partition(|(key, _)| has_loader(key));
        // A loader gives its own value, which may never have been stored.
        for set in loaded.iter().filter(|(_, version)| version.is_some_and(|it| history.is_set(it))) {
            moment(&[*set], sent_at.saturating_sub(LAG));
        }
        // The nil of a refresh is for a key that is still there.
        others.retain(|(key, version)| version.is_some() || family(key) != "ahead");
        if self.world.scenario.servers > 1 {
            others.iter().for_each(|held| _ = moment(&[*held], sent_at));
        } else if loaded.is_empty() && !ran_once {
            self.moment = moment(&others, self.moment.max(sent_at));
        } else {
            // An MGET with a key under a loader is not sent again with the rest of its pipeline.
            moment(&others, sent_at);
        }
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

    fn acknowledge(&mut self, write: &Write, sent_at: Duration, reply: &[u8]) {
        let checks = &self.world.checks;
        checks.writes.borrow_mut().acknowledged(&write.args, reply);
        for key in &write.keys {
            let floor = self.floors.entry(key.clone()).or_default();
            *floor = floor.max(checks.history.borrow_mut().write_acknowledged(key, write.sent));
            let refills = is_client_filled(key)
                && write.args[0] == b"DEL"
                && self.last_stores.get(key) > Some(&write.sent);
            if let Some(time) = write.commits_after.filter(|_| !refills) {
                checks.old_values.borrow_mut().invalidated(key, sent_at, sent_at + time);
            }
        }
    }

    fn withdraw(&self, write: &Write) {
        self.world.checks.writes.borrow_mut().withdraw(&write.args);
        write.keys.iter().for_each(|key| self.world.checks.history.borrow_mut().write_ended(key));
    }
}

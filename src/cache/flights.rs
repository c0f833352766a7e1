//! The table of flights. A flight is all that one proxy does about one missing key, and the readers who wait for it.
//!
//! Whoever drives the table steps each flight that it is told has started: at once, then with the result of each of
//! its requests, at the time that it asks for, and when its waker is woken. A step too many does no harm.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use super::action::{Context, Event, Progress};
use super::answer::{Answer, Delivery, Failure, Fill, FillReply, LoadReply};
use super::fill::{FillFlight, ReaderId};
use super::load::{Demand, LoadFlight};
use super::rules::Rule;
use crate::origin::Urgency;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlightId {
    /// A key can have a flight of each kind, when a reload changes who fills its rule.
    client_filled: bool,
    db: u32,
    key: Bytes,
}

impl FlightId {
    fn new(rule: &Rule, key: &[u8]) -> Self {
        Self { client_filled: rule.is_client_filled(), db: rule.config.db, key: Bytes::copy_from_slice(key) }
    }

    pub fn key(&self) -> &Bytes {
        &self.key
    }
}

/// What came of asking for a key.
#[must_use]
pub enum Admission {
    /// A new flight, which must now be driven.
    Started(FlightId),
    /// The key has a flight already, or a refresh was left for a later read to ask for.
    NothingToDo,
    Refused(Delivery),
}

/// A reader's place in a flight of a rule that the client fills.
pub struct Ticket {
    flight: FlightId,
    reader: ReaderId,
}

impl Ticket {
    pub fn key(&self) -> &Bytes {
        &self.flight.key
    }
}

/// How many flights a table takes. Those of readers who wait for a load are limited by their origin's queue.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// Past so many loads no refresh starts. Its key is still served, and a later read asks again.
    pub refreshes: usize,
    /// Past so many keys that await a client's build, the readers of others get nil as they would from Redis.
    pub fills: usize,
}

pub struct Flights {
    loads: Table<LoadFlight>,
    fills: Table<FillFlight>,
    capacity: Capacity,
    last_reader: ReaderId,
    stopped: bool,
}

impl Flights {
    pub fn new(capacity: Capacity) -> Self {
        let (loads, fills) = (Table::new(), Table::new());
        Self { loads, fills, capacity, last_reader: ReaderId::default(), stopped: false }
    }

    pub fn is_empty(&self) -> bool {
        self.loads.len() + self.fills.len() == 0
    }

    /// Adds a reader of a rule with a loader, which found the key missing or expired.
    pub fn read(&mut self, rule: &Arc<Rule>, key: &[u8], reply: LoadReply, now: Instant) -> Admission {
        self.join_load(rule, key, Demand::Read, reply, now)
    }

    /// The same for a reader that takes no stale value.
    pub fn warm(&mut self, rule: &Arc<Rule>, key: &[u8], reply: LoadReply, now: Instant) -> Admission {
        self.join_load(rule, key, Demand::Warm, reply, now)
    }

    /// Has a key loaded again, unless it turns out to be fresh for longer than `margin`.
    pub fn refresh(&mut self, rule: &Arc<Rule>, key: &[u8], margin: Duration) -> Admission {
        if self.loads.get(rule.config.db, key).is_some() || self.loads.len() >= self.capacity.refreshes {
            return Admission::NothingToDo;
        }
        match self.new_load(rule, key, Demand::Refresh(margin), Urgency::background()) {
            Ok((id, flight)) => self.loads.start(id, flight),
            Err(_) => Admission::NothingToDo,
        }
    }

    /// Adds a reader of a rule that the client fills, which found the key missing.
    pub fn await_fill(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        reply: FillReply,
        now: Instant,
    ) -> (Ticket, Admission) {
        self.join_fill(rule, key, reply, |flight, reader, reply| {
            flight.join(rule, reader, reply, now);
            None
        })
    }

    /// Adds a reader of such a rule that found a value within the refresh window, and would build the next.
    pub fn claim_refresh(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        reply: FillReply,
        now: Instant,
    ) -> (Ticket, Admission) {
        if !rule.builds().is_some_and(|history| history.holds_readers(now)) {
            let ticket = Ticket { flight: FlightId::new(rule, key), reader: self.last_reader.next() };
            return (ticket, miss(reply));
        }
        self.join_fill(rule, key, reply, |flight, reader, reply| flight.claim(rule, reader, reply, now))
    }

    /// Takes a reader out of its flight, unanswered, if it is still there.
    pub fn leave(&mut self, Ticket { flight, reader }: &Ticket) {
        if let Some(reply) = self.fills.get(flight.db, &flight.key).and_then(|it| it.flight.leave(*reader)) {
            reply.dismiss();
        }
    }

    /// Notes that a lease on a key has ended, in this proxy or another.
    pub fn wake(&mut self, db: u32, key: &[u8]) {
        if let Some(entry) = self.loads.get(db, key) {
            entry.flight.wake();
            entry.wake_if(LoadFlight::needs_step);
        }
        if let Some(entry) = self.fills.get(db, key) {
            entry.flight.wake();
            entry.waker.wake_by_ref();
        }
    }

    /// Notes that a key is about to be written through this proxy.
    #[inline]
    pub fn note_write(&mut self, db: u32, key: &[u8]) {
        if let Some(entry) = self.loads.get(db, key) {
            entry.flight.note_write();
        }
    }

    /// The same for a write that names no keys, such as FLUSHDB.
    pub fn note_flush(&mut self) {
        self.loads.entries().for_each(|entry| entry.flight.note_write());
    }

    /// Has every flight end as soon as it can, and starts no more.
    pub fn stop(&mut self) {
        self.stopped = true;
        for entry in self.loads.entries() {
            entry.flight.stop();
            entry.waker.wake_by_ref();
        }
        for entry in self.fills.entries() {
            entry.flight.stop();
            entry.waker.wake_by_ref();
        }
    }

    /// A flight that ends leaves the table in the same step, so that no reader can join it afterwards.
    pub fn step(&mut self, id: &FlightId, event: Option<Event>, waker: &Waker, cx: &mut Context) -> Progress {
        if !id.client_filled {
            return self.loads.step(id, waker, |flight| flight.step(event, cx));
        }
        // Flights that only measure a build make room for those that hold readers.
        let crowded = self.fills.len() > self.capacity.fills / 2;
        self.fills.step(id, waker, |flight| {
            if crowded {
                flight.forget_build();
            }
            flight.step(event, cx)
        })
    }

    /// Takes out a flight that can no longer be driven. Dropping the result fails its readers.
    pub fn abandon(&mut self, id: &FlightId) -> impl Sized + use<> {
        if id.client_filled { (None, self.fills.remove(id)) } else { (self.loads.remove(id), None) }
    }

    fn join_load(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        demand: Demand,
        reply: LoadReply,
        now: Instant,
    ) -> Admission {
        if let Some(entry) = self.loads.get(rule.config.db, key) {
            entry.flight.join(rule, reply, now);
            entry.wake_if(LoadFlight::needs_step);
            return Admission::NothingToDo;
        }
        match self.new_load(rule, key, demand, Urgency::waiting()) {
            Ok((id, mut flight)) => {
                flight.join(rule, reply, now);
                self.loads.start(id, flight)
            }
            Err(failure) => Admission::Refused(Delivery::load(reply, Answer::Failed(failure))),
        }
    }

    /// A load for which the origin has no room fails here, before it costs anything.
    fn new_load(
        &self,
        rule: &Arc<Rule>,
        key: &[u8],
        demand: Demand,
        urgency: Urgency,
    ) -> Result<(FlightId, LoadFlight), Failure> {
        if self.stopped || rule.is_client_filled() {
            return Err(Failure::Cancelled);
        }
        let room = rule.loader.as_ref().map(|loader| loader.reserve(&urgency)).transpose()?;
        let id = FlightId::new(rule, key);
        let flight = LoadFlight::new(rule, rule.key(id.key.clone()), demand, urgency, room);
        Ok((id, flight))
    }

    /// `join` gives the reply back if the flight does not take the reader, which a new flight always does.
    fn join_fill(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        reply: FillReply,
        join: impl FnOnce(&mut FillFlight, ReaderId, FillReply) -> Option<FillReply>,
    ) -> (Ticket, Admission) {
        let (id, reader) = (FlightId::new(rule, key), self.last_reader.next());
        let has_room = !self.stopped && self.fills.len() < self.capacity.fills;
        let admission = match (self.fills.get(id.db, key), rule.builds()) {
            (Some(entry), _) => {
                let refused = join(&mut entry.flight, reader, reply);
                entry.waker.wake_by_ref();
                refused.map_or(Admission::NothingToDo, miss)
            }
            (None, Some(history)) if has_room => {
                let mut flight = FillFlight::new(rule, history, rule.key(id.key.clone()));
                join(&mut flight, reader, reply).map_or_else(|| self.fills.start(id.clone(), flight), miss)
            }
            (None, _) => miss(reply),
        };
        (Ticket { flight: id, reader }, admission)
    }
}

fn miss(reply: FillReply) -> Admission {
    Admission::Refused(Delivery::fill(reply, Fill::Miss))
}

/// By database and then by key, so that a borrowed key finds its flight.
struct Table<F>(HashMap<u32, HashMap<Bytes, Box<Entry<F>>>>);

struct Entry<F> {
    flight: F,
    waker: Waker,
}

impl<F> Entry<F> {
    fn wake_if(&self, needs_step: impl FnOnce(&F) -> bool) {
        if needs_step(&self.flight) {
            self.waker.wake_by_ref();
        }
    }
}

impl<F> Table<F> {
    fn new() -> Self {
        Self(HashMap::default())
    }

    fn len(&self) -> usize {
        self.0.values().map(HashMap::len).sum()
    }

    #[inline]
    fn get(&mut self, db: u32, key: &[u8]) -> Option<&mut Entry<F>> {
        self.0.get_mut(&db)?.get_mut(key).map(Box::as_mut)
    }

    fn entries(&mut self) -> impl Iterator<Item = &mut Entry<F>> {
        self.0.values_mut().flat_map(HashMap::values_mut).map(Box::as_mut)
    }

    fn start(&mut self, id: FlightId, flight: F) -> Admission {
        let entry = Box::new(Entry { flight, waker: Waker::noop().clone() });
        self.0.entry(id.db).or_default().insert(id.key.clone(), entry);
        Admission::Started(id)
    }

    fn step(&mut self, id: &FlightId, waker: &Waker, step: impl FnOnce(&mut F) -> Progress) -> Progress {
        let Some(entry) = self.get(id.db, &id.key) else { return Progress::Ended };
        entry.waker.clone_from(waker);
        let progress = step(&mut entry.flight);
        if progress == Progress::Ended {
            self.remove(id);
        }
        progress
    }

    fn remove(&mut self, id: &FlightId) -> Option<F> {
        Some(self.0.get_mut(&id.db)?.remove(&id.key)?.flight)
    }
}

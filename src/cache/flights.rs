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
use super::answer::{Answer, Delivery, Failure, Patience, Reader, ReaderId, Reply};
use super::fill::FillFlight;
use super::keys::Key;
use super::load::{Demand, LoadFlight};
use super::rules::Rule;
use crate::origin::Urgency;
use crate::telemetry::DuplicateCause;

/// A database, and whether the client fills the key. A key can have a flight of each kind, after a reload.
type Shelf = (u32, bool);

fn shelf(rule: &Rule) -> Shelf {
    (rule.config.db, rule.is_client_filled())
}

#[derive(Debug, Clone)]
pub struct FlightId(Shelf, Key);

impl FlightId {
    pub fn key(&self) -> &Key {
        &self.1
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

/// How many flights a table takes. Those of readers who wait for a load are limited by their origin's queue.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// Past so many loads no refresh starts. Its key is still served, and a later read asks again.
    pub refreshes: usize,
    /// Past so many keys that await a client's build, the readers of others get nil as they would from Redis.
    pub fills: usize,
}

enum Flight {
    Load(Box<LoadFlight>),
    Fill(Box<FillFlight>),
}

struct Entry {
    flight: Flight,
    waker: Waker,
}

pub struct Flights {
    /// In two levels, so that a borrowed key finds its flight.
    shelves: HashMap<Shelf, HashMap<Bytes, Entry>>,
    capacity: Capacity,
    stopped: bool,
}

impl Flights {
    pub fn new(capacity: Capacity) -> Self {
        Self { shelves: HashMap::default(), capacity, stopped: false }
    }

    pub fn is_empty(&self) -> bool {
        self.shelves.values().all(HashMap::is_empty)
    }

    /// Adds a reader that found the key missing or expired.
    pub fn join(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        demand: Demand,
        (reader, reply): (Reader, Reply),
        now: Instant,
    ) -> Admission {
        let admission = match self.get(shelf(rule), key) {
            Some(_) => Ok(Admission::NothingToDo),
            None => self.start(rule, key, demand, now),
        };
        match (admission, self.get(shelf(rule), key)) {
            (Err(answer), _) => Admission::Refused(reply.with(answer)),
            (Ok(admission), Some(Entry { flight, waker })) => {
                let needs_step = match flight {
                    Flight::Load(flight) => flight.join(rule, reader, reply),
                    Flight::Fill(flight) => flight.join(rule, reader, reply),
                };
                needs_step.then(|| waker.wake_by_ref());
                admission
            }
            (Ok(admission), None) => admission,
        }
    }

    /// Has a key loaded again, unless it turns out to be fresh for longer than `margin`.
    pub fn refresh(&mut self, rule: &Arc<Rule>, key: &[u8], margin: Duration, now: Instant) -> Admission {
        if self.get(shelf(rule), key).is_some() || self.count(false) >= self.capacity.refreshes {
            return Admission::NothingToDo;
        }
        self.start(rule, key, Demand::Refresh(margin), now).unwrap_or(Admission::NothingToDo)
    }

    /// Changes a reader's patience. If it has gone, dropping the result lets go of it.
    pub fn urge(&mut self, rule: &Rule, key: &[u8], id: ReaderId, patience: Patience) -> Option<Reply> {
        let Entry { flight, waker } = self.get(shelf(rule), key)?;
        waker.wake_by_ref();
        match flight {
            Flight::Load(flight) => flight.urge(id, patience),
            Flight::Fill(flight) => flight.urge(id, patience),
        }
    }

    /// Notes that a key may have been written, or its lease have ended, in this proxy or another.
    pub fn wake(&mut self, db: u32, key: &[u8]) {
        for client_filled in [false, true] {
            let Some(Entry { flight, waker }) = self.get((db, client_filled), key) else { continue };
            let needs_step = match flight {
                Flight::Load(flight) => flight.wake(),
                Flight::Fill(flight) => flight.wake(),
            };
            needs_step.then(|| waker.wake_by_ref());
        }
    }

    /// Notes that a key with a loader is about to be written through this proxy.
    #[inline]
    pub fn note_write(&mut self, db: u32, key: &[u8]) {
        if let Some(Entry { flight: Flight::Load(flight), .. }) = self.get((db, false), key) {
            flight.note_write();
        }
    }

    /// The same for a write that names no keys, such as FLUSHDB.
    pub fn note_sweep(&mut self) {
        for entry in self.entries() {
            if let Flight::Load(flight) = &mut entry.flight {
                flight.note_write();
            }
        }
    }

    /// Has every flight end as soon as it can, and starts no more.
    pub fn stop(&mut self) {
        self.stopped = true;
        for Entry { flight, waker } in self.entries() {
            match flight {
                Flight::Load(flight) => flight.stop(),
                Flight::Fill(flight) => flight.stop(),
            }
            waker.wake_by_ref();
        }
    }

    /// A flight that ends leaves the table in the same step, so that no reader can join it afterwards.
    pub fn step(&mut self, id: &FlightId, event: Option<Event>, waker: &Waker, cx: &mut Context) -> Progress {
        let Some(entry) = self.get(id.0, id.1.name()) else { return Progress::Ended };
        entry.waker.clone_from(waker);
        let progress = match &mut entry.flight {
            Flight::Load(flight) => flight.step(event, cx),
            Flight::Fill(flight) => flight.step(event, cx),
        };
        if progress == Progress::Ended {
            self.abandon(id);
        }
        progress
    }

    /// Takes out a flight that can no longer be driven. Dropping the result fails its readers.
    pub fn abandon(&mut self, id: &FlightId) -> impl Sized + use<> {
        self.shelves.get_mut(&id.0).and_then(|shelf| shelf.remove(id.1.name()))
    }

    /// Adds a flight, or gives the answer for a reader who cannot have one. That costs the origin and Redis nothing.
    fn start(
        &mut self,
        rule: &Arc<Rule>,
        key: &[u8],
        demand: Demand,
        now: Instant,
    ) -> Result<Admission, Answer> {
        let key = rule.key(Bytes::copy_from_slice(key));
        let id = FlightId(shelf(rule), key.clone());
        let flight = match rule.builds() {
            Some(_) if self.stopped || self.count(true) >= self.capacity.fills => {
                rule.metrics.duplicate_build(DuplicateCause::Unrecorded);
                return Err(Answer::Nil(DuplicateCause::Unrecorded));
            }
            Some(builds) if demand == Demand::Read => {
                Flight::Fill(Box::new(FillFlight::new(rule, builds, key)))
            }
            None if !self.stopped => {
                let urgency =
                    if let Demand::Refresh(_) = demand { Urgency::background() } else { Urgency::waiting() };
                let room = rule.loader.as_ref().map(|loader| loader.reserve(&urgency)).transpose();
                let room = room.map_err(|error| Answer::Failed(error.into()))?;
                Flight::Load(Box::new(LoadFlight::new(rule, key, demand, (urgency, room), now)))
            }
            _ => return Err(Answer::Failed(Failure::Cancelled)),
        };
        self.shelves
            .entry(id.0)
            .or_default()
            .insert(id.1.name().clone(), Entry { flight, waker: Waker::noop().clone() });
        Ok(Admission::Started(id))
    }

    #[inline]
    fn get(&mut self, shelf: Shelf, key: &[u8]) -> Option<&mut Entry> {
        self.shelves.get_mut(&shelf)?.get_mut(key)
    }

    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.shelves.values_mut().flat_map(HashMap::values_mut)
    }

    fn count(&self, client_filled: bool) -> usize {
        self.shelves
            .iter()
            .filter(|(shelf, _)| shelf.1 == client_filled)
            .map(|(_, flights)| flights.len())
            .sum()
    }
}

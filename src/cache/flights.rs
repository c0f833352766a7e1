//! The loads under way in this process, and who waits for each.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::lease::Site;
use super::{Answer, Rule, flight};
use crate::origin::Urgency;
use crate::telemetry::Outcome;
use crate::topology::Topology;

/// Past so many flights no background refresh starts. Its key is still served, and a later read asks again.
const MOST_WITH_REFRESHES: usize = 4096;

type Reply = Box<dyn FnOnce(Answer) + Send>;

pub enum Demand {
    Read(Reply),
    /// A read that takes no stale value.
    Warm(Reply),
    /// Wanted unless the value is fresh for longer than this.
    Refresh(Duration),
}

pub struct Waiter {
    number: u64,
    since: Instant,
    reply: Reply,
    rule: Arc<Rule>,
}

pub struct Flight {
    pub site: Site,
    pub urgency: Urgency,
    pub woken: Notify,
    joining: Notify,
    pub state: Mutex<State>,
}

pub struct State {
    /// The latest reader's, so that a reload reaches a flight that never rests.
    pub rule: Arc<Rule>,
    /// Waiters are numbered as they join. A result goes only to those who joined before it was asked for.
    pub joined: u64,
    /// What `joined` was when the key was first written through this proxy, since the load began.
    pub written: Option<u64>,
    pub takes_stale: bool,
    /// Of the lease that is held, or being asked for.
    pub token: String,
    waiters: VecDeque<Waiter>,
}

impl Flight {
    fn new(site: Site, rule: &Arc<Rule>, takes_stale: bool) -> Self {
        let (rule, token, waiters) = (rule.clone(), String::new(), VecDeque::new());
        let state = Mutex::new(State { rule, joined: 0, written: None, takes_stale, token, waiters });
        Self { site, urgency: Urgency::background(), woken: Notify::new(), joining: Notify::new(), state }
    }

    /// Adds a waiter, if there is one: a refresh has none.
    fn board(&self, rule: &Arc<Rule>, reply: Option<Reply>) {
        let Some(reply) = reply else { return };
        let mut state = self.state.lock();
        state.joined += 1;
        state.rule = rule.clone();
        let waiter = Waiter { number: state.joined, since: Instant::now(), reply, rule: rule.clone() };
        state.waiters.push_back(waiter);
        rule.metrics.waiters.inc();
        self.urgency.raise();
        self.joining.notify_one();
    }

    /// Removes the waiters up to a number.
    pub fn take(&self, last: u64) -> Vec<Waiter> {
        self.take_while(|waiter| waiter.number <= last)
    }

    pub fn take_older_than(&self, age: Duration) -> Vec<Waiter> {
        self.take_while(|waiter| waiter.since.elapsed() > age)
    }

    pub fn is_awaited(&self) -> bool {
        !self.state.lock().waiters.is_empty()
    }

    /// Returns once someone waits.
    pub async fn awaited(&self) {
        while !self.is_awaited() {
            self.joining.notified().await;
        }
    }

    fn take_while(&self, due: impl FnMut(&Waiter) -> bool) -> Vec<Waiter> {
        let waiters = &mut self.state.lock().waiters;
        let count = waiters.partition_point(due);
        waiters.drain(..count).collect()
    }

    fn note_written(&self) {
        let mut state = self.state.lock();
        state.written = state.written.or(Some(state.joined));
    }
}

/// Only the first waiter caused a load; the others shared it.
pub fn answer(waiters: Vec<Waiter>, mut answer: Answer) {
    for waiter in waiters {
        waiter.rule.metrics.waiters.dec();
        (waiter.reply)(answer.clone());
        if let Answer::Value { outcome: outcome @ Outcome::Loaded, .. } = &mut answer {
            *outcome = Outcome::Coalesced;
        }
    }
}

/// By database and key.
type Table = HashMap<(u32, Bytes), (Arc<Flight>, JoinHandle<()>)>;

pub struct Flights {
    pub topology: Arc<Topology>,
    table: Mutex<Table>,
    runtime: Handle,
}

impl Flights {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, table: Mutex::default(), runtime: Handle::current() }
    }

    /// A flight is its own task, so no client's leaving cancels it.
    pub fn join(self: &Arc<Self>, rule: &Arc<Rule>, key: &[u8], demand: Demand) {
        let id = (rule.config.db, Bytes::copy_from_slice(key));
        let (reply, takes_stale, margin) = match demand {
            Demand::Read(reply) => (Some(reply), true, Duration::ZERO),
            Demand::Warm(reply) => (Some(reply), false, Duration::ZERO),
            Demand::Refresh(margin) => (None, true, margin),
        };
        let mut table = self.table.lock();
        if reply.is_none() && table.len() >= MOST_WITH_REFRESHES {
            return;
        }
        match table.entry(id) {
            Entry::Occupied(entry) => entry.get().0.board(rule, reply),
            Entry::Vacant(entry) => {
                let (db, key) = entry.key().clone();
                let flight =
                    Arc::new(Flight::new(Site::new(self.topology.clone(), db, key), rule, takes_stale));
                // Before the task starts, or its load could count this reader among those who came later.
                flight.board(rule, reply);
                entry.insert((flight.clone(), self.runtime.spawn(flight::fly(self.clone(), flight, margin))));
            }
        }
    }

    /// Ends a flight unless someone waits. Joining holds the same lock, so no one joins a flight that has ended.
    pub fn land(&self, flight: &Flight) -> bool {
        let mut table = self.table.lock();
        let idle = !flight.is_awaited();
        if idle {
            table.remove(&(flight.site.db, flight.site.key.clone()));
        }
        idle
    }

    pub fn wake(&self, db: u32, key: Bytes) {
        if let Some((flight, _)) = self.table.lock().get(&(db, key)) {
            flight.woken.notify_one();
        }
    }

    pub fn note_written(&self, db: u32, key: Bytes) {
        if let Some((flight, _)) = self.table.lock().get(&(db, key)) {
            flight.note_written();
        }
    }

    pub fn note_all_written(&self) {
        self.table.lock().values().for_each(|(flight, _)| flight.note_written());
    }

    pub async fn abandon(&self) {
        let table = std::mem::take(&mut *self.table.lock());
        join_all(table.into_values().map(|(flight, task)| async move {
            task.abort();
            let _ = task.await;
            let token = flight.state.lock().token.clone();
            flight.site.release(&token).await;
        }))
        .await;
    }
}

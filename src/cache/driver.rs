//! Runs flights: it gives them the time and chance, and carries out their requests.

use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::FixedState;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::action::{Action, Context, Event, Progress, RequestId};
use super::answer::{Reader, Reply};
use super::flights::{Admission, Capacity, FlightId, Flights};
use super::guards::Guards;
use super::host::Host;
use super::keys::Key;
use super::load::Demand;
use super::rules::Rule;
use super::stamp::Guard;
use crate::origin::Unstored;
use crate::upstream::Purpose;

/// Each key belongs to one of so many tables, so that threads seldom want the same lock.
const TABLES: usize = 32;
/// Of each table. A flight with its task and its call takes a few KiB, so all together stay within about 40 MiB.
const CAPACITY: Capacity = Capacity { refreshes: 4096 / TABLES, fills: 10_240 / TABLES };
/// How often a proxy that is stopping checks whether its leases have been given up.
const STOP_POLL: Duration = Duration::from_millis(2);

/// A request to Redis or a fetch that is under way.
type Pending = BoxFuture<'static, (Event, Option<Unstored>)>;

pub struct Driver {
    tables: [Mutex<Flights>; TABLES],
    hasher: FixedState,
    host: Arc<dyn Host>,
    guards: Arc<Guards>,
}

impl Driver {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        let tables = std::array::from_fn(|_| Mutex::new(Flights::new(CAPACITY)));
        Arc::new(Self {
            tables,
            hasher: FixedState::with_seed(host.seed()),
            guards: Guards::new(host.clone()),
            host,
        })
    }

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    /// The table that a key's flights are in.
    #[inline]
    pub fn table(&self, key: &[u8]) -> MutexGuard<'_, Flights> {
        self.tables[self.hasher.hash_one(key) as usize % TABLES].lock()
    }

    pub fn tables(&self) -> impl Iterator<Item = MutexGuard<'_, Flights>> {
        self.tables.iter().map(Mutex::lock)
    }

    pub fn join(
        self: &Arc<Self>,
        rule: &Arc<Rule>,
        key: &[u8],
        demand: Demand,
        reader: Reader,
        reply: Reply,
    ) {
        let admission = self.table(key).join(rule, key, demand, (reader, reply), self.host.now());
        self.admit(admission);
    }

    /// The part of a revocation that stays in this proxy.
    #[inline]
    pub fn note_write(&self, rule: &Rule, key: &[u8]) {
        rule.metrics.revocations.inc();
        self.table(key).note_write(rule.config.db, key);
    }

    pub fn guard(&self, rule: Arc<Rule>, key: Key, guard: Guard) {
        self.guards.start(rule, key, guard);
    }

    /// Acts on a table's answer, which must no longer be locked. A flight gets a task of its own, so that no client's
    /// leaving cancels it.
    pub fn admit(self: &Arc<Self>, admission: Admission) {
        match admission {
            Admission::Started(id) => self.host.spawn(FlightTask::new(self.clone(), id).run().boxed()),
            Admission::NothingToDo => {}
            Admission::Refused(delivery) => delivery.send(),
        }
    }

    pub async fn stop(&self) {
        self.tables().for_each(|mut table| table.stop());
        while !self.tables().all(|table| table.is_empty()) {
            self.host.sleep_until(self.host.now() + STOP_POLL).await;
        }
    }
}

/// Drives one flight. If it is dropped before the flight ends, as by a panic, the flight fails its readers and leaves
/// the table.
struct FlightTask {
    driver: Arc<Driver>,
    id: FlightId,
    requests: SmallVec<[(RequestId, Pending); 2]>,
    last_request: RequestId,
    /// Counts a large value from the end of its fetch until Redis's next reply, which is that to its store.
    unstored: Option<Unstored>,
    actions: Vec<Action>,
    random: fastrand::Rng,
    ended: bool,
}

impl FlightTask {
    fn new(driver: Arc<Driver>, id: FlightId) -> Self {
        Self {
            random: fastrand::Rng::with_seed(driver.host.seed()),
            driver,
            id,
            requests: SmallVec::new(),
            last_request: RequestId::default(),
            unstored: None,
            actions: Vec::new(),
            ended: false,
        }
    }

    async fn run(mut self) {
        let mut timer: Option<(Instant, BoxFuture<()>)> = None;
        poll_fn(|task| {
            let mut event = self.poll_requests(task);
            while let Progress::Pending(time) = self.step(event, task) {
                event = self.poll_requests(task);
                if event.is_some() {
                    continue;
                }
                let Some(time) = time else { return Poll::Pending };
                // A timer that ends too early only causes a step too many, which is cheaper than a new timer.
                timer.take_if(|(end, _)| time < *end);
                task::ready!(
                    timer
                        .get_or_insert_with(|| (time, self.driver.host.sleep_until(time)))
                        .1
                        .poll_unpin(task)
                );
                timer = None;
            }
            Poll::Ready(())
        })
        .await;
    }

    fn poll_requests(&mut self, task: &mut task::Context) -> Option<Event> {
        let mut polls = self.requests.iter_mut().map(|(_, request)| request.poll_unpin(task)).enumerate();
        let (place, Poll::Ready((event, unstored))) = polls.find(|(_, poll)| poll.is_ready())? else {
            return None;
        };
        drop(self.requests.swap_remove(place));
        self.unstored = unstored;
        Some(event)
    }

    fn step(&mut self, event: Option<Event>, task: &task::Context) -> Progress {
        let (mut actions, host) = (std::mem::take(&mut self.actions), self.driver.host());
        let mut cx = Context {
            now: host.now(),
            epoch_millis: host.epoch_millis(),
            random: &mut self.random,
            last_request: &mut self.last_request,
            actions: &mut actions,
        };
        let progress = self.driver.table(self.id.key().name()).step(&self.id, event, task.waker(), &mut cx);
        // From here on another flight may have this one's key.
        self.ended = progress == Progress::Ended;
        actions.drain(..).for_each(|action| self.perform(action));
        self.actions = actions;
        progress
    }

    fn perform(&mut self, action: Action) {
        let host = &self.driver.host;
        match action {
            Action::Ask(id, request) => {
                let (host, key) = (host.clone(), self.id.key().clone());
                self.requests.push((id, async move { (request.run(id, &*host, &key).await, None) }.boxed()));
            }
            Action::Send(call) => {
                let redis = host.clone();
                host.spawn(async move { drop(redis.call(call).await) }.boxed());
            }
            Action::Fetch(id, rule, urgency) => {
                let fetch =
                    host.fetch(rule.clone(), self.id.key().name().clone(), urgency).map(move |fetched| {
                        let size = fetched.iter().flatten().map(Bytes::len).sum();
                        let loader =
                            rule.loader.as_ref().filter(|_| Purpose::for_value(size) == Purpose::LargeValue);
                        (Event::Fetched(id, fetched), loader.map(|loader| loader.unstored(size)))
                    });
                self.requests.push((id, fetch.boxed()));
            }
            Action::Cancel(id) => self.requests.retain(|(request, _)| *request != id),
            Action::Guard(rule, guard) => self.driver.guard(rule, self.id.key().clone(), guard),
            Action::Answer(delivery) => delivery.send(),
        }
    }
}

impl Drop for FlightTask {
    fn drop(&mut self) {
        if !self.ended {
            // The readers are answered once the table is unlocked.
            let flight = self.driver.table(self.id.key().name()).abandon(&self.id);
            drop(flight);
        }
    }
}

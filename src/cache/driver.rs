//! Runs flights on tokio: it gives them the time and chance, and carries out their requests.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::time::{sleep, sleep_until};

use super::action::{Action, Context, Event, Progress, RequestId};
use super::flights::{Admission, Capacity, FlightId, Flights};
use super::policy::epoch_millis;
use super::store;
use crate::origin::{LoadError, Unstored};
use crate::topology::Topology;
use crate::upstream::Purpose;

/// Each key belongs to one of so many tables, so that threads seldom want the same lock.
const TABLES: usize = 32;
/// Of each table. A flight with its task and its call takes a few KiB, so all together stay within about 32 MiB.
const CAPACITY: Capacity = Capacity { refreshes: 4096 / TABLES, fills: 8192 / TABLES };
/// How often a proxy that is stopping checks whether its leases have been given up.
const STOP_POLL: Duration = Duration::from_millis(2);

/// A call or a fetch that is under way.
type Request = BoxFuture<'static, (Event, Option<Unstored>)>;

pub struct Driver {
    tables: [Mutex<Flights>; TABLES],
    hasher: foldhash::fast::RandomState,
    topology: Arc<Topology>,
    runtime: Handle,
}

impl Driver {
    pub fn new(topology: Arc<Topology>) -> Arc<Self> {
        let tables = std::array::from_fn(|_| Mutex::new(Flights::new(CAPACITY)));
        Arc::new(Self { tables, hasher: Default::default(), topology, runtime: Handle::current() })
    }

    /// The table that a key's flights are in.
    #[inline]
    pub fn table(&self, key: &[u8]) -> MutexGuard<'_, Flights> {
        self.tables[self.hasher.hash_one(key) as usize % TABLES].lock()
    }

    pub fn tables(&self) -> impl Iterator<Item = MutexGuard<'_, Flights>> {
        self.tables.iter().map(Mutex::lock)
    }

    /// Acts on a table's answer, which must no longer be locked. A flight gets a task of its own, so that no client's
    /// leaving cancels it.
    pub fn admit(self: &Arc<Self>, admission: Admission) {
        match admission {
            Admission::Started(id) => drop(self.runtime.spawn(FlightTask::new(self.clone(), id).run())),
            Admission::NothingToDo => {}
            Admission::Refused(delivery) => delivery.send(),
        }
    }

    pub async fn stop(&self) {
        self.tables().for_each(|mut table| table.stop());
        while !self.tables().all(|table| table.is_empty()) {
            sleep(STOP_POLL).await;
        }
    }
}

/// Drives one flight. If it is dropped before the flight ends, as by a panic, the flight fails its readers and leaves
/// the table.
struct FlightTask {
    driver: Arc<Driver>,
    id: FlightId,
    requests: SmallVec<[(RequestId, Request); 2]>,
    /// Counts a large value from the end of its fetch until Redis's next reply, which is that to its store.
    unstored: Option<Unstored>,
    actions: Vec<Action>,
    random: fastrand::Rng,
    ended: bool,
}

impl FlightTask {
    fn new(driver: Arc<Driver>, id: FlightId) -> Self {
        // The system seeds this hasher, unlike `fastrand`, so two proxies started alike never make the same token.
        let random = fastrand::Rng::with_seed(RandomState::new().hash_one(()));
        Self {
            driver,
            id,
            requests: SmallVec::new(),
            unstored: None,
            actions: Vec::new(),
            random,
            ended: false,
        }
    }

    async fn run(mut self) {
        let mut timer = pin!(sleep_until(tokio::time::Instant::now()));
        poll_fn(|task| {
            let mut event = self.poll_requests(task);
            while let Progress::Pending(time) = self.step(event, task) {
                event = self.poll_requests(task);
                if event.is_some() {
                    continue;
                }
                let Some(time) = time else { return Poll::Pending };
                if timer.deadline() != time.into() {
                    timer.as_mut().reset(time.into());
                }
                task::ready!(timer.as_mut().poll(task));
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
        let mut actions = std::mem::take(&mut self.actions);
        let (now, random) = (Instant::now(), &mut self.random);
        let mut cx = Context { now, epoch_millis: epoch_millis(), random, actions: &mut actions };
        let progress = self.driver.table(self.id.key()).step(&self.id, event, task.waker(), &mut cx);
        // From here on another flight may have this one's key.
        self.ended = progress == Progress::Ended;
        actions.drain(..).for_each(|action| self.perform(action));
        self.actions = actions;
        progress
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Call(id, call) => {
                let topology = self.driver.topology.clone();
                let reply = async move { (Event::Replied(id, store::send(&topology, &call).await), None) };
                self.requests.push((id, reply.boxed()));
            }
            Action::Fetch(id, rule, urgency) => {
                let key = self.id.key().clone();
                let fetch = async move {
                    let Some(loader) = &rule.loader else {
                        return (Event::Fetched(id, Err(LoadError::WrongKind)), None);
                    };
                    let fetched = loader.load(&key, &urgency).await;
                    let size = fetched.iter().flatten().map(Bytes::len).sum();
                    let is_large = Purpose::for_value(size) == Purpose::LargeValue;
                    (Event::Fetched(id, fetched), is_large.then(|| loader.unstored(size)))
                };
                self.requests.push((id, fetch.boxed()));
            }
            Action::Cancel(id) => self.requests.retain(|(request, _)| *request != id),
            Action::Answer(delivery) => delivery.send(),
        }
    }
}

impl Drop for FlightTask {
    fn drop(&mut self) {
        if !self.ended {
            // The readers are answered once the table is unlocked.
            let flight = self.driver.table(self.id.key()).abandon(&self.id);
            drop(flight);
        }
    }
}

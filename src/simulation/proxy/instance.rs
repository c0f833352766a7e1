//! A proxy from its start to its end, as its clients and its operator see it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::control::Control;
use super::host::start_cache;
use super::mailbox::{Mailbox, Message};
use super::tasks::Tasks;
use super::worker::Worker;
use crate::cache::{Jobs, Rules};
use crate::near::Near;
use crate::session::{TICK, View};
use crate::simulation::executor::{Process, now, sleep};
use crate::simulation::network::Socket;
use crate::simulation::scenario::CONFIG;
use crate::simulation::world::World;
use crate::telemetry::Metrics;

/// No client of the simulation gives a drain a reason to take this long.
const LONGEST_DRAIN: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(20);

pub struct Proxy {
    process: Process,
    mailbox: Arc<Mailbox>,
    jobs: Arc<Jobs>,
    socket_capacity: usize,
    listens: Cell<bool>,
    worker_ended: Rc<Cell<bool>>,
}

impl Proxy {
    pub fn start(world: &Rc<World>) -> Rc<Self> {
        let (process, mailbox, metrics) = (Process::new(), Arc::<Mailbox>::default(), Metrics::new());
        let control = Control::new(world.clone(), mailbox.clone());
        let (jobs, redis) = (start_cache(world, &control, process), world.redis.clone());
        jobs.set_rules(Arc::new(Rules::without_origins(&CONFIG, &metrics)));
        let view = View {
            map: control.map(),
            rules: jobs.rules(),
            pools: Arc::default(),
            near: Arc::new(Near::new(0, metrics.clone())),
            metrics,
            node_at: Box::new(move |address| redis.node(redis.server_at(address))),
            limits: CONFIG.server.limits,
            key_prefix: CONFIG.redis.key_prefix.clone(),
            share_connections: world.scenario.share_connections,
            tls: false,
        };
        let tasks = Tasks::new(world.clone(), control.clone(), jobs.clone(), mailbox.clone());
        let (worker, worker_ended) =
            (Worker::new(view, control, mailbox.clone(), tasks), Rc::new(Cell::new(false)));
        let (ended, ticked) = (worker_ended.clone(), mailbox.clone());
        process.spawn(async move {
            worker.run().await;
            ended.set(true);
        });
        process.spawn(async move {
            loop {
                sleep(TICK).await;
                ticked.send(Message::Tick);
            }
        });
        let socket_capacity = world.scenario.socket_capacity;
        Rc::new(Self { process, mailbox, jobs, socket_capacity, listens: Cell::new(true), worker_ended })
    }

    pub fn listens(&self) -> bool {
        self.listens.get()
    }

    pub fn connect(&self) -> Socket {
        let (near, far) = Socket::pair(self.socket_capacity);
        self.mailbox.send(Message::Client(far));
        near
    }

    pub fn freeze(&self, time: Duration) {
        self.process.freeze(time);
    }

    pub fn kill(&self) {
        self.listens.set(false);
        self.process.kill();
        // These may hold the sockets of clients that were never accepted.
        self.mailbox.take();
    }

    /// Stops the proxy in good order, and checks that no client or flight holds that up for ever.
    pub async fn drain(&self) {
        self.listens.set(false);
        self.mailbox.send(Message::Drain);
        wait_until(|| self.worker_ended.get(), "a client is never closed").await;
        self.jobs.driver().tables().for_each(|mut table| table.stop());
        wait_until(|| !self.has_flights(), "a flight never ends").await;
        self.kill();
    }

    pub fn has_flights(&self) -> bool {
        !self.jobs.driver().tables().all(|table| table.is_empty())
    }
}

async fn wait_until(done: impl Fn() -> bool, otherwise: &str) {
    let deadline = now() + LONGEST_DRAIN;
    while !done() {
        assert!(now() < deadline, "in a drain, {otherwise}");
        sleep(POLL).await;
    }
}

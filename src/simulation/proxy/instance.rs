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
use crate::cache::{Jobs, OwnUser, Rules};
use crate::near::Near;
use crate::session::{TICK, View};
use crate::simulation::chance::one_in;
use crate::simulation::executor::{Process, now, sleep};
use crate::simulation::network::Socket;
use crate::simulation::scenario::config;
use crate::simulation::world::World;
use crate::telemetry::Metrics;

/// No client of the simulation gives a drain a reason to take this long.
const LONGEST_DRAIN: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(20);

pub struct Proxy {
    process: Process,
    mailbox: Arc<Mailbox>,
    jobs: Arc<Jobs>,
    metrics: Arc<Metrics>,
    socket_capacity: usize,
    listens: Cell<bool>,
    worker_ended: Rc<Cell<bool>>,
}

impl Proxy {
    pub fn start(world: &Rc<World>) -> Rc<Self> {
        let (process, mailbox, metrics) = (Process::new(), Arc::<Mailbox>::default(), Metrics::new());
        let control = Control::new(world.clone(), mailbox.clone());
        let (jobs, redis) = (start_cache(world, &control, process), world.redis.clone());
        jobs.set_rules(Arc::new(Rules::without_origins(config(false), &metrics)));
        let view = View {
            map: control.map(),
            rules: jobs.rules(),
            pools: Arc::default(),
            near: Arc::new(Near::new(0, metrics.clone())),
            metrics: metrics.clone(),
            node_at: Box::new(move |address| redis.node(redis.server_at(address))),
            limits: config(false).server.limits,
            key_prefix: config(false).redis.key_prefix.clone(),
            share_connections: world.scenario.share_connections,
            tls: false,
        };
        let tasks = Tasks::new(world.clone(), control.clone(), jobs.clone(), mailbox.clone());
        let (worker, worker_ended) =
            (Worker::new(view, jobs.clone(), control, mailbox.clone(), tasks), Rc::new(Cell::new(false)));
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
        Rc::new(Self {
            process,
            mailbox,
            jobs,
            metrics,
            socket_capacity,
            listens: Cell::new(true),
            worker_ended,
        })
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

    /// Takes one of the two configurations.
    pub fn reload(&self) {
        self.jobs.set_rules(Arc::new(
            self.jobs.rules().replaced_without_origins(config(one_in(2)), &self.metrics),
        ));
        self.mailbox.send(Message::Refresh);
    }

    /// Invalidates a key as `purge` or a change log would, and calls `done` if that succeeds.
    pub fn purge(&self, key: String, done: impl FnOnce() + 'static) {
        let jobs = self.jobs.clone();
        self.process.spawn(async move {
            let Some(rule) = jobs.rules().find(0, key.as_bytes()).cloned() else { return };
            if OwnUser::new(jobs.driver()).invalidate(&[(rule, key.into())]).await.is_ok() {
                done()
            }
        });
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

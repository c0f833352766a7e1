//! A client's connection and the threads that use it. A thread sends a pipeline, takes all its replies, builds and
//! stores the client-filled keys that it found missing, and pauses.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::judge::Judge;
use super::request::Request;
use super::workload::Workload;
use crate::resp::frame;
use crate::simulation::chance::{latency, millis, one_in};
use crate::simulation::checks::Stamp;
use crate::simulation::executor::{self, now, park, sleep};
use crate::simulation::fleet::Fleet;
use crate::simulation::network::Socket;
use crate::simulation::proxy::Proxy;
use crate::simulation::scenario::LENGTH;
use crate::simulation::trace::{brief, note};
use crate::simulation::world::World;
use crate::upstream::Buffer;

/// A client that is owed a reply and hears nothing for so long is taken to wait for ever.
const PATIENCE: Duration = Duration::from_secs(20);

/// Uses one connection after another until the run's time is up.
pub async fn run(world: Rc<World>, fleet: Rc<Fleet>) {
    while now() < LENGTH {
        Connection::open(world.clone(), fleet.any()).serve().await;
        sleep(millis(1..100)).await;
    }
}

#[derive(Default)]
struct Thread {
    unanswered: usize,
    /// When it sends again, once it has all its replies.
    ready_at: Duration,
    to_build: Vec<String>,
}

struct Sent {
    request: Request,
    thread: usize,
    at: Duration,
}

struct Connection {
    name: Stamp,
    world: Rc<World>,
    proxy: Rc<Proxy>,
    socket: Socket,
    workload: Workload,
    judge: Judge,
    threads: Vec<Thread>,
    sent: VecDeque<Sent>,
    output: Buffer,
    input: Buffer,
    /// When it last heard anything, or was owed nothing. While it does not read, this lies in the future.
    waits_since: Duration,
}

impl Connection {
    fn open(world: Rc<World>, proxy: Rc<Proxy>) -> Self {
        let name = world.checks.history.borrow_mut().stamp();
        Self {
            name,
            socket: proxy.connect(),
            proxy,
            workload: Workload::new(world.clone(), name),
            judge: Judge::new(world.clone()),
            threads: (0..fastrand::usize(1..=world.scenario.most_threads))
                .map(|_| Thread::default())
                .collect(),
            world,
            sent: VecDeque::new(),
            output: Buffer::default(),
            input: Buffer::default(),
            waits_since: now(),
        }
    }

    async fn serve(mut self) {
        self.socket.register(executor::waker());
        self.send(0, self.workload.handshake());
        loop {
            for thread in 0..self.threads.len() {
                if self.ready_at(thread).is_some_and(|time| time <= now()) {
                    if self.world.scenario.careless_clients && one_in(100) {
                        return self.leave().await;
                    }
                    self.act(thread);
                }
            }
            self.socket.flush(&mut self.output);
            let reads = self.waits_since <= now();
            if reads && !self.receive() {
                note(format_args!("client {} is closed", self.name));
                return self.judge.closed(self.sent.iter().map(|sent| &sent.request), !self.proxy.listens());
            }
            let deadline = self.sent.front().map(|first| {
                let (name, args) = (self.name, || first.request.args());
                assert!(
                    now() < self.waits_since + PATIENCE,
                    "client {name} waits for ever for {}",
                    brief(&args())
                );
                if reads { self.waits_since + PATIENCE } else { self.waits_since }
            });
            let threads = (0..self.threads.len()).filter_map(|thread| self.ready_at(thread));
            let Some(next) = threads.chain(deadline).min() else { return };
            if !(reads && self.socket.is_readable()) {
                park(Some(next)).await;
            }
            sleep(latency()).await;
        }
    }

    /// When a thread sends next. It is `None` while it awaits replies, and when it is done.
    fn ready_at(&self, thread: usize) -> Option<Duration> {
        let Thread { unanswered, ready_at, to_build } = &self.threads[thread];
        (*unanswered == 0 && (*ready_at < LENGTH || !to_build.is_empty())).then_some(*ready_at)
    }

    fn act(&mut self, thread: usize) {
        let (built, scenario) = (mem::take(&mut self.threads[thread].to_build), &self.world.scenario);
        let (careless, large) = (scenario.careless_clients, scenario.large_values);
        if !(built.is_empty() || (careless && one_in(10))) {
            // A build may use Redis too. Its replies come before anything is stored.
            if one_in(4) {
                self.threads[thread].to_build = built;
                return self.send(thread, vec![Request::known(&["PING"], "+PONG")]);
            }
            return self.send(thread, self.workload.stores(&built));
        }
        let stops_reading = careless && one_in(if large { 15 } else { 50 });
        let floods = stops_reading && large && one_in(2);
        self.send(thread, if floods { self.workload.flood() } else { self.workload.pipeline() });
        if stops_reading {
            self.waits_since = now() + millis(10..1500);
        }
    }

    fn send(&mut self, thread: usize, requests: Vec<Request>) {
        if self.sent.is_empty() {
            self.waits_since = now();
        }
        self.threads[thread].unanswered += requests.len();
        for request in requests {
            note(format_args!("client {}.{thread} sends {}", self.name, brief(&request.args())));
            self.output.push(&request.encoded());
            self.judge.note_sent(&request);
            self.sent.push_back(Sent { request, thread, at: now() });
        }
    }

    /// The result is false if the proxy has closed the connection.
    fn receive(&mut self) -> bool {
        let Some(bytes) = self.socket.read(usize::MAX) else { return false };
        if bytes.is_empty() {
            return true;
        }
        self.input.push(&bytes);
        self.waits_since = now();
        let mut used = 0;
        for reply in frame::split(self.input.bytes()) {
            used += reply.len();
            let Sent { request, thread, at } = self.sent.pop_front().expect("no reply comes unasked");
            note(format_args!("client {}.{thread} gets {}", self.name, brief(&[reply])));
            let thread = &mut self.threads[thread];
            thread.to_build.extend(self.judge.reply(&request, at, reply));
            thread.to_build.sort();
            thread.to_build.dedup();
            thread.unanswered -= 1;
            thread.ready_at = now() + millis(0..50);
        }
        self.input.consume(used);
        true
    }

    /// Goes away in the middle of its requests.
    async fn leave(mut self) {
        self.send(0, if one_in(2) { self.workload.last_words() } else { self.workload.pipeline() });
        let deadline = now() + millis(0..300);
        while now() < deadline {
            self.socket.flush(&mut self.output);
            park(Some(deadline)).await;
        }
        note(format_args!("client {} leaves", self.name));
    }
}

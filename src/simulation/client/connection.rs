//! A client's connection, on which its threads send their requests.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::judge::Judge;
use super::request::Request;
use super::thread::Thread;
use super::workload::Workload;
use crate::resp::frame;
use crate::simulation::chance::{latency, millis, one_in};
use crate::simulation::checks::Stamp;
use crate::simulation::executor::{self, now, park, sleep};
use crate::simulation::fleet::Fleet;
use crate::simulation::network::Socket;
use crate::simulation::proxy::Proxy;
use crate::simulation::trace::{brief, note};
use crate::simulation::world::World;
use crate::upstream::Buffer;

/// A client that is owed a reply and hears nothing for so long is taken to wait for ever.
const PATIENCE: Duration = Duration::from_secs(20);

/// Uses one connection after another until the run's time is up.
pub async fn run(world: Rc<World>, fleet: Rc<Fleet>) {
    while now() < world.scenario.length {
        Connection::open(world.clone(), fleet.any()).serve().await;
        sleep(millis(1..100)).await;
    }
}

struct Sent {
    request: Request,
    thread: usize,
    at: Duration,
    /// Where it begins among the bytes sent, unless it is the first of its pipeline.
    offset: Option<usize>,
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
        self.workload.handshake();
        self.send(0);
        loop {
            for thread in 0..self.threads.len() {
                while self.threads[thread].ready_at(&self.world).is_some_and(|time| time <= now()) {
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
            let threads = self.threads.iter().filter_map(|thread| thread.ready_at(&self.world));
            let Some(next) = threads.chain(deadline).min() else { return };
            if !(reads && self.socket.is_readable()) {
                park(Some(next)).await;
            }
            sleep(latency()).await;
        }
    }

    fn act(&mut self, thread: usize) {
        if self.threads[thread].build(&mut self.workload, &self.world) {
            return self.send(thread);
        }
        let (careless, large) = (self.world.scenario.careless_clients, self.world.scenario.large_values);
        let stops_reading = careless && one_in(if large { 15 } else { 50 });
        if stops_reading && large && one_in(2) {
            self.workload.flood()
        } else {
            self.workload.pipeline()
        }
        self.send(thread);
        if stops_reading {
            self.waits_since = now() + millis(10..1500);
        }
    }

    /// Sends the requests that have been made up, as one pipeline.
    fn send(&mut self, thread: usize) {
        if self.sent.is_empty() {
            self.waits_since = now();
        }
        for (number, request) in self.workload.take().into_iter().enumerate() {
            note(format_args!("client {}.{thread} sends {}", self.name, brief(&request.args())));
            let offset = (number > 0).then(|| self.socket.written() + self.output.len());
            self.output.push(&request.encoded());
            self.judge.note_sent(&request);
            self.threads[thread].note_sent();
            self.sent.push_back(Sent { request, thread, at: now(), offset });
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
            if reply.starts_with(b">") {
                continue;
            }
            let sent = self.sent.pop_front().expect("no reply comes unasked");
            note(format_args!("client {}.{} gets {}", self.name, sent.thread, brief(&[reply])));
            // To a proxy, a pipeline that the network cuts exactly between two requests is two.
            let continues = |sent: &&Sent| sent.offset.is_some_and(|offset| !self.socket.was_cut_at(offset));
            if !continues(&&sent) {
                self.judge.begin_pipeline();
            }
            let rest = self.sent.iter().take_while(continues).map(|sent| &sent.request);
            let missing = self.judge.reply((&sent.request, sent.at), reply, rest);
            self.threads[sent.thread].note_reply(missing, &self.world);
        }
        self.input.consume(used);
        true
    }

    /// Goes away in the middle of its requests.
    async fn leave(mut self) {
        if one_in(2) {
            self.workload.last_words()
        } else {
            self.workload.pipeline()
        }
        self.send(0);
        let deadline = now() + millis(0..300);
        while now() < deadline {
            self.socket.flush(&mut self.output);
            park(Some(deadline)).await;
        }
        note(format_args!("client {} leaves", self.name));
    }
}

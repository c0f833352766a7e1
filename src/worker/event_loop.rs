//! One thread's event loop.
//!
//! Each round reads what Redis sent, then what the clients sent, and only then writes, once to each socket.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use tokio::sync::OwnedSemaphorePermit;
use tracing::{debug, info, warn};

use super::holds::Holds;
use super::mailbox::{Mailbox, Message, Newcomer};
use super::pace::{LINGER, Pace};
use super::sockets::Sockets;
use super::tasks::{Shared, Tasks};
use crate::cache::epoch_millis;
use crate::session::{
    Action, Allowance, ClientId, ConnectionId, Event, InputEnd, Loss, Now, Peer, Sessions, View,
};
use crate::upstream::{DialError, Opened, Socket};

/// The poller's token for the mailbox. Clients have the even tokens, and connections to Redis the odd ones.
pub const MAIL: Token = Token(usize::MAX);
/// A drain gives a client this long to read its last replies before its further requests are met with a reset, which
/// many clients take as a reason to drop those replies. Any other closing is as abrupt as Redis's.
const DRAIN_LINGER: Duration = Duration::from_secs(1);

struct Client {
    socket: Socket,
    /// Its input has ended, and writing to it has failed.
    left: bool,
    gone: bool,
    permit: OwnedSemaphorePermit,
}

struct Connection {
    /// It is `None` while it is being dialled.
    socket: Option<Socket>,
    /// It is listed in `EventLoop::readable`.
    listed: bool,
    /// Redis has been told that no more requests come.
    finished: bool,
}

pub struct EventLoop {
    sessions: Sessions,
    clients: Sockets<'c', Client>,
    connections: Sockets<'r', Connection>,
    /// The connections that may have something to read.
    readable: Vec<ConnectionId>,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    tasks: Tasks,
    poll: Poll,
    pace: Pace,
    holds: Holds,
    /// Room for one read, and for the actions of one step.
    scratch: Vec<u8>,
    actions: Vec<Action>,
    /// How many clients' sockets are being closed in the background.
    closing: usize,
    draining: bool,
}

impl EventLoop {
    pub fn new(shared: Arc<Shared>, mailbox: Arc<Mailbox>, poll: Poll) -> Self {
        let (topology, redis) = (shared.topology.clone(), shared.topology.config());
        let view = View {
            map: topology.map(),
            rules: shared.cache.rules(),
            near: shared.cache.near.clone(),
            pools: shared.cache.pools.clone(),
            metrics: shared.metrics.clone(),
            node_at: Box::new(move |address| topology.node(address)),
            limits: shared.limits,
            key_prefix: redis.key_prefix.clone(),
            share_connections: redis.share_connections,
            tls: shared.server.tls.is_some(),
        };
        Self {
            sessions: Sessions::new(view, fastrand::u64(..), now()),
            clients: Sockets::default(),
            connections: Sockets::default(),
            readable: Vec::new(),
            tasks: Tasks::new(shared.clone(), mailbox.clone()),
            shared,
            mailbox,
            poll,
            pace: Pace::new(Instant::now()),
            holds: Holds::default(),
            scratch: vec![0; Allowance::FULL.read],
            actions: Vec::new(),
            closing: 0,
            draining: false,
        }
    }

    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut connections, mut clients) =
            (Events::with_capacity(1024), Vec::new(), Vec::new());
        let mut timeout = None;
        while !(self.draining && self.clients.is_empty() && self.closing == 0) {
            let busy = self.sessions.has_work() || !self.readable.is_empty();
            match self.poll.poll(&mut events, busy.then_some(Duration::ZERO).or(timeout)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            let now = now();
            self.sessions.set_time(now);
            if let Some(_busy) = self.pace.review(now.instant) {
                #[cfg(target_os = "linux")]
                super::scheduling::set_batch(_busy);
            }
            events.iter().for_each(|event| self.note(event));

            while let Some(id) = self.sessions.next_resumed() {
                self.list_readable(id);
            }
            mem::swap(&mut connections, &mut self.readable);
            connections.drain(..).for_each(|id| self.read_connection(id));
            self.sessions.take_due(&mut clients);
            clients.iter().for_each(|&id| self.read_client(id));
            self.act();

            // Redis comes first, so that it works while the replies are written.
            let traffic = self.sessions.take_traffic();
            self.pace.count(traffic.requests, traffic.merged);
            let lingers = self.pace.lingers();
            while !lingers && let Some(id) = self.sessions.next_unsent() {
                self.write_connection(id);
            }
            if self.pace.is_busy() {
                clients.retain(|&id| !self.hold(id, now.instant));
            }
            self.holds.release(now.instant, &mut clients);
            timeout = self.holds.timeout(now.instant);
            clients.drain(..).for_each(|id| self.write_client(id));
            self.act();
            if lingers {
                std::thread::sleep(LINGER);
            }
        }
        Ok(())
    }

    #[inline]
    fn note(&mut self, event: &mio::event::Event) {
        let Token(token) = event.token();
        if event.token() == MAIL {
            self.mailbox.take().into_iter().for_each(|message| self.receive(message));
        } else if token % 2 == 0 {
            if let Some((id, client)) = self.clients.at(token / 2) {
                client.socket.note(event);
                self.sessions.wake(id);
            }
        } else if let Some((id, Connection { socket: Some(socket), .. })) = self.connections.at(token / 2) {
            let was_full = !socket.is_writable();
            socket.note(event);
            self.list_readable(id);
            if was_full {
                self.act();
                self.write_connection(id);
            }
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Client(newcomer) => self.accept(*newcomer),
            Message::Tick => self.sessions.tick(),
            Message::Refresh => self.refresh(),
            Message::Dialled(id, result) => self.connect(id, *result),
            Message::Event(id, event) => {
                if matches!(event, Event::Searched | Event::NodeChecked { .. }) {
                    self.refresh();
                }
                self.sessions.handle(id, event);
            }
            Message::Closed => self.closing = self.closing.saturating_sub(1),
            Message::Stop => (self.clients, self.closing, self.draining) = (Sockets::default(), 0, true),
            Message::Drain => {
                self.draining = true;
                self.clients.ids().into_iter().for_each(|id| self.drain(id));
            }
        }
    }

    /// Carries out the actions that the sessions have asked for.
    #[inline]
    fn act(&mut self) {
        let mut actions = mem::take(&mut self.actions);
        self.sessions.take_actions(&mut actions);
        for action in actions.drain(..) {
            match action {
                Action::Close(id) => self.close(id),
                Action::Disconnect(id) => {
                    if let Some(mut socket) =
                        self.connections.remove(id).and_then(|connection| connection.socket)
                    {
                        socket.finish();
                        self.shared.metrics.redis_connections.dec();
                    }
                }
                Action::Dial { connection, .. } => {
                    self.connections
                        .insert(connection, Connection { socket: None, listed: false, finished: false });
                    self.tasks.start(action);
                }
                action => self.tasks.start(action),
            }
        }
        self.actions = actions;
    }

    fn refresh(&mut self) {
        self.sessions.update(self.shared.topology.map(), self.shared.cache.rules());
    }

    fn accept(&mut self, Newcomer { socket, needs_password, permit }: Newcomer) {
        let dialled = || {
            socket.local_address().map(|address| (address.ip().to_canonical().to_string(), address.port()))
        };
        let host = socket.peer_address().map(|address| address.ip());
        let id = self.sessions.accept(Peer {
            host,
            needs_password,
            address: self.shared.server.announce.clone().or_else(dialled),
        });
        let registered = socket.register(self.poll.registry(), Token(id.index() * 2));
        self.clients.insert(id, Client { socket, left: false, gone: registered.is_err(), permit });
        self.shared.metrics.clients.inc();
        if let Err(error) = registered {
            warn!("cannot serve a client: {error}");
            self.sessions.end_input(id, InputEnd::Left);
        } else if self.draining {
            self.drain(id);
        }
    }

    /// Takes what a client has sent by now, which counts as in flight, and nothing after that.
    fn drain(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.left) else { return };
        client.socket.expect_input();
        let mut room = self.shared.limits.max_backlog;
        while client.socket.is_readable()
            && room > 0
            && let Ok(count) = client.socket.read(&mut self.scratch)
        {
            self.sessions.receive_requests(id, &self.scratch[..count]);
            room = room.saturating_sub(count);
        }
        self.sessions.end_input(id, InputEnd::Drain);
    }

    fn close(&mut self, id: ClientId) {
        let Some(Client { mut socket, left, gone, permit }) = self.clients.remove(id) else { return };
        self.shared.metrics.clients.dec();
        if gone || (left && !socket.holds_unsent()) || socket.deregister(self.poll.registry()).is_err() {
            return socket.finish();
        }
        self.closing += 1;
        self.tasks.close_gently(socket, if self.draining { DRAIN_LINGER } else { Duration::ZERO }, permit);
    }

    fn connect(&mut self, id: ConnectionId, result: Result<Opened, DialError>) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        let opened = match result {
            Ok(opened) => opened,
            Err(error) if error.is_refusal() => {
                info!("a client's connection failed: {error}");
                return self.sessions.lost(id, Loss::Refused(error.refusal().unwrap_or_default().to_vec()));
            }
            Err(error) => {
                info!("a client's connection failed: {error}");
                self.shared.topology.request_check();
                return self.sessions.lost(id, Loss::Unreachable);
            }
        };
        if let Err(error) = opened.socket.register(self.poll.registry(), Token(id.index() * 2 + 1)) {
            warn!("cannot use a connection to Redis: {error}");
            return self.sessions.lost(id, Loss::Unreachable);
        }
        connection.socket = Some(opened.socket);
        self.shared.metrics.redis_connections.inc();
        self.sessions.connected(id, &opened.answers);
        self.list_readable(id);
    }

    #[inline]
    fn list_readable(&mut self, id: ConnectionId) {
        if let Some(Connection { socket: Some(socket), listed, .. }) = self.connections.get_mut(id)
            && socket.is_readable()
            && !mem::replace(listed, true)
        {
            self.readable.push(id);
        }
    }

    fn read_connection(&mut self, id: ConnectionId) {
        let Some(Connection { socket: Some(socket), listed, .. }) = self.connections.get_mut(id) else {
            return;
        };
        *listed = false;
        let room = self.sessions.room_for_replies(id);
        if room == 0 {
            return;
        }
        match socket.read(&mut self.scratch[..room]) {
            Ok(count) => {
                // An error is met again when the rest is written.
                let mut write_now = |id, bytes: &[u8]| {
                    self.clients.get_mut(id).and_then(|client| client.socket.write(bytes).ok()).unwrap_or(0)
                };
                self.sessions.receive_replies(id, &self.scratch[..count], &mut write_now);
                self.list_readable(id);
            }
            Err(error) => {
                if error.kind() == io::ErrorKind::UnexpectedEof {
                    debug!("Redis closed a connection");
                } else {
                    info!("a connection to Redis was lost: {error}");
                }
                self.sessions.lost(id, Loss::Closed);
            }
        }
    }

    fn write_connection(&mut self, id: ConnectionId) {
        let Some(Connection { socket: Some(socket), finished, .. }) = self.connections.get_mut(id) else {
            return;
        };
        let mut failed = false;
        let ended = self.sessions.write_requests(id, |bytes| {
            socket.write(bytes).inspect_err(|_| failed = true).unwrap_or(bytes.len())
        });
        if (failed || (ended && !socket.holds_unsent())) && !mem::replace(finished, true) {
            socket.finish();
        }
        if failed {
            // What Redis sent before it closed is still read, and the end of that reports the loss.
            socket.expect_input();
            self.list_readable(id);
        }
    }

    #[inline]
    fn read_client(&mut self, id: ClientId) {
        let wants_input = self.sessions.resume(id);
        let Some(client) =
            self.clients.get_mut(id).filter(|client| wants_input && client.socket.is_readable())
        else {
            return;
        };
        let room = self.sessions.room_for_requests(id);
        if room == 0 {
            return;
        }
        match client.socket.read(&mut self.scratch[..room]) {
            Ok(0) => {}
            Ok(count) => self.sessions.receive_requests(id, &self.scratch[..count]),
            Err(_) => {
                client.left = true;
                self.sessions.end_input(id, InputEnd::Left);
            }
        }
    }

    /// Puts off writing to a client that only waits for the rest of its replies, and says whether it did.
    #[inline]
    fn hold(&mut self, id: ClientId, now: Instant) -> bool {
        let holds = self.sessions.expects_rest(id)
            && self.clients.get_mut(id).is_some_and(|client| !client.socket.is_readable());
        if holds {
            self.holds.add(id, now);
        }
        holds
    }

    #[inline]
    fn write_client(&mut self, id: ClientId) {
        let Some(Client { socket, gone, .. }) = self.clients.get_mut(id) else { return };
        if socket.holds_unsent() {
            *gone |= socket.write(b"").is_err();
        }
        // As in Redis, the requests that a client got through before it left are still run.
        let wants_input = self.sessions.write_replies(id, |bytes| {
            let written = if *gone { None } else { socket.write(bytes).ok() };
            *gone = written.is_none();
            written.unwrap_or(bytes.len())
        });
        if wants_input && socket.is_readable() {
            self.sessions.wake(id);
        }
    }
}

#[inline]
fn now() -> Now {
    Now { instant: Instant::now(), epoch_millis: epoch_millis() }
}

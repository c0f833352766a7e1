//! Stands in for the worker's event loop, and calls `Sessions` in the same order. It also checks the bytes held.
//!
//! A socket is looked at only when the real loop would look, so a session that forgets to ask is left hanging here too.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::control::Control;
use super::mailbox::{Mailbox, Message, Token};
use super::tasks::Tasks;
use crate::cache::Jobs;
use crate::session::{Action, Allowance, ClientId, ConnectionId, InputEnd, Loss, Now, Peer, Sessions, View};
use crate::simulation::chance::{latency, one_in};
use crate::simulation::executor::{self, epoch_millis, instant, park, sleep};
use crate::simulation::network::Socket;
use crate::simulation::scenario::LARGE_VALUE;

/// A client's allowance, and the replies that it may have asked for on a shared connection.
const MOST_HELD_FOR_CLIENT: usize =
    Allowance::FULL.read + Allowance::FULL.unread + Allowance::FULL.queued + 32 * LARGE_VALUE;

pub struct Worker {
    sessions: Sessions,
    jobs: Arc<Jobs>,
    clients: BTreeMap<ClientId, Socket>,
    /// A connection has no socket while it is being dialled.
    connections: BTreeMap<ConnectionId, Option<Socket>>,
    readable: BTreeSet<ConnectionId>,
    /// The connections that did not take all that was written to them.
    full: BTreeSet<ConnectionId>,
    control: Rc<Control>,
    mailbox: Arc<Mailbox>,
    tasks: Tasks,
    draining: bool,
}

impl Worker {
    pub fn new(
        view: View,
        jobs: Arc<Jobs>,
        control: Rc<Control>,
        mailbox: Arc<Mailbox>,
        tasks: Tasks,
    ) -> Self {
        let mut sessions = Sessions::new(view, fastrand::u64(..), now());
        if one_in(3) {
            sessions.keep_no_old_values();
        }
        Self {
            jobs,
            sessions,
            clients: BTreeMap::new(),
            connections: BTreeMap::new(),
            readable: BTreeSet::new(),
            full: BTreeSet::new(),
            control,
            mailbox,
            tasks,
            draining: false,
        }
    }

    /// Returns when a drain has closed the last client.
    pub async fn run(mut self) {
        self.mailbox.register(executor::waker());
        loop {
            self.round();
            let held = self.sessions.most_held();
            assert!(held <= MOST_HELD_FOR_CLIENT, "{held} bytes are held for one client");
            if self.draining && self.clients.is_empty() {
                return;
            }
            if !self.sessions.has_work() && self.readable.is_empty() {
                park(None).await;
            }
            sleep(latency()).await;
        }
    }

    fn round(&mut self) {
        self.sessions.set_time(now());
        self.mailbox.take().into_iter().for_each(|message| self.receive(message));
        while let Some(id) = self.sessions.next_resumed() {
            self.readable.insert(id);
        }
        let mut readable = Vec::from_iter(mem::take(&mut self.readable));
        fastrand::shuffle(&mut readable);
        readable.into_iter().for_each(|id| self.read_connection(id));
        let mut due = Vec::new();
        self.sessions.take_due(&mut due);
        due.iter().for_each(|&id| self.read_client(id));
        self.act();
        self.sessions.take_traffic();
        while let Some(id) = self.sessions.next_unsent() {
            self.write_connection(id);
        }
        due.into_iter().for_each(|id| self.write_client(id));
        self.act();
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Client(socket) => {
                let id = self.sessions.accept(Peer { host: None, needs_password: false, address: None });
                socket.register(self.mailbox.waker(Token::Client(id)));
                self.clients.insert(id, socket);
            }
            Message::Ready(Token::Client(id)) => self.sessions.wake(id),
            Message::Ready(Token::Connection(id)) => {
                self.readable.insert(id);
                if self.full.remove(&id) {
                    self.act();
                    self.write_connection(id);
                }
            }
            Message::Dialled(id, None) => self.sessions.lost(id, Loss::Unreachable),
            Message::Dialled(id, Some((socket, answers))) => {
                let Some(connection) = self.connections.get_mut(&id) else { return };
                socket.register(self.mailbox.waker(Token::Connection(id)));
                *connection = Some(socket);
                self.sessions.connected(id, &answers);
                self.readable.insert(id);
            }
            Message::Event(id, event) => {
                self.tasks.waits.note_event(&event);
                self.sessions.handle(id, event);
            }
            Message::Refresh => self.sessions.update(self.control.map(), self.jobs.rules()),
            Message::Tick => self.sessions.tick(),
            Message::Drain => {
                self.draining = true;
                for (&id, socket) in &self.clients {
                    while let Some(bytes) =
                        socket.read(Allowance::FULL.read).filter(|bytes| !bytes.is_empty())
                    {
                        self.sessions.receive_requests(id, &bytes);
                    }
                    self.sessions.end_input(id, InputEnd::Drain);
                }
            }
        }
    }

    fn act(&mut self) {
        let mut actions = Vec::new();
        self.sessions.take_actions(&mut actions);
        for action in actions {
            match action {
                Action::Close(id) => drop(self.clients.remove(&id)),
                Action::Disconnect(id) => drop(self.connections.remove(&id)),
                Action::Dial { connection, .. } => {
                    self.connections.insert(connection, None);
                    self.tasks.start(action);
                }
                action => self.tasks.start(action),
            }
        }
    }

    fn read_connection(&mut self, id: ConnectionId) {
        let Some(socket) = self.connections.get(&id).and_then(Option::as_ref) else { return };
        let room = if socket.is_readable() { self.sessions.room_for_replies(id) } else { 0 };
        if room == 0 {
            return;
        }
        let Some(bytes) = socket.read(room) else { return self.sessions.lost(id, Loss::Closed) };
        let mut write_now =
            |id, bytes: &[u8]| self.clients.get(&id).and_then(|socket| socket.write(bytes)).unwrap_or(0);
        self.sessions.receive_replies(id, &bytes, &mut write_now);
        self.readable.extend(socket.is_readable().then_some(id));
    }

    fn write_connection(&mut self, id: ConnectionId) {
        let Some(Some(socket)) = self.connections.get(&id) else { return };
        let ended = self.sessions.write_requests(id, |bytes| {
            let taken = socket.write(bytes).unwrap_or(bytes.len());
            self.full.extend((taken < bytes.len()).then_some(id));
            taken
        });
        if ended {
            socket.finish();
        }
    }

    fn read_client(&mut self, id: ClientId) {
        let wants_input = self.sessions.resume(id);
        let Some(socket) = self.clients.get(&id).filter(|socket| wants_input && socket.is_readable()) else {
            return;
        };
        match socket.read(Allowance::FULL.read) {
            Some(bytes) => self.sessions.receive_requests(id, &bytes),
            None => self.sessions.end_input(id, InputEnd::Left),
        }
    }

    fn write_client(&mut self, id: ClientId) {
        let Some(socket) = self.clients.get(&id) else { return };
        let wants_input = self.sessions.write_replies(id, |bytes| socket.write(bytes).unwrap_or(bytes.len()));
        if wants_input && socket.is_readable() {
            self.sessions.wake(id);
        }
    }
}

fn now() -> Now {
    Now { instant: instant(), epoch_millis: epoch_millis() }
}

//! All the sessions of one worker, and their connections to Redis. This is all that a worker talks to.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arena::{Arena, ClientId, ConnectionId};
use super::client::Session;
use super::connections::{Access, Connection, Connections, Owner};
use super::context::{Common, Context, Now, Traffic, View, WriteNow};
use super::freshness::Freshness;
use super::gate::Reading;
use super::leaving::InputEnd;
use super::memory::{Allowance, LARGE, Memory};
use super::messages::{Action, Event, Loss, Part};
use super::opening::Peer;
use super::permissions::Permissions;
use super::sharing::SharedConnections;
use super::uploads::Uploads;
use crate::cache::Rules;
use crate::topology::Map;
use crate::upstream::{Arrival, Node};

/// `Sessions::tick` must be called this often. Redis's `timeout` counts whole seconds, so a keep-alive must come twice
/// in one.
pub const TICK: Duration = Duration::from_millis(400);
/// A connection that has owed a reply for so many ticks, or over a second, casts doubt on its server. If that is no
/// longer a primary, the connection is given up.
const SILENT_TICKS: u8 = 4;
/// A client that makes no progress with a large request loses its turn after the first time. If it holds `SHED_BYTES` or
/// more it is closed after the second, or after the third while the worker holds more than the largest request may take.
const TURN_PATIENCE: Duration = Duration::from_millis(100);
const SHORT_PATIENCE: Duration = Duration::from_secs(10);
const FULL_PATIENCE: Duration = Duration::from_secs(1);
const SHED_BYTES: usize = 1024 * 1024;

struct Client {
    session: Session,
    /// It is listed in `Sessions::due`.
    due: bool,
    /// It is not read until `Sessions::uploads` gives it a turn.
    awaits_turn: bool,
    last_read: Instant,
}

pub struct Sessions {
    clients: Arena<'c', Client>,
    view: View,
    common: Common,
    now: Now,
    /// The clients that may have something to do or to be sent, and the paused connections that may be read again.
    due: Vec<ClientId>,
    resumed: VecDeque<ConnectionId>,
    /// While memory is short, only this client may go on gathering a large reply. The others' connections wait.
    gatherer: Option<ClientId>,
    gathering_later: Vec<ConnectionId>,
    uploads: Uploads,
}

impl Sessions {
    pub fn new(view: View, seed: u64, now: Now) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let common = Common {
            connections: Connections::default(),
            shared: SharedConnections::new(&view.key_prefix),
            freshness: Freshness::new(random.u64(..), now.instant),
            permissions: Permissions::default(),
            memory: Memory::default(),
            random,
            actions: Vec::new(),
            traffic: Traffic::default(),
        };
        let (due, resumed, gathering_later, uploads) = Default::default();
        Self {
            clients: Arena::default(),
            view,
            common,
            now,
            due,
            resumed,
            gatherer: None,
            gathering_later,
            uploads,
        }
    }

    /// Sets the time for all calls that follow.
    #[inline]
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Takes up a new map or new rules.
    pub fn update(&mut self, map: Arc<Map>, rules: Arc<Rules>) {
        self.view.rules = rules;
        let old = mem::replace(&mut self.view.map, map);
        // A Cluster's former primary redirects what it still gets. Any other would take writes and lose them.
        let map = self.view.map.clone();
        let unusable = |node: &Node| match (old.is_cluster(), map.is_cluster()) {
            (true, true) => node.obsolete().is_some(),
            (false, false) => !map.has(node),
            _ => true,
        };
        if map.version() != old.version() {
            for id in self.common.connections.ids() {
                if self.common.connections.get(id).is_some_and(|connection| unusable(connection.node())) {
                    self.lost(id, Loss::Dropped);
                }
            }
        }
    }

    /// Whether there is something to do without any new input.
    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.due.is_empty() && self.resumed.is_empty() && self.common.actions.is_empty())
            || self.common.connections.has_unsent()
    }

    /// Exchanges an empty list for the actions that are to be carried out.
    #[inline]
    pub fn take_actions(&mut self, empty: &mut Vec<Action>) {
        mem::swap(&mut self.common.actions, empty);
    }

    /// Exchanges an empty list for the clients that need `resume`, and then to be written to.
    #[inline]
    pub fn take_due(&mut self, empty: &mut Vec<ClientId>) {
        mem::swap(&mut self.due, empty);
    }

    /// A connection for which `room_for_replies` gave 0, and that may be read again.
    #[inline]
    pub fn next_resumed(&mut self) -> Option<ConnectionId> {
        self.resumed.pop_front()
    }

    /// A connection that has new requests to be written.
    #[inline]
    pub fn next_unsent(&mut self) -> Option<ConnectionId> {
        self.common.connections.next_unsent()
    }

    #[inline]
    pub fn take_traffic(&mut self) -> Traffic {
        mem::take(&mut self.common.traffic)
    }

    /// The most bytes of replies that are held for one client, even if it shares them with others.
    #[cfg(test)]
    pub fn most_held(&self) -> usize {
        let exchanges =
            self.clients.ids().into_iter().filter_map(|id| self.clients.get(id)?.session.exchange());
        let shared = |exchange: &super::exchange::Exchange| {
            exchange.replies().len() - exchange.replies().private_len()
        };
        exchanges
            .map(|exchange| exchange.held(&self.common.connections) + shared(exchange))
            .max()
            .unwrap_or(0)
    }

    /// Has every old value left in Redis, as when there is no room for more.
    #[cfg(test)]
    pub fn keep_no_old_values(&mut self) {
        self.common.memory.keep_nothing();
    }

    pub fn accept(&mut self, peer: Peer) -> ClientId {
        let session = Session::new(peer, self.now.instant);
        let id = self.clients.insert(Client {
            session,
            due: false,
            awaits_turn: false,
            last_read: self.now.instant,
        });
        self.visit(id, Session::open);
        id
    }

    /// Makes a client due, as when its socket has become ready.
    #[inline]
    pub fn wake(&mut self, id: ClientId) {
        if self.clients.get_mut(id).is_some_and(|client| !mem::replace(&mut client.due, true)) {
            self.due.push(id);
        }
    }

    /// Does all that has become possible for a client that was due. The result says whether to read from it.
    #[inline]
    pub fn resume(&mut self, id: ClientId) -> bool {
        self.clients.get_mut(id).into_iter().for_each(|client| client.due = false);
        self.with(id, &mut |_, _| 0, |session, cx| {
            session.resume(cx);
            session.wants_input(cx)
        }) == Some(true)
    }

    /// How many bytes may be read from a client that has sent some. If none, it becomes due when that changes.
    #[inline]
    pub fn room_for_requests(&mut self, id: ClientId) -> usize {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.awaits_turn) else { return 0 };
        client.last_read = self.now.instant;
        if client.session.input_len() < LARGE || !self.common.memory.is_short() {
            return self.common.memory.allowance().read;
        }
        client.awaits_turn = !self.uploads.claim(id, self.now.instant);
        if client.awaits_turn {
            return 0;
        }
        client.session.expect_rest();
        Allowance::FULL.read
    }

    /// Takes bytes from a client that was due.
    #[inline]
    pub fn receive_requests(&mut self, id: ClientId, bytes: &[u8]) {
        self.uploads.note_input(id, bytes.len(), self.now.instant);
        self.with(id, &mut |_, _| 0, |session, cx| session.receive(bytes, cx));
    }

    pub fn end_input(&mut self, id: ClientId, end: InputEnd) {
        self.visit(id, |session, _| session.end_input(end));
    }

    pub fn handle(&mut self, id: ClientId, event: Event) {
        self.visit(id, |session, cx| session.handle(event, cx));
    }

    /// Whether a client's replies would leave in fewer writes if they waited a moment, and it has nothing else to do.
    #[inline]
    pub fn expects_rest(&self, id: ClientId) -> bool {
        let session = self.clients.get(id).map(|client| &client.session).filter(|it| it.input_len() == 0);
        session.and_then(Session::exchange).is_some_and(|exchange| exchange.expects_rest(self.now.instant))
    }

    /// Offers a client's replies to `write`, which says how much of them it took, until it takes less than all.
    /// The result says whether to go on reading from the client.
    #[inline]
    pub fn write_replies(&mut self, id: ClientId, mut write: impl FnMut(&[u8]) -> usize) -> bool {
        let outcome = self.with(id, &mut |_, _| 0, |session, cx| {
            let (mut reading, mut progressed) = (Reading::KeepsUp, false);
            while let Some(exchange) =
                session.exchange_mut().filter(|exchange| !exchange.replies().unsent().is_empty())
            {
                let (offered, taken) =
                    (exchange.replies().unsent().len(), write(exchange.replies().unsent()));
                if taken > 0 {
                    exchange.note_sent(taken);
                    progressed = true;
                }
                if taken < offered {
                    reading = Reading::Behind;
                    break;
                }
            }
            let done = session.written(reading, cx);
            if done {
                session.close(cx);
            }
            (done, progressed && session.awaits_room(), session.wants_input(cx))
        });
        let Some((done, made_room, wants_input)) = outcome else { return false };
        if done {
            self.clients.remove(id);
            self.common.actions.push(Action::Close(id));
        } else if made_room {
            self.wake(id);
        }
        self.unpause(id);
        if self.uploads.is_held_by(id) && !self.is_uploading(id) {
            self.pass_turn();
        }
        wants_input && self.clients.get(id).is_some_and(|client| !client.awaits_turn)
    }

    /// Offers a connection's requests to `write`, which says how much of them it took. The result says whether Redis
    /// is now to be told that no more will come.
    #[inline]
    pub fn write_requests(&mut self, id: ConnectionId, write: impl FnOnce(&[u8]) -> usize) -> bool {
        let Some(connection) = self.common.connections.get_mut(id).filter(|connection| connection.is_open())
        else {
            return false;
        };
        let (congested, link) = (connection.is_congested(), connection.link());
        let taken = write(link.unsent());
        link.sent(taken);
        let ended = link.unsent_len() == 0 && connection.is_ending();
        if let (Owner::Client(client), true) = (connection.owner(), congested && !connection.is_congested()) {
            self.wake(client);
        }
        ended
    }

    /// Notes that a connection has opened, with these answers to the questions of its login.
    pub fn connected(&mut self, id: ConnectionId, answers: &[Vec<u8>]) {
        match self.common.connections.get(id).map(|connection| connection.owner()) {
            Some(Owner::Client(client)) => self.visit(client, Session::connected),
            Some(Owner::Shared(access)) => {
                if let Some(pause) = SharedConnections::objection(access, answers) {
                    self.common.shared.remove(id, access, self.now.instant, Some(pause));
                    self.common.connections.close(id, &mut self.common.actions);
                }
            }
            None => {}
        }
        self.common.connections.opened(id);
    }

    /// How many bytes may be read from a connection now. If none, `next_resumed` gives it when that changes.
    #[inline]
    pub fn room_for_replies(&mut self, id: ConnectionId) -> usize {
        let Some(connection) = self.common.connections.get(id) else { return 0 };
        let Owner::Client(client) = connection.owner() else { return Allowance::FULL.read };
        let Some(exchange) = self.clients.get(client).and_then(|client| client.session.exchange()) else {
            return 0;
        };
        let gathering = exchange.gathering(&self.common.connections);
        let Some(connection) = self.common.connections.get_mut(id) else { return 0 };
        let memory = &self.common.memory;
        let mut room = if exchange.may_read(id, memory.allowance()) { memory.allowance().read } else { 0 };
        // Many replies that each wait to be whole could fill any memory. One at a time, equal ones become one copy.
        if room > 0 && gathering >= LARGE && memory.is_short() {
            if *self.gatherer.get_or_insert(client) == client {
                room = Allowance::FULL.read;
            } else {
                room = 0;
                self.gathering_later.extend((!connection.is_paused()).then_some(id));
            }
        }
        connection.set_paused(room == 0);
        room
    }

    /// Takes bytes from Redis.
    #[inline]
    pub fn receive_replies(&mut self, id: ConnectionId, mut input: &[u8], write_now: WriteNow) {
        let Some(connection) = self.common.connections.get_mut(id) else { return };
        connection.note_heard();
        let (owner, length) = (connection.owner(), input.len());
        while let Some(arrival) =
            self.common.connections.get_mut(id).and_then(|it| it.link().next(&mut input))
        {
            let (mut tag, part) = match (&arrival, owner) {
                (&Arrival::Whole { tag, ref bytes, count }, _) => (Some(tag), Part::Whole { bytes, count }),
                (&Arrival::Piece { tag, bytes, first, last }, _) => {
                    (Some(tag), Part::Piece { bytes, first, last })
                }
                (Arrival::Push(push), Owner::Client(client)) => {
                    self.visit(client, |session, cx| {
                        session.exchange_mut().into_iter().for_each(|it| it.receive_push(id, push, cx))
                    });
                    continue;
                }
                // Nothing on a shared connection asks for a push, so its replies can no longer be trusted to be in step.
                (Arrival::Push(_), Owner::Shared(_)) => return self.lost(id, Loss::Closed),
            };
            while let Some(to) = tag {
                self.with(to.client, write_now, |session, cx| {
                    session.exchange_mut().map(|it| it.receive(to.call, part, cx))
                });
                self.wake(to.client);
                tag = self.common.connections.get_mut(id).and_then(|it| it.link().next_follower());
            }
        }
        let gathered = self.common.connections.get(id).map_or(0, Connection::gathered);
        match owner {
            // The visit counts the start of a large push against the client's memory.
            Owner::Client(client) if gathered >= LARGE => self.visit(client, |_, _| {}),
            // A shared connection cannot be paused. If it brings more than can be held, its reads are sent again on
            // the clients' own connections, which can.
            Owner::Shared(Access::Read)
                if gathered > Allowance::FULL.queued
                    || (self.common.memory.is_short() && length >= 4 * LARGE) =>
            {
                self.lost(id, Loss::Dropped)
            }
            _ => {}
        }
    }

    /// Notes that a connection has ended, or ends it.
    pub fn lost(&mut self, id: ConnectionId, loss: Loss) {
        let Some(connection) = self.common.connections.close(id, &mut self.common.actions) else { return };
        let expected = connection.is_ending();
        let mut clients = match connection.owner() {
            Owner::Client(client) => vec![client],
            Owner::Shared(access) => {
                self.common.shared.remove(id, access, self.now.instant, None);
                connection.into_link().into_waiting().map(|tag| tag.client).collect()
            }
        };
        clients.sort();
        clients.dedup();
        for client in clients {
            self.visit(client, |session, cx| session.lost(id, &loss, expected, cx));
        }
    }

    /// Does the housekeeping: keep-alives, idle memory, and connections that no one needs.
    pub fn tick(&mut self) {
        let common = &mut self.common;
        common.freshness.prune(self.now.instant);
        common.memory.prune();
        common.connections.ids().into_iter().for_each(|id| self.tick_connection(id));
        let common = &mut self.common;
        common.shared.tick(self.now.instant, &mut common.connections, &mut common.actions);
        for id in self.clients.ids() {
            if self.with(id, &mut |_, _| 0, Session::tick) == Some(true) {
                self.wake(id);
            }
        }
        // A gatherer whose server has stalled must not hold the others up.
        self.next_gatherer();
        if self.common.memory.is_short() || self.uploads.stalled_since(self.now.instant).is_some() {
            self.tick_uploads();
        }
    }

    /// Keeps a client that has stopped in the middle of a large request from holding up others, or their memory.
    fn tick_uploads(&mut self) {
        let (now, connections) = (self.now.instant, &self.common.connections);
        let is_full = self.common.memory.held() > self.view.limits.max_request_size;
        let (for_turn, for_memory) =
            if is_full { (FULL_PATIENCE, FULL_PATIENCE) } else { (TURN_PATIENCE, SHORT_PATIENCE) };
        // Where Redis is the slow one, another large request would only pile up too.
        let waits_for_redis =
            |id| self.clients.get(id).is_some_and(|it| it.session.unsent_len(connections) >= LARGE);
        let slow = self.uploads.stalled_since(now - for_turn).filter(|&id| !waits_for_redis(id));
        for id in self.clients.ids() {
            let Some(client) = self.clients.get(id).filter(|it| it.session.input_room() >= SHED_BYTES) else {
                continue;
            };
            let has_stopped =
                client.session.is_halfway() && !client.awaits_turn && client.last_read + for_memory < now;
            if has_stopped || (is_full && slow == Some(id)) {
                self.visit(id, |session, _| session.shed());
            }
        }
        if slow.is_some() {
            self.pass_turn();
        }
    }

    fn is_uploading(&self, id: ClientId) -> bool {
        let held = |client: &Client| {
            client.session.input_len() + client.session.unsent_len(&self.common.connections)
        };
        self.common.memory.is_short() && self.clients.get(id).is_some_and(|client| held(client) >= LARGE)
    }

    /// Gives the turn to the next client that needs one, and lets those before it be read without.
    fn pass_turn(&mut self) {
        while let Some(id) = self.uploads.pass(self.now.instant) {
            self.clients
                .get_mut(id)
                .into_iter()
                .for_each(|client| (client.awaits_turn, client.last_read) = (false, self.now.instant));
            self.wake(id);
            if self.is_uploading(id) {
                return;
            }
        }
    }

    fn tick_connection(&mut self, id: ConnectionId) {
        let Some(connection) = self.common.connections.get_mut(id).filter(|connection| connection.is_open())
        else {
            return;
        };
        connection.tick();
        let silent = connection.silent_ticks() >= SILENT_TICKS;
        let exchange = match connection.owner() {
            Owner::Client(client) => self.clients.get(client).and_then(|client| client.session.exchange()),
            Owner::Shared(_) => None,
        };
        if !self.view.map.has(connection.node()) {
            if silent
                || (connection.idle_ticks() > 1
                    && !exchange.is_some_and(|exchange| exchange.pipeline().state().is_bound()))
            {
                self.lost(id, Loss::Dropped);
            }
        } else if connection.silent_ticks() == SILENT_TICKS
            && !exchange.is_some_and(|exchange| exchange.pipeline().is_blocked())
        {
            self.common.actions.push(Action::CheckTopology);
        }
    }

    /// Lets the connections of a client that has room again be read.
    #[inline]
    fn unpause(&mut self, id: ClientId) {
        let (allowance, mut gathers) = (self.common.memory.allowance(), false);
        if let Some(exchange) = self.clients.get(id).and_then(|client| client.session.exchange()) {
            let is_gatherer = self.gatherer == Some(id);
            let unfinished = is_gatherer && exchange.gathering(&self.common.connections) >= LARGE;
            for own in exchange.pipeline().router().own_connections() {
                let Some(connection) = self.common.connections.get_mut(own) else { continue };
                let may_read = (connection.is_paused() || is_gatherer) && exchange.may_read(own, allowance);
                gathers |= may_read && unfinished;
                if may_read && connection.is_paused() {
                    connection.set_paused(false);
                    self.resumed.push_back(own);
                }
            }
        }
        if self.gatherer == Some(id) && !gathers {
            self.next_gatherer();
        }
    }

    fn next_gatherer(&mut self) {
        self.gatherer = None;
        for id in self.gathering_later.drain(..) {
            self.common
                .connections
                .get_mut(id)
                .into_iter()
                .for_each(|connection| connection.set_paused(false));
            self.resumed.push_back(id);
        }
    }

    /// Acts on a client, and makes it due.
    #[inline]
    fn visit(&mut self, id: ClientId, act: impl FnOnce(&mut Session, &mut Context)) {
        self.with(id, &mut |_, _| 0, act);
        self.wake(id);
    }

    #[inline]
    fn with<T>(
        &mut self,
        id: ClientId,
        write_now: WriteNow,
        act: impl FnOnce(&mut Session, &mut Context) -> T,
    ) -> Option<T> {
        let session = &mut self.clients.get_mut(id)?.session;
        let mut cx =
            Context { client: id, now: self.now, view: &self.view, common: &mut self.common, write_now };
        let result = act(session, &mut cx);
        session.recount(&mut cx);
        Some(result)
    }
}

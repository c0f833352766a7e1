//! One thread's event loop.
//!
//! Each round reads what Redis sent, then what the clients sent, and only then writes: once to each connection.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};
use tokio::sync::oneshot;

use super::arena::{Arena, Id};
use super::client::{Client, Newcomer};
use super::hub::{Hub, Role, Shared, View, client_token, conn_token};
use super::losses::Loss;
use super::mailbox::{Mailbox, Message, News};
use super::pace::LINGER;
use super::turn::Turn;
use crate::resp::encode;
use crate::upstream::{Arrival, DialError, Opened};

const MAIL: Token = Token(usize::MAX);
/// One read takes this much at most, so that no connection starves the others, and all stays in the CPU's cache.
const READ_SIZE: usize = 128 * 1024;
/// Redis's `timeout` counts whole seconds, so a keep-alive must come twice in one.
const SWEEP: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct WorkerHandle(Arc<Mailbox>);

impl WorkerHandle {
    /// The receiver tells when the worker has stopped.
    pub fn spawn(
        shared: Arc<Shared>,
        number: usize,
    ) -> io::Result<(Self, oneshot::Receiver<io::Result<()>>)> {
        let poll = Poll::new()?;
        let mailbox = Arc::new(Mailbox::new(Waker::new(poll.registry(), MAIL)?));
        // A time-out on each wait would cost a timer each time.
        let ticked = Arc::downgrade(&mailbox);
        shared.runtime.spawn(async move {
            while let Some(mailbox) = ticked.upgrade() {
                mailbox.send(Message::Sweep);
                tokio::time::sleep(SWEEP).await;
            }
        });
        let worker = Worker {
            view: View::of(&shared),
            hub: Hub::new(shared, mailbox.clone(), poll.registry().try_clone()?),
            clients: Arena::default(),
            draining: false,
        };
        let (done, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name(format!("worker-{number}"))
            .spawn(move || done.send(worker.run(poll)))?;
        Ok((Self(mailbox), stopped))
    }

    pub fn serve(&self, newcomer: Newcomer) {
        self.0.send(Message::Client(Box::new(newcomer)));
    }

    /// Makes it take up the current map and rules.
    pub fn refresh(&self) {
        self.0.send(Message::Refresh);
    }

    pub fn drain(&self) {
        self.0.send(Message::Drain);
    }
}

pub struct Worker {
    pub clients: Arena<Client>,
    pub hub: Hub,
    pub view: View,
    draining: bool,
}

impl Worker {
    fn run(mut self, mut poll: Poll) -> io::Result<()> {
        let (mut events, mut scratch) = (Events::with_capacity(1024), vec![0; READ_SIZE]);
        let (mut batch, mut served) = (Vec::new(), Vec::new());
        while !(self.draining && self.clients.is_empty()) {
            let hub = &self.hub;
            let idle = hub.ready_clients.is_empty() && hub.ready_conns.is_empty() && hub.unsent.is_empty();
            match poll.poll(&mut events, (!idle).then_some(Duration::ZERO)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            self.hub.now = Instant::now();
            if let Some(_busy) = self.hub.pace.review(self.hub.now) {
                #[cfg(target_os = "linux")]
                super::scheduling::set_batch(_busy);
            }
            for event in &events {
                self.note(event, &mut scratch);
            }

            mem::swap(&mut batch, &mut self.hub.ready_conns);
            batch.drain(..).for_each(|id| self.read_conn(id, &mut scratch));
            mem::swap(&mut served, &mut self.hub.ready_clients);
            for &id in &served {
                if let Some(mut turn) = self.turn(id) {
                    turn.serve(&mut scratch);
                }
            }
            // Redis first, so that it works while the replies are written.
            let lingers = self.hub.pace.lingers();
            if !lingers {
                mem::swap(&mut batch, &mut self.hub.unsent);
                batch.drain(..).for_each(|id| self.flush_conn(id));
            }
            for id in served.drain(..) {
                if self.turn(id).is_some_and(|mut turn| !turn.flush()) {
                    self.close_client(id);
                }
            }
            if lingers {
                std::thread::sleep(LINGER);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn turn(&mut self, id: Id) -> Option<Turn<'_>> {
        Some(Turn { id, client: self.clients.get_mut(id)?, hub: &mut self.hub, view: &self.view })
    }

    /// Acts on a client, and gives it a turn afterwards.
    #[inline]
    fn visit(&mut self, id: Id, act: impl FnOnce(&mut Turn)) {
        if let Some(mut turn) = self.turn(id) {
            act(&mut turn);
            turn.wake();
        }
    }

    #[inline]
    fn note(&mut self, event: &mio::event::Event, scratch: &mut [u8]) {
        let Token(token) = event.token();
        if event.token() == MAIL {
            self.hub.mailbox.take().into_iter().for_each(|message| self.receive(message, scratch));
        } else if token % 2 == 0 {
            if let Some((id, _)) = self.clients.at(token / 2) {
                self.visit(id, |turn| turn.client.socket.note(event));
            }
        } else if let Some((id, conn)) = self.hub.conns.at(token / 2)
            && let Some(socket) = &mut conn.socket
        {
            socket.note(event);
            let (readable, unsent) = (socket.readable, socket.writable && !socket.has_sent(&conn.link.out));
            if readable {
                self.hub.mark_ready(id);
            }
            if unsent {
                self.hub.outbound(id);
            }
        }
    }

    fn receive(&mut self, message: Message, scratch: &mut [u8]) {
        match message {
            Message::Client(newcomer) => self.welcome(*newcomer),
            Message::Sweep => self.sweep(),
            Message::Refresh => self.refresh(),
            Message::Dialled(id, result) => self.connect(id, result),
            Message::News(id, news) => {
                if matches!(news, News::Surveyed | News::Checked { .. }) {
                    self.refresh();
                }
                self.visit(id, |turn| turn.on_news(news));
            }
            Message::Drain => {
                self.draining = true;
                for id in self.clients.ids() {
                    self.visit(id, |turn| {
                        // What the client has sent by now counts as in flight.
                        turn.client.socket.readable = true;
                        turn.serve(scratch);
                        turn.client.eof = true;
                    });
                }
            }
        }
    }

    fn welcome(&mut self, newcomer: Newcomer) {
        if self.draining {
            return;
        }
        let id = self.clients.insert(Client::new(newcomer));
        self.hub.shared.metrics.clients.inc();
        self.visit(id, |turn| match turn.client.socket.register(&turn.hub.registry, client_token(id)) {
            Err(error) => turn.hang_up_with(&encode::proxy_error(error)),
            // Dialled before the first request, so that CLIENT LIST, `timeout` and `maxclients` count this client.
            Ok(()) if turn.view.map.entry().is_some() => drop(turn.find_home()),
            Ok(()) => {}
        });
    }

    fn refresh(&mut self) {
        let old = mem::replace(&mut self.view, View::of(&self.hub.shared));
        // A Cluster's former primary redirects what it still gets. Any other would take writes and lose them.
        if self.view.map.version != old.map.version && !(self.view.map.is_cluster() && old.map.is_cluster()) {
            for id in self.hub.conns.ids() {
                if self.hub.conns.get(id).is_some_and(|conn| !self.view.map.has(&conn.node)) {
                    self.retire(id);
                }
            }
        }
    }

    pub fn retire(&mut self, id: Id) {
        self.lose(
            id,
            Loss::Retired,
            &"the Redis primary changed before the reply came; the command may have run",
        );
    }

    fn connect(&mut self, id: Id, result: Result<Opened, DialError>) {
        if result.as_ref().is_ok_and(|opened| !self.hub.vet_lane(id, &opened.answers)) {
            return;
        }
        let Some(conn) = self.hub.conns.get_mut(id) else { return };
        let registered = result.and_then(|Opened { socket, .. }| {
            let registered = socket.register(&self.hub.registry, conn_token(id));
            registered.map(|()| socket).map_err(|error| DialError::new(&conn.node.address, error))
        });
        match registered {
            Ok(socket) => {
                conn.socket = Some(socket);
                self.hub.shared.metrics.redis_connections.inc();
                self.hub.outbound(id);
                self.hub.mark_ready(id);
            }
            Err(error) => {
                self.hub.shared.topology.doubt();
                self.lose(id, Loss::Unopened, &error);
            }
        }
    }

    fn read_conn(&mut self, id: Id, scratch: &mut [u8]) {
        let Some(conn) = self.hub.conns.get_mut(id) else { return };
        conn.ready = false;
        let owner = if let Role::Home(owner) = conn.role { Some(owner) } else { None };
        conn.paused = owner
            .and_then(|owner| self.clients.get(owner))
            .is_some_and(|client| !client.replies.has_room_for(id));
        let Some(socket) = conn.socket.as_mut().filter(|socket| socket.readable && !conn.paused) else {
            return;
        };
        let Ok(count) = socket.read(scratch) else { return self.lose_closed(id) };
        let (node, more) = (conn.node.id, socket.readable);
        conn.unheard = 0;
        if more {
            self.hub.mark_ready(id);
        }
        let mut input = &scratch[..count];
        while let Some(arrival) = self.hub.conns.get_mut(id).and_then(|conn| conn.link.next(&mut input)) {
            match (arrival, owner) {
                (Arrival::Part { tag, bytes, frames, torn }, _) => {
                    self.visit(tag.client, |turn| turn.on_part(node, tag.seq, &bytes, frames, torn));
                }
                (Arrival::Whole { tag, riders, bytes }, _) => {
                    for tag in [tag].into_iter().chain(riders) {
                        self.visit(tag.client, |turn| turn.on_whole(node, tag, &bytes));
                    }
                }
                (Arrival::Push { bytes, after }, Some(owner)) => {
                    self.visit(owner, |turn| turn.on_push(after, &bytes))
                }
                // Nothing on a lane asks for a push, so its replies can no longer be trusted to be in step.
                (Arrival::Push { .. }, None) => return self.lose_closed(id),
            }
        }
    }

    fn flush_conn(&mut self, id: Id) {
        let Some(conn) = self.hub.conns.get_mut(id) else { return };
        conn.unsent = false;
        let Some(socket) = &mut conn.socket else { return };
        conn.link.seal();
        let congested = conn.link.out.len() > super::replies::HIGH_WATER;
        if socket.flush(&mut conn.link.out).is_err() {
            // What Redis sent before it closed is still read, and the end of that reports the loss.
            conn.link.out.consume(conn.link.out.len());
            socket.readable = true;
            socket.finish();
        } else if conn.finishing && socket.has_sent(&conn.link.out) && !mem::replace(&mut conn.finished, true)
        {
            socket.finish();
        }
        let (readable, owner) =
            (socket.readable, if let Role::Home(owner) = conn.role { Some(owner) } else { None });
        if readable && !conn.paused {
            self.hub.mark_ready(id);
        }
        if let Some(owner) = owner.filter(|_| congested) {
            self.visit(owner, |_| {});
        }
    }

    fn lose_closed(&mut self, id: Id) {
        self.lose(
            id,
            Loss::Closed,
            &"the connection to Redis was lost before the reply came; the command may have run",
        );
    }

    fn lose(&mut self, id: Id, loss: Loss, cause: &dyn std::fmt::Display) {
        let Some(conn) = self.hub.close(id) else { return };
        let mut fatal = None;
        if let Role::Home(owner) = conn.role {
            self.visit(owner, |turn| fatal = turn.on_home_lost(id, loss, conn.finishing).then_some(owner));
        }
        let error = encode::proxy_error(cause);
        // A client whose own connection Redis closed sees just that.
        let error = (fatal.is_none() || loss != Loss::Closed).then_some(&error[..]);
        for ticket in conn.link.abandon() {
            for tag in [ticket.tag].into_iter().chain(ticket.riders) {
                self.visit(tag.client, |turn| {
                    turn.on_unanswered(conn.node.id, tag, (ticket.frames, ticket.mode), error)
                });
            }
        }
        if let Some(owner) = fatal {
            self.visit(owner, |turn| turn.hang_up_with(b""));
        }
    }

    pub fn close_client(&mut self, id: Id) {
        let Some(mut client) = self.clients.remove(id) else { return };
        self.hub.shared.metrics.clients.dec();
        client.socket.finish();
        for home in client.routes.iter().filter_map(|route| route.home) {
            if let Some(mut socket) = self.hub.close(home).and_then(|conn| conn.socket) {
                socket.finish();
            }
        }
    }
}

//! Commands that change a connection's state. Redis's reply tells whether they did, so later requests wait for it.

use super::client::Hold;
use super::dispatch::Order;
use super::hub::Tag;
use super::replies::{Slot, Task};
use super::routes::Needs;
use super::turn::Turn;
use crate::command::{Command, Kind};
use crate::resp::{Request, encode, frame};
use crate::upstream::{Mode, Subscriptions};

const DENIED: &[u8] = b"-DENIED herdgate listens beyond loopback and Redis asks for no password. \
    Give Redis a password, or set allow_unprotected = true.\r\n";

#[derive(Clone)]
pub struct Effect {
    pub kind: Kind,
    pub args: Vec<Vec<u8>>,
}

impl Effect {
    pub fn new(kind: Kind, request: &Request) -> Self {
        Self { kind, args: request.args().map(<[u8]>::to_vec).collect() }
    }

    /// Of the commands that a transaction queues.
    pub fn is_made_by(kind: Kind) -> bool {
        matches!(kind, Kind::Auth | Kind::Hello | Kind::Select | Kind::Tracking | Kind::Label | Kind::Mode)
    }

    pub fn steers_later_requests(kind: Kind) -> bool {
        matches!(
            kind,
            Kind::Auth
                | Kind::Hello
                | Kind::Select
                | Kind::Reset
                | Kind::Multi
                | Kind::Watch
                | Kind::Tracking
                | Kind::Quit
        )
    }
}

impl Turn<'_> {
    pub fn dispatch_stateful(&mut self, command: &Command, request: &Request) -> bool {
        if self.view.map.is_cluster()
            && let Some(done) = self.stateful_on_cluster(command, request)
        {
            return done;
        }
        let effect = || Task::Effect(Box::new(Effect::new(command.kind, request)));
        let order = |task| Order::new(command, request, task);
        match command.kind {
            Kind::Raw if self.client.state.accepted => self.go_raw(request),
            Kind::Raw if !self.client.findings.unauthenticated => {
                self.probe();
                false
            }
            Kind::Raw | Kind::Exec | Kind::Caching => self.send(order(Task::Forward)),
            Kind::Multi if self.client.state.may_multi && request.len() == 1 => {
                let sent = self.send(order(Task::Forward));
                if sent {
                    self.client.state.begin_transaction();
                }
                sent
            }
            // Redis does not answer a second MONITOR.
            Kind::Monitor if self.client.state.monitoring && request.len() == 1 => true,
            // The proxy drops the replies itself, so that it can still count them. Redis only checks the permission.
            Kind::Reply if request.len() == 3 && (request.arg_is(2, "off") || request.arg_is(2, "skip")) => {
                self.send(Order {
                    bytes: b"*3\r\n$6\r\nCLIENT\r\n$5\r\nREPLY\r\n$2\r\nON\r\n",
                    ..order(effect())
                })
            }
            Kind::Subscribe(_) | Kind::Unsubscribe(_) => self.is_quiet() && self.send(order(Task::Confirm)),
            _ => self.send(order(effect())),
        }
    }

    /// The replies that a change of subscriptions gets from one node.
    pub fn confirmations(&self, route: usize, order: &Order) -> (u32, Mode) {
        let (Kind::Subscribe(family) | Kind::Unsubscribe(family)) = order.command.kind else {
            return (1, Mode::Whole);
        };
        let named = order.request.len() as u32 - 1;
        (
            if named > 0 { named } else { self.subscriptions(route).of(family).max(1) },
            Mode::Confirmations(family),
        )
    }

    pub fn subscriptions(&self, route: usize) -> Subscriptions {
        let home = self.client.routes[route].home.and_then(|home| self.hub.conns.get(home));
        home.map(|conn| conn.link.subscriptions).unwrap_or_default()
    }

    pub fn note_subscriptions(&mut self) {
        self.client.state.subscribed =
            (0..self.client.routes.len()).any(|route| self.subscriptions(route).any());
    }

    pub fn finish_effect(&mut self, seq: u64, effect: &Effect, reply: &[u8]) {
        let worked = !frame::is_error(reply);
        if worked && let Some(slot) = self.client.replies.slot(seq) {
            slot.muted = match effect.kind {
                Kind::Reply => !effect.args.last().is_some_and(|mode| mode.eq_ignore_ascii_case(b"on")),
                // RESET turns replies back on before it answers, but is itself skipped if that was asked for.
                Kind::Reset => slot.muted && !self.client.state.replies_off,
                _ => slot.muted,
            };
        }
        self.apply(effect, reply);
        self.client.replies.write(seq, reply, 1);
        if effect.kind == Kind::Quit && worked {
            self.hang_up_with(b"");
        }
    }

    pub fn apply(&mut self, effect: &Effect, reply: &[u8]) {
        let state = &mut self.client.state;
        state.apply(effect, reply);
        if frame::is_error(reply) {
            return;
        }
        for (index, route) in self.client.routes.iter_mut().enumerate() {
            route.lanes = [None; 2];
            if let Some(conn) = route.home.and_then(|home| self.hub.conns.get_mut(home)) {
                (conn.link.resp3, conn.link.monitoring) =
                    (state.identity.resp3, state.monitoring && index == 0);
                if effect.kind == Kind::Reset {
                    conn.link.subscriptions = Subscriptions::default();
                }
            }
        }
        if self.view.map.is_cluster() {
            self.mirror(effect);
        }
    }

    /// Asks Redis, unseen by the client, whether it takes the client for authenticated.
    pub fn probe(&mut self) {
        if self.is_quiet() {
            let conn = self.choose(0, Needs::HOME);
            let mut slot = Slot::new(Task::Probe);
            slot.conn = Some(conn);
            let tag = Tag { client: self.id, seq: self.push_slot(slot), piece: 0 };
            self.enqueue(0, conn, tag, b"*1\r\n$4\r\nPING\r\n", (1, Mode::Whole), None);
        }
    }

    pub fn finish_probe(&mut self, seq: u64, reply: &[u8]) {
        let client = &mut *self.client;
        client.replies.write(seq, b"", 1);
        let admitted =
            !frame::is_error(reply) || reply.starts_with(b"-NOPERM") || reply.starts_with(b"-ERR unknown");
        if reply.starts_with(b"-NOAUTH") {
            (client.guarded, client.findings.unauthenticated) = (false, true);
        } else if !admitted {
            client.findings.refusal = Some(reply.to_vec());
        } else if client.guarded {
            tracing::warn!("refused a client: Redis asks for no password, and allow_unprotected is not set");
            self.hang_up_with(DENIED);
        } else {
            client.state.accepted = true;
        }
    }

    /// Ends the hold that a slot put on later requests.
    #[inline]
    pub fn lift(&mut self, seq: u64) {
        if self.client.hold == Hold::Reply(seq) {
            self.client.hold = Hold::None;
        }
    }
}

/// What Redis pushes to a client that tracks `key`.
pub fn invalidation(key: &[u8]) -> Vec<u8> {
    let mut push = b">2\r\n$10\r\ninvalidate\r\n".to_vec();
    encode::command(&mut push, &[key]);
    push
}

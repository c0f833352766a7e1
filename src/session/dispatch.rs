//! Decides what becomes of one request.
//!
//! A request that cannot go yet is offered again later, so nothing is changed until it is certain to go.

use super::client::Hold;
use super::effects::Effect;
use super::hub::Tag;
use super::replies::{Slot, Task};
use super::routes::{LANE_BYTES, Needs};
use super::turn::Turn;
use crate::command::{Command, Kind};
use crate::resp::{self, Request, encode};
use crate::upstream::Mode;

/// A request and how it is to be sent.
pub struct Order<'a> {
    pub command: &'a Command,
    pub request: &'a Request<'a>,
    /// What is sent, which is nearly always the request's own bytes.
    pub bytes: &'a [u8],
    pub task: Task,
    /// Keys whose PTTL is asked straight after it.
    pub pttls: &'a [&'a [u8]],
    pub seat: Option<u64>,
}

impl<'a> Order<'a> {
    #[inline]
    pub fn new(command: &'a Command, request: &'a Request<'a>, task: Task) -> Self {
        Self { command, request, bytes: request.bytes, task, pttls: &[], seat: None }
    }
}

impl Turn<'_> {
    /// False if the request must wait. `rest` is the input after it.
    #[inline]
    pub fn dispatch(&mut self, command: &Command, request: &Request, rest: &[u8]) -> bool {
        if self.client.findings.refusal.is_some() {
            return self.refuse(command);
        }
        if self.client.state.raw {
            return self.dispatch_raw(command, request, rest);
        }
        if self.client.state.transaction.is_some() && !matches!(command.kind, Kind::Reset | Kind::Quit) {
            return self.dispatch_in_transaction(command, request);
        }
        let loads = !self.view.rules.is_empty();
        match command.kind {
            Kind::Get if loads && self.client.state.may_load() => self.dispatch_get(command, request),
            Kind::Mget if loads && self.client.state.may_load() => self.dispatch_mget(command, request),
            Kind::Get
            | Kind::Mget
            | Kind::Data
            | Kind::Blocking
            | Kind::Other
            | Kind::Sweeping
            | Kind::Wait => {
                let guarded = loads && (command.writes || command.kind == Kind::Sweeping);
                let task =
                    if guarded { self.guard_write(command, request, rest) } else { Some(Task::Forward) };
                task.is_some_and(|task| self.send(Order::new(command, request, task)))
            }
            _ => self.dispatch_stateful(command, request),
        }
    }

    #[inline]
    pub fn needs(&self, order: &Order) -> Needs {
        let shareable = matches!(order.command.kind, Kind::Data | Kind::Get | Kind::Mget)
            && order.request.regular
            && order.bytes.len() <= LANE_BYTES
            && self.client.state.is_plain()
            && self.hub.shared.topology.config().share_connections;
        Needs { shareable, writes: order.command.writes }
    }

    #[inline]
    pub fn send(&mut self, order: Order) -> bool {
        if self.view.map.is_cluster() {
            return self.send_to_cluster(order);
        }
        let (needs, kind) = (self.needs(&order), order.command.kind);
        if !self.is_open(0, needs) {
            return false;
        }
        if kind == Kind::Wait && self.client.state.transaction.is_none() {
            self.cover_lane_writes(0);
        }
        let conn = self.choose(0, needs);
        let muted = self.client.state.mutes_next();
        let may_block =
            matches!(kind, Kind::Blocking | Kind::Wait) && self.client.state.transaction.is_none();
        let replies = match (&order.task, kind) {
            (Task::Forward, _) => (1, Mode::Stream),
            (Task::Confirm, _) => self.confirmations(0, &order),
            _ => (1 + order.pttls.len() as u32, Mode::Whole),
        };
        let seq = if replies.1 == Mode::Stream && !muted && !may_block {
            self.client.last_other = self.client.replies.extend_run(conn);
            self.client.last_other
        } else {
            let mut slot = Slot::new(order.task);
            (slot.conn, slot.muted, slot.may_block) = (Some(conn), muted, may_block);
            self.push_slot(slot)
        };
        let tag = Tag { client: self.id, seq, piece: 0 };
        if order.pttls.is_empty() {
            self.enqueue(0, conn, tag, order.bytes, replies, order.seat);
        } else {
            let mut bytes = order.bytes.to_vec();
            order.pttls.iter().for_each(|key| encode::command(&mut bytes, &[b"PTTL", key]));
            self.enqueue(0, conn, tag, &bytes, replies, order.seat);
        }
        true
    }

    /// Adds a slot, and holds the client if later requests depend on its reply.
    #[inline]
    pub fn push_slot(&mut self, slot: Slot) -> u64 {
        let client = &mut *self.client;
        let seq = client.replies.last_seq() + 1;
        let holds = match &slot.task {
            Task::Read { .. } => return client.replies.push(slot),
            Task::Write(aftermath) => !aftermath.effects.is_empty(),
            Task::Effect(_) | Task::Probe | Task::Confirm => true,
            _ => false,
        };
        if holds {
            client.hold = Hold::Reply(seq);
        }
        client.last_other = seq;
        client.replies.push(slot)
    }

    /// Answers a request without sending it.
    pub fn reply(&mut self, bytes: &[u8]) -> bool {
        if !self.client.state.mutes_next() {
            self.client.replies.push_local(bytes);
        }
        true
    }

    #[cold]
    fn refuse(&mut self, command: &Command) -> bool {
        let state = &self.client.state;
        let aborts = command.kind == Kind::Exec && state.transaction.is_some() && !state.raw;
        if aborts && !self.is_quiet() {
            return false;
        }
        let error = self.client.findings.refusal.take().unwrap_or_default();
        if aborts {
            self.abort_transaction();
            let cause = error.get(1..).unwrap_or_default().trim_ascii_end();
            return self
                .reply(&encode::error([b"EXECABORT Transaction discarded because of: ", cause].concat()));
        }
        // What follows a failed SELECT or MULTI in a pipeline must not run without it.
        if Effect::steers_later_requests(command.kind)
            || self.client.state.raw
            || self.client.state.transaction.is_some()
        {
            self.hang_up_with(&error);
            return true;
        }
        self.reply(&error)
    }

    fn dispatch_in_transaction(&mut self, command: &Command, request: &Request) -> bool {
        let cluster = self.view.map.is_cluster();
        let sent = match command.kind {
            Kind::Exec => return self.dispatch_exec(command, request),
            _ if cluster => return self.queue_for_cluster(command, request),
            Kind::Discard => return self.dispatch_stateful(command, request),
            // Refused by Redis, and not queued.
            Kind::Multi | Kind::Watch => return self.send(Order::new(command, request, Task::Forward)),
            // Within the reply to EXEC these give any number of replies.
            Kind::Subscribe(_) | Kind::Unsubscribe(_) | Kind::Monitor | Kind::Reply | Kind::Raw => {
                return self.go_raw(request);
            }
            _ => self.send(Order::new(command, request, Task::Forward)),
        };
        if sent {
            self.note_queued(command, request);
        }
        sent
    }

    pub fn note_queued(&mut self, command: &Command, request: &Request) {
        let Some(mut transaction) = self.client.state.transaction.take() else { return };
        let written = self.written(command, request, transaction.db);
        transaction
            .written
            .extend(written.into_iter().map(|(rule, key)| (rule.clone(), key.to_vec().into())));
        transaction.sweeping |= command.kind == Kind::Sweeping;
        if Effect::is_made_by(command.kind) {
            transaction.effects.push((transaction.length, Effect::new(command.kind, request)));
        }
        if command.kind == Kind::Select {
            transaction.db =
                resp::integer(request.arg(1)).and_then(|db| db.try_into().ok()).unwrap_or(transaction.db);
        }
        transaction.length += 1;
        self.client.state.transaction = Some(transaction);
    }

    fn dispatch_exec(&mut self, command: &Command, request: &Request) -> bool {
        let Some(task) = self.guard_exec(request) else { return false };
        let order = Order::new(command, request, task);
        let sent = if self.view.map.is_cluster() { self.exec_on_cluster(order) } else { self.send(order) };
        if sent {
            (self.client.state.transaction, self.client.state.watching) = (None, false);
        }
        sent
    }

    /// Needs the client to be quiet.
    pub fn abort_transaction(&mut self) {
        if self.view.map.is_cluster() {
            self.unwatch_on_cluster();
        } else {
            self.enqueue_hidden(0, &[b"DISCARD"]);
        }
        (self.client.state.transaction, self.client.state.watching) = (None, false);
    }

    /// From here on the proxy only passes bytes along, and guards writes.
    pub fn go_raw(&mut self, request: &Request) -> bool {
        if !self.client.replies.is_empty() || !self.is_quiet() {
            return false;
        }
        self.client.state.raw = true;
        self.send_raw(request);
        true
    }

    /// Replies are not looked at, so a transaction is followed by its commands alone. Its writes are guarded both
    /// as they come and at EXEC, and a sweep is noted before it is sent.
    fn dispatch_raw(&mut self, command: &Command, request: &Request, rest: &[u8]) -> bool {
        let task = match command.kind {
            Kind::Exec if self.client.state.transaction.is_some() => self.guard_exec(request),
            _ => self.guard_write(command, request, rest),
        };
        let Some(task) = task else { return false };
        if matches!(task, Task::Write(aftermath) if aftermath.sweeping) {
            self.hub.shared.cache.note_sweep();
        }
        match command.kind {
            Kind::Multi if self.client.state.transaction.is_none() => self.client.state.begin_transaction(),
            Kind::Exec | Kind::Discard | Kind::Reset => self.client.state.transaction = None,
            _ => self.note_queued(command, request),
        }
        self.send_raw(request);
        true
    }

    fn send_raw(&mut self, request: &Request) {
        let home = self.home(0);
        if let Some(conn) = self.hub.outbound(home) {
            (conn.link.raw, conn.unused) = (true, 0);
            conn.link.out.push(request.bytes);
        }
    }
}

//! Decides what becomes of each of a client's requests, and of each reply that comes for it.
//!
//! A request that cannot go yet is offered again later. What has been done for it by then is remembered.

use std::mem;

use bytes::Bytes;

use super::arena::ConnectionId;
use super::context::Context;
use super::gate::{Gate, Wait};
use super::intercept::{Intercept, ReadPlan};
use super::memory::Allowance;
use super::messages::{Event, Failure, Loss, Part};
use super::pipeline::{Pipeline, Purpose};
use super::replication::Replication;
use super::replies::Replies;
use super::router::{Consequence, Delivery, Router, Sharing};
use super::state::{Change, QueuedChanges, State};
use crate::command::{Command, Kind};
use crate::resp::{Request, RequestParser, Scanner, encode, frame};

const DENIED: &[u8] = b"-DENIED herdgate listens beyond loopback and Redis asks for no password. \
    Give Redis a password, or set allow_unprotected = true.\r\n";
/// A transaction may make so many settings, such as SELECT, since each is remembered until EXEC.
const MOST_QUEUED_CHANGES: usize = 16 * 1024;

/// What has been found out about the present request alone.
#[derive(Default)]
enum Finding {
    #[default]
    Nothing,
    /// Redis does not take the client for authenticated, and will refuse the request itself.
    Unauthenticated,
    /// It is not sent, and this is its reply.
    Refused(Vec<u8>),
}

pub struct Exchange {
    gate: Gate,
    state: State,
    pipeline: Pipeline,
    intercept: Intercept,
    replication: Replication,
    replies: Replies,
    finding: Finding,
    /// The client may be served only if Redis asks it for a password, and that is not known yet.
    needs_password: bool,
    /// The start of a reply that must be looked at whole.
    gathered: Vec<u8>,
}

impl Exchange {
    pub fn new(router: Router, needs_password: bool) -> Self {
        Self {
            gate: Gate::default(),
            state: State::default(),
            pipeline: Pipeline::new(router),
            intercept: Intercept::default(),
            replication: Replication::default(),
            replies: Replies::default(),
            finding: Finding::Nothing,
            needs_password,
            gathered: Vec::new(),
        }
    }

    #[inline]
    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    #[inline]
    pub fn gate_mut(&mut self) -> &mut Gate {
        &mut self.gate
    }

    #[inline]
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    #[inline]
    pub fn replies(&self) -> &Replies {
        &self.replies
    }

    #[inline]
    pub fn note_sent(&mut self, count: usize) {
        self.replies.sent(count);
        self.gate.note_progress();
    }

    #[inline]
    pub fn note_input(&mut self) {
        self.intercept.note_input();
    }

    /// Whether Redis may keep the client waiting without end.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.state.is_raw() || self.pipeline.front().is_some_and(|next| next.blocks)
    }

    /// Whether something would be lost with the client's own connection.
    pub fn is_bound(&self) -> bool {
        self.state.is_bound()
    }

    /// Whether a reply waits for a load or a build, which has a deadline of its own.
    pub fn awaits_cache(&self) -> bool {
        self.intercept.is_waiting()
    }

    /// Whether the client has had all that it is owed.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.pipeline.is_idle() && self.replies.is_empty() && (!self.state.is_raw() || self.gate.is_closed())
    }

    /// The bytes of replies that are held for this client alone.
    #[inline]
    pub fn held(&self) -> usize {
        self.replies.private_len() + self.pipeline.router().held() + self.gathering()
    }

    /// How many of those are the start of a reply that cannot be passed on before it is whole.
    #[inline]
    pub fn gathering(&self) -> usize {
        self.gathered.len() + self.intercept.held()
    }

    /// Whether there is room for what one of the client's own connections brings.
    #[inline]
    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        self.replies.has_room(allowance)
            && !self.intercept.is_full()
            && self.pipeline.router().may_read(connection, allowance)
    }

    /// The client's own connections on which it waits for Redis.
    pub fn busy_connections(&self) -> Vec<ConnectionId> {
        let router = self.pipeline.router();
        if self.state.is_raw() {
            router.own_connections().collect()
        } else {
            router.busy_connections().collect()
        }
    }

    /// Whether requests must pass `admit`.
    #[inline]
    pub fn needs_admission(&self) -> bool {
        !self.state.is_accepted()
    }

    /// Applies protected mode, and Redis's small limits for a client that has not authenticated, to a request of which
    /// `parser` has seen the start.
    #[cold]
    pub fn admit(&mut self, parser: &RequestParser, cx: &mut Context) -> Result<(), Wait> {
        match (&self.finding, parser.unauthenticated_error()) {
            (Finding::Unauthenticated, Some(excess)) => {
                self.close_with(&excess.reply());
                Err(Wait::Order)
            }
            (Finding::Nothing, excess) if self.needs_password || excess.is_some() => {
                Err(self.pipeline.probe(&self.state, cx))
            }
            _ => Ok(()),
        }
    }

    /// Sends a request on, or answers it. `rest` is the input behind it.
    #[inline]
    pub fn dispatch(
        &mut self,
        command: &Command,
        request: &Request,
        rest: &[u8],
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let has_room = self.replies.has_room(cx.common.memory.allowance());
        match command.kind {
            // A Cluster's router makes some replies itself, and nothing holds those back in Redis.
            _ if !has_room && !self.pipeline.router().is_direct() => return Err(Wait::Room),
            _ if matches!(self.finding, Finding::Refused(_)) => self.refuse(command, has_room, cx)?,
            _ if self.state.is_raw() => self.dispatch_raw(command, request, rest, cx)?,
            Kind::Reset | Kind::Quit => self.change_state(command, request, cx)?,
            _ if self.state.in_transaction() => self.dispatch_in_transaction(command, request, cx)?,
            Kind::Get
            | Kind::Mget
            | Kind::Data
            | Kind::Blocking
            | Kind::Other
            | Kind::Sweeping
            | Kind::Wait => {
                self.dispatch_plain((command, request), rest, has_room, cx)?;
            }
            _ => self.change_state(command, request, cx)?,
        }
        self.finding = Finding::Nothing;
        self.intercept.note_request(request.consumed);
        Ok(())
    }

    #[inline]
    fn dispatch_plain(
        &mut self,
        (command, request): (&Command, &Request),
        rest: &[u8],
        has_room: bool,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let shares = has_room && cx.view.share_connections && self.state.is_plain();
        let mut sharing = match Sharing::of(command, request) {
            Sharing::Write if !self.replication.may_share_writes() => Sharing::Never,
            sharing if shares => sharing,
            _ => Sharing::Never,
        };
        let mut purpose = Purpose::Forward;
        match command.kind {
            Kind::Get | Kind::Mget if self.state.may_load() => {
                let may_answer = has_room && self.pipeline.local_len() < Allowance::FULL.unread;
                match self.intercept.plan_read(
                    (command, request),
                    (sharing, may_answer),
                    &mut self.pipeline,
                    &self.state,
                    cx,
                )? {
                    ReadPlan::Forward => {}
                    ReadPlan::Reply(reply) => {
                        self.reply(reply);
                        return Ok(());
                    }
                    ReadPlan::Send(how) => (sharing, purpose) = (how, Purpose::Read),
                }
            }
            Kind::Wait => self.replication.prepare_wait(&mut self.pipeline, &self.state, cx)?,
            _ if self.prepare_write((command, request), rest, sharing, cx)? => {
                self.pipeline.send(
                    (command, request),
                    sharing,
                    Purpose::Write(Vec::new()),
                    &mut self.state,
                    cx,
                )?;
                self.intercept.write_sent(cx);
                return Ok(());
            }
            _ => {}
        }
        self.pipeline.send((command, request), sharing, purpose, &mut self.state, cx)
    }

    /// Lets a request go as far as its writes are concerned, and says whether it writes any matching key.
    #[inline]
    fn prepare_write(
        &mut self,
        (command, request): (&Command, &Request),
        rest: &[u8],
        sharing: Sharing,
        cx: &mut Context,
    ) -> Result<bool, Wait> {
        if !self.intercept.is_write(command, request, &self.state, cx) {
            return Ok(false);
        }
        // A client that has not authenticated must not be able to stop loads.
        if matches!(self.finding, Finding::Unauthenticated) {
            self.intercept.cancel();
            return Ok(false);
        }
        if !self.state.is_accepted() {
            return Err(self.pipeline.probe(&self.state, cx));
        }
        self.intercept
            .prepare_write((request, rest), sharing, &mut self.pipeline, &self.state, cx)
            .map(|()| true)
    }

    fn dispatch_in_transaction(
        &mut self,
        command: &Command,
        request: &Request,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        match command.kind {
            Kind::Exec => {
                let writes = self.prepare_write((command, request), b"", Sharing::Never, cx)?;
                let changes = self.state.queued_changes().to_vec();
                let (waits, looks) = (!changes.is_empty(), writes || !changes.is_empty());
                self.send(
                    command,
                    request,
                    if looks { Purpose::Write(changes) } else { Purpose::Forward },
                    cx,
                )?;
                if looks {
                    self.intercept.write_sent(cx);
                }
                self.state.end_transaction();
                if waits {
                    self.gate.wait(Wait::Reply);
                }
            }
            Kind::Discard => self.change_state(command, request, cx)?,
            // Redis refuses these and does not queue them.
            Kind::Multi | Kind::Watch => self.send(command, request, Purpose::Forward, cx)?,
            // Within the reply to EXEC these give any number of replies.
            Kind::Subscribe(_) | Kind::Unsubscribe(_) | Kind::Monitor | Kind::Reply | Kind::Raw
                if self.pipeline.router().is_direct() =>
            {
                self.go_raw(request, cx)?;
            }
            _ if self.state.queued_changes().len() >= MOST_QUEUED_CHANGES => {
                self.close_with(&encode::proxy_error(
                    "the transaction changes the connection's settings too often",
                ));
            }
            _ => {
                self.intercept.prepare_queued(cx)?;
                self.send(command, request, Purpose::Forward, cx)?;
                self.intercept.note_queued(command, request, &self.state, cx);
                self.state.queue(command.kind, request);
            }
        }
        Ok(())
    }

    /// Sends a command that changes the state of its connection. Later requests wait for the reply, which tells whether
    /// it did.
    fn change_state(&mut self, command: &Command, request: &Request, cx: &mut Context) -> Result<(), Wait> {
        let change = self.pipeline.router().as_sent(Change::new(command.kind, request));
        let change = Purpose::Change(Box::new(change));
        match command.kind {
            Kind::Raw if self.state.is_accepted() => return self.go_raw(request, cx),
            Kind::Raw if matches!(self.finding, Finding::Nothing) => {
                return Err(self.pipeline.probe(&self.state, cx));
            }
            Kind::Raw | Kind::Exec | Kind::Caching => {
                return self.send(command, request, Purpose::Forward, cx);
            }
            Kind::Multi if self.state.may_multi() && request.len() == 1 && !self.state.only_listens() => {
                self.send(command, request, Purpose::Forward, cx)?;
                self.state.begin_transaction();
                return Ok(());
            }
            // Redis does not answer a second MONITOR.
            Kind::Monitor if self.state.is_monitoring() && request.len() == 1 => return Ok(()),
            // The proxy drops the replies itself, so that it can still count them. Redis only checks the permission.
            Kind::Reply if request.len() == 3 && (request.arg_is(2, "off") || request.arg_is(2, "skip")) => {
                self.pipeline.send_instead("CLIENT REPLY ON", change, &mut self.state, cx)?;
            }
            Kind::Subscribe(_) | Kind::Unsubscribe(_) => {
                self.pipeline.require_idle()?;
                self.send(command, request, Purpose::Confirmation, cx)?;
            }
            kind => {
                // Redis 8 gives no reply to a failed login while it has other replies to send.
                if matches!(kind, Kind::Auth | Kind::Hello) {
                    self.pipeline.require_idle()?;
                }
                self.send(command, request, change, cx)?;
            }
        }
        self.gate.wait(Wait::Reply);
        Ok(())
    }

    /// From here on the proxy only passes bytes along, and revokes for writes.
    fn go_raw(&mut self, request: &Request, cx: &mut Context) -> Result<(), Wait> {
        self.pipeline.require_idle()?;
        self.state.go_raw();
        self.pipeline.router_mut().send_raw(request.bytes, &self.state, cx);
        Ok(())
    }

    /// Replies are not looked at, so a transaction is followed by its commands alone. Its writes are revoked for both
    /// as they come and at EXEC, and each counts as answered when it is sent.
    fn dispatch_raw(
        &mut self,
        command: &Command,
        request: &Request,
        rest: &[u8],
        cx: &mut Context,
    ) -> Result<(), Wait> {
        self.intercept.prepare_queued(cx)?;
        if self.prepare_write((command, request), rest, Sharing::Never, cx)? {
            self.intercept.write_sent(cx);
            self.intercept.write_answered(encode::OK, &mut self.replies, cx);
        }
        match command.kind {
            Kind::Multi if !self.state.in_transaction() => self.state.begin_transaction(),
            Kind::Exec | Kind::Discard | Kind::Reset => {
                self.state.end_transaction();
                self.intercept.discard_queued();
            }
            _ if self.state.in_transaction() => self.intercept.note_queued(command, request, &self.state, cx),
            _ => {}
        }
        self.pipeline.router_mut().send_raw(request.bytes, &self.state, cx);
        Ok(())
    }

    /// Answers a request with the error that was found for it.
    #[cold]
    fn refuse(&mut self, command: &Command, has_room: bool, cx: &mut Context) -> Result<(), Wait> {
        let Finding::Refused(error) = &self.finding else { return Ok(()) };
        let (error, in_transaction) = (error.clone(), self.state.in_transaction());
        if !has_room {
            return Err(Wait::Room);
        }
        self.pipeline.require_idle()?;
        if command.kind == Kind::Exec && in_transaction && !self.state.is_raw() {
            let abort = encode::error(
                [b"EXECABORT Transaction discarded because of: ", error[1..].trim_ascii_end()].concat(),
            );
            self.pipeline.send_instead("DISCARD", Purpose::Replace(abort), &mut self.state, cx)?;
            self.state.end_transaction();
        } else if in_transaction || self.state.is_raw() || Change::steers_later_requests(command.kind) {
            // What follows a failed SELECT or MULTI in a pipeline must not run without it.
            self.close_with(&error);
        } else if !self.state.mutes_next() {
            self.reply(error.into());
        }
        self.intercept.cancel();
        Ok(())
    }

    fn send(
        &mut self,
        command: &Command,
        request: &Request,
        purpose: Purpose,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        self.pipeline.send((command, request), Sharing::Never, purpose, &mut self.state, cx)
    }

    /// Gives a reply without asking Redis, after those that are still to come.
    #[inline]
    fn reply(&mut self, reply: Bytes) {
        if self.pipeline.is_idle() {
            self.replies.push_shared(reply)
        } else {
            self.pipeline.push_local(reply)
        }
    }

    /// Closes the client after the replies that it is still owed, and then `last_words`.
    pub fn close_with(&mut self, last_words: &[u8]) {
        self.gate.close();
        if !last_words.is_empty() {
            self.reply(Bytes::copy_from_slice(last_words));
        }
    }

    /// Closes the client in place of the first reply that Redis has not given.
    pub fn abandon(&mut self) {
        self.gate.close();
        self.pipeline.abandon();
        self.intercept.abandon(&mut self.replies);
    }

    /// Takes replies from one of the client's connections.
    #[inline]
    pub fn receive(&mut self, call: u32, part: Part, cx: &mut Context) {
        self.gate.note_progress();
        if let Some(part) = self.pipeline.router_mut().receive(call, part) {
            self.take(part, cx);
        }
        self.take_ready(cx);
    }

    pub fn receive_push(&mut self, connection: ConnectionId, push: &[u8], cx: &mut Context) {
        if let Some(push) = self.pipeline.router_mut().receive_push(connection, push, &self.state, cx) {
            self.take_push(push, cx);
        }
        self.take_ready(cx);
    }

    /// Takes what the router had to keep until its turn.
    #[inline]
    fn take_ready(&mut self, cx: &mut Context) {
        while let Some(delivery) = self.pipeline.router_mut().next(&self.state, cx) {
            match delivery {
                Delivery::Reply(bytes) => self.take(Part::one(&bytes), cx),
                Delivery::Piece { bytes, first, last } => {
                    self.take(Part::Piece { bytes: &bytes, first, last }, cx)
                }
                Delivery::Push(push) => self.take_push(&push, cx),
                Delivery::Lost => self.abandon(),
            }
        }
    }

    fn take_push(&mut self, push: &[u8], cx: &mut Context) {
        if self.state.is_subscribed() {
            self.state.set_subscribed(self.pipeline.router().is_subscribed(&cx.common.connections));
        }
        if !(self.gate.is_closed() && self.pipeline.is_idle()) {
            cx.pass(&mut self.replies, push);
        }
    }

    /// Takes the next replies, which are in the order of their requests.
    #[inline]
    fn take(&mut self, mut part: Part, cx: &mut Context) {
        while let Some(next) = self.pipeline.front() {
            let (bytes, muted) = (part.bytes(), next.muted);
            let streams = match &next.purpose {
                Purpose::Forward | Purpose::Read => true,
                Purpose::Write(changes) => changes.is_empty(),
                _ => false,
            };
            let count = part.ended().min(if streams { next.count } else { 1 });
            let length = || {
                if count == part.ended() { bytes.len() } else { Scanner::default().scan(bytes, count).bytes }
            };
            if part.begins() && !self.state.is_accepted() && !self.needs_password && !frame::is_error(bytes) {
                self.state.accept();
            }
            let length = match next.purpose {
                Purpose::Read => {
                    self.intercept.receive_reads(part, count, &self.state, &mut self.replies, cx)
                }
                Purpose::Write(_) if streams && part.begins() => {
                    self.intercept.write_answered(bytes, &mut self.replies, cx);
                    self.pass(&bytes[..length()], muted, cx)
                }
                _ if streams => self.pass(&bytes[..length()], muted, cx),
                _ => self.gather(&bytes[..length()], count == 1, muted, cx),
            };
            if streams {
                self.pipeline.complete(count);
            }
            while let Some(Purpose::Local(reply)) = self.pipeline.front().map(|next| &next.purpose) {
                self.replies.push_shared(reply.clone());
                self.pipeline.complete(1);
            }
            if length == bytes.len() {
                return;
            }
            part = Part::Whole { bytes: &bytes[length..], count: part.ended() - count };
        }
    }

    /// Passes bytes on unless they are `muted`, and gives their length.
    #[inline]
    fn pass(&mut self, bytes: &[u8], muted: bool, cx: &mut Context) -> usize {
        if !muted {
            cx.pass(&mut self.replies, bytes);
        }
        bytes.len()
    }

    /// Takes bytes of a reply that is looked at whole, and gives their length. `last` says that they end it.
    #[inline]
    fn gather(&mut self, bytes: &[u8], last: bool, muted: bool, cx: &mut Context) -> usize {
        if last && self.gathered.is_empty() {
            self.look_at(bytes, muted, cx);
        } else {
            self.gathered.extend_from_slice(bytes);
            if last {
                let reply = mem::take(&mut self.gathered);
                self.look_at(&reply, muted, cx);
            }
        }
        bytes.len()
    }

    #[inline]
    fn look_at(&mut self, reply: &[u8], muted: bool, cx: &mut Context) {
        let awaited = match self.pipeline.front().map(|next| &next.purpose) {
            Some(Purpose::Age) => {
                self.intercept.receive_age(reply);
                false
            }
            Some(Purpose::Revocation) => self.intercept.receive_revocation(reply, &self.state, cx),
            Some(Purpose::Replace(_)) => false,
            _ => true,
        };
        let Some(purpose) = self.pipeline.complete(1) else { return };
        if awaited {
            self.gate.end(Wait::Reply);
        }
        match purpose {
            Purpose::Change(change) => self.changed(&change, reply, muted, cx),
            Purpose::Write(changes) => self.executed(&changes, reply, muted, cx),
            Purpose::Confirmation => {
                self.state.set_subscribed(self.pipeline.router().is_subscribed(&cx.common.connections));
                // Redis confirms subscriptions even with replies off.
                self.pass(reply, muted && frame::is_error(reply), cx);
            }
            Purpose::Probe => self.probed(reply),
            Purpose::Marker => {
                self.finding =
                    self.replication.marked(reply).map_or_else(Finding::Refused, |()| Finding::Nothing)
            }
            Purpose::Replace(instead) => drop(self.pass(&instead, muted, cx)),
            _ => {}
        }
    }

    fn changed(&mut self, change: &Change, reply: &[u8], muted: bool, cx: &mut Context) {
        let worked = !frame::is_error(reply);
        let muted = match change.kind() {
            Kind::Reply if worked => !change.arg_is(2, "on"),
            // RESET turns replies back on before it answers, but is itself skipped if that was asked for.
            Kind::Reset if worked => muted && !self.state.has_replies_off(),
            _ => muted,
        };
        self.apply(change, reply, cx);
        self.pass(reply, muted, cx);
        if change.kind() == Kind::Quit && worked {
            self.gate.close();
        }
    }

    /// Follows the settings that a transaction made.
    fn executed(&mut self, changes: &QueuedChanges, reply: &[u8], muted: bool, cx: &mut Context) {
        self.intercept.write_answered(reply, &mut self.replies, cx);
        let mut results = frame::elements(reply).filter(|result| result[0] != b'>').enumerate();
        for (place, change) in changes {
            if let Some((_, result)) = results.find(|result| result.0 == *place) {
                self.apply(change, result, cx);
            }
        }
        self.pass(reply, muted, cx);
    }

    fn apply(&mut self, change: &Change, reply: &[u8], cx: &mut Context) {
        self.state.apply(change, reply);
        if !frame::is_error(reply) {
            self.pipeline.router_mut().follow(change, &self.state, cx);
        }
        if !self.state.in_transaction() {
            self.intercept.discard_queued();
        }
    }

    fn probed(&mut self, reply: &[u8]) {
        if reply.starts_with(b"-NOAUTH") {
            (self.needs_password, self.finding) = (false, Finding::Unauthenticated);
        } else if frame::is_error(reply)
            && !reply.starts_with(b"-NOPERM")
            && !reply.starts_with(b"-ERR unknown")
        {
            self.finding = Finding::Refused(reply.to_vec());
        } else if self.needs_password {
            tracing::warn!("refused a client: Redis asks for no password, and allow_unprotected is not set");
            self.close_with(DENIED);
        } else {
            self.state.accept();
        }
    }

    /// Takes the end of something that the session asked its worker for.
    pub fn handle(&mut self, event: Event, cx: &mut Context) {
        self.gate.note_progress();
        match event {
            Event::Loaded(place, answer) => self.intercept.loaded(place, answer, &mut self.replies, cx),
            Event::Filled(place, fill) => self.intercept.filled(place, fill, &mut self.replies, cx),
            Event::Revoked(result) => {
                self.gate.end(Wait::Revocation);
                match (result, self.pipeline.router().outage_reply()) {
                    (Ok(()), _) => {}
                    (Err(Failure::Refused(error)), _) => self.finding = Finding::Refused(error),
                    (Err(Failure::Unreachable), Some(error)) => self.finding = Finding::Refused(error.into()),
                    (Err(Failure::Unreachable), None) => self.gate.close(),
                }
            }
            Event::FollowedUp(place, result) => {
                self.intercept.followed_up();
                if result.is_ok() {
                    self.replies.fill(place, b"");
                } else {
                    // The write has run, but acknowledging it would promise what may not hold.
                    self.abandon();
                    self.replies.truncate(place);
                }
            }
            Event::NodeChecked { alive: true } => self.gate.close(),
            Event::NodeChecked { alive: false } => self.pipeline.router_mut().node_checked(),
            Event::Timer => self.pipeline.router_mut().timer_ended(),
            Event::Searched => {}
        }
    }

    /// Notes that a connection which the client used has ended.
    pub fn lost(&mut self, connection: ConnectionId, loss: &Loss, cx: &mut Context) {
        let consequence = self.pipeline.router_mut().lost(connection, loss, &self.state, cx);
        self.suffer(consequence);
        self.take_ready(cx);
    }

    /// Does all that has become possible without a new request.
    #[inline]
    pub fn advance(&mut self, cx: &mut Context) {
        self.take_ready(cx);
        self.intercept.advance(&mut self.replies, cx);
    }

    /// `active` says whether the client has sent anything since the last tick.
    pub fn tick(&mut self, active: bool, cx: &mut Context) {
        self.gate.tick();
        let busy = active || !self.pipeline.is_idle() || !self.replies.is_empty();
        let consequence = self.pipeline.router_mut().tick(busy, &self.state, cx);
        self.suffer(consequence);
        self.take_ready(cx);
        if !busy {
            self.pipeline.release();
            self.intercept.release();
            self.replies.release();
        }
    }

    /// Lets go of all that the client has beyond this type.
    pub fn close(&self, cx: &mut Context) {
        self.intercept.close(cx);
        for own in self.pipeline.router().own_connections() {
            cx.common.connections.close(own, &mut cx.common.actions);
        }
    }

    fn suffer(&mut self, consequence: Consequence) {
        match consequence {
            Consequence::None => {}
            Consequence::Reconnects => self.state.forget_acceptance(),
            Consequence::ClosesAfterReplies => self.gate.close(),
            Consequence::Closes => self.abandon(),
        }
    }
}

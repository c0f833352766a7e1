//! Decides what becomes of each of a client's requests, and of each reply that comes for it.
//!
//! A request that cannot go yet is offered again later. What has been done for it by then is remembered.

use bytes::Bytes;

use super::admission::{Admission, Stop};
use super::arena::ConnectionId;
use super::connections::Connections;
use super::context::Context;
use super::expected::{Purpose, Question, Reply};
use super::gate::{Gate, Wait};
use super::intercept::{Intercept, ReadPlan};
use super::memory::Allowance;
use super::messages::{Event, Failure, Loss, Part};
use super::pipeline::{Next, Pipeline};
use super::replication::Replication;
use super::replies::Replies;
use super::router::{Consequence, Delivery, Router, Sharing};
use super::state::Change;
use crate::command::{Command, Kind};
use crate::resp::{Request, RequestParser, encode, frame};

/// A transaction may make so many settings, such as SELECT, since each is remembered until EXEC.
const MOST_QUEUED_CHANGES: usize = 16 * 1024;

pub struct Exchange {
    gate: Gate,
    admission: Admission,
    intercept: Intercept,
    replication: Replication,
    pipeline: Pipeline,
    replies: Replies,
}

impl Exchange {
    pub fn new(router: Router, needs_password: bool) -> Self {
        Self {
            gate: Gate::default(),
            admission: Admission::new(needs_password),
            intercept: Intercept::default(),
            replication: Replication::default(),
            pipeline: Pipeline::new(router),
            replies: Replies::default(),
        }
    }

    #[inline]
    pub fn gate(&self) -> &Gate {
        &self.gate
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

    /// Notes that input has come, or has ended. It is `fresh` if no request was waiting.
    #[inline]
    pub fn note_input(&mut self, fresh: bool) {
        self.intercept.note_input();
        if fresh {
            self.gate.note_progress();
        }
    }

    /// Notes that the client has closed its socket, so it will build nothing.
    pub fn note_left(&mut self, cx: &mut Context) {
        self.intercept.note_left(&mut self.replies, cx);
    }

    /// Whether a reply waits for a load or a build, which has a deadline of its own.
    pub fn awaits_cache(&self) -> bool {
        self.intercept.is_waiting()
    }

    /// Whether the client has had all that it is owed.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.pipeline.is_idle()
            && self.replies.is_empty()
            && (!self.pipeline.state().is_raw() || self.gate.is_closed())
    }

    /// The bytes of replies that are held for this client alone.
    #[inline]
    pub fn held(&self, connections: &Connections) -> usize {
        self.replies.private_len() + self.pipeline.router().held() + self.gathering(connections)
    }

    /// How many of those are the start of a reply that cannot be passed on before it is whole.
    #[inline]
    pub fn gathering(&self, connections: &Connections) -> usize {
        self.pipeline.gathered(connections) + self.intercept.held()
    }

    /// Whether there is room for what one of the client's own connections brings.
    #[inline]
    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        self.replies.has_room(allowance)
            && !self.intercept.is_full()
            && self.pipeline.router().may_read(connection, allowance)
    }

    /// Looks at the start of a request from a client that Redis has not served yet. The result says whether to go on.
    #[cold]
    pub fn admit(&mut self, parser: &RequestParser, cx: &mut Context) -> bool {
        match self.admission.check(parser, &mut self.pipeline, cx) {
            Ok(()) => return true,
            Err(Stop::Wait(wait)) => self.gate.wait(wait),
            Err(Stop::Close(last_words)) => self.close_with(&last_words),
        }
        false
    }

    /// Sends a request on, or answers it. `rest` is the input behind it. The result is false if it must wait.
    #[inline]
    pub fn offer(&mut self, command: &Command, request: &Request, rest: &[u8], cx: &mut Context) -> bool {
        let next = self.dispatch(command, request, rest, cx);
        match next {
            Ok(Next::Proceeds) => {}
            Ok(Next::AwaitsReply) => self.gate.wait(Wait::Reply),
            Err(wait) => self.gate.wait(wait),
        }
        if next.is_ok() {
            self.admission.note_request();
            self.intercept.note_request(request.consumed);
        }
        next.is_ok()
    }

    #[inline]
    fn dispatch(
        &mut self,
        command: &Command,
        request: &Request,
        rest: &[u8],
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        let (state, has_room) = (self.pipeline.state(), self.replies.has_room(cx.common.memory.allowance()));
        match command.kind {
            // The proxy makes some replies itself, above all in a Cluster, and nothing holds those back in Redis.
            _ if !has_room && (self.admission.refusal().is_some() || !self.pipeline.router().is_direct()) => {
                Err(Wait::Room)
            }
            _ if self.admission.refusal().is_some() => self.refuse(command, cx),
            _ if state.is_raw() => self.dispatch_raw(command, request, rest, cx),
            Kind::Reset | Kind::Quit | Kind::Discard => self.pipeline.send_change(command, request, cx),
            _ if state.in_transaction() => self.dispatch_in_transaction(command, request, cx),
            Kind::Get
            | Kind::Mget
            | Kind::Data
            | Kind::Blocking
            | Kind::Other
            | Kind::Sweeping
            | Kind::Wait => {
                self.dispatch_plain((command, request), rest, has_room, cx).map(|()| Next::Proceeds)
            }
            kind => {
                if kind == Kind::Raw {
                    self.admission.is_authenticated(&mut self.pipeline, cx)?;
                }
                self.pipeline.send_change(command, request, cx)
            }
        }
    }

    #[inline]
    fn dispatch_plain(
        &mut self,
        (command, request): (&Command, &Request),
        rest: &[u8],
        has_room: bool,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let shares = has_room && cx.view.share_connections && self.pipeline.state().is_plain();
        let mut sharing = match Sharing::of(command, request) {
            Sharing::Write if !self.replication.may_share_writes() => Sharing::Never,
            sharing if shares => sharing,
            _ => Sharing::Never,
        };
        let mut purpose = Purpose::Forward;
        match command.kind {
            Kind::Get | Kind::Mget if self.pipeline.state().may_load() => {
                match self.intercept.plan_read(
                    (command, request),
                    (sharing, has_room),
                    &mut self.pipeline,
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
            Kind::Wait => self.replication.prepare_wait(&mut self.pipeline, cx)?,
            _ if self.prepare_write((command, request), rest, sharing, cx)? => {
                self.pipeline.send(command, request, sharing, Purpose::Write, cx)?;
                self.intercept.write_sent(cx);
                return Ok(());
            }
            _ => {}
        }
        self.pipeline.send(command, request, sharing, purpose, cx)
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
        if !self.intercept.is_write(command, request, self.pipeline.state(), cx) {
            return Ok(false);
        }
        // A client that has not authenticated must not be able to stop loads.
        if !self.admission.is_authenticated(&mut self.pipeline, cx)? {
            self.intercept.cancel();
            return Ok(false);
        }
        self.intercept.prepare_write((request, rest), sharing, &mut self.pipeline, cx).map(|()| true)
    }

    fn dispatch_in_transaction(
        &mut self,
        command: &Command,
        request: &Request,
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        if command.kind == Kind::Exec {
            let writes = self.prepare_write((command, request), b"", Sharing::Never, cx)?;
            let next = self.pipeline.send_exec(
                command,
                request,
                if writes { Purpose::Write } else { Purpose::Forward },
                cx,
            )?;
            if writes || next == Next::AwaitsReply {
                self.intercept.write_sent(cx);
            }
            return Ok(next);
        }
        if self.pipeline.state().queued_changes().len() >= MOST_QUEUED_CHANGES {
            self.close_with(&encode::proxy_error(
                "the transaction changes the connection's settings too often",
            ));
            return Ok(Next::Proceeds);
        }
        self.intercept.prepare_queued(cx)?;
        let next = self.pipeline.send_queued(command, request, cx)?;
        self.intercept.note_queued(command, request, self.pipeline.state(), cx);
        Ok(next)
    }

    /// Replies are not looked at, so a write counts as answered when it is sent. One in a transaction is revoked for
    /// both as it comes and at EXEC.
    fn dispatch_raw(
        &mut self,
        command: &Command,
        request: &Request,
        rest: &[u8],
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        self.intercept.prepare_queued(cx)?;
        if self.prepare_write((command, request), rest, Sharing::Never, cx)? {
            self.intercept.write_sent(cx);
            self.intercept.write_answered(encode::OK, &mut self.replies, cx);
        }
        self.pipeline.send_raw(command.kind, request, cx);
        self.intercept.note_queued(command, request, self.pipeline.state(), cx);
        Ok(Next::Proceeds)
    }

    /// Answers a request with the error that was found for it.
    #[cold]
    fn refuse(&mut self, command: &Command, cx: &mut Context) -> Result<Next, Wait> {
        self.pipeline.require_idle()?;
        let (error, state) = (self.admission.refusal().unwrap_or_default().to_vec(), self.pipeline.state());
        self.intercept.cancel();
        if command.kind == Kind::Exec && state.in_transaction() && !state.is_raw() {
            let abort =
                [b"EXECABORT Transaction discarded because of: ", error[1..].trim_ascii_end()].concat();
            return self.pipeline.abort_transaction(encode::error(abort), cx);
        }
        if state.in_transaction() || state.is_raw() || Change::steers_later_requests(command.kind) {
            // What follows a failed SELECT or MULTI in a pipeline must not run without it.
            self.close_with(&error);
        } else if !self.pipeline.mutes_next() {
            self.reply(error.into());
        }
        Ok(Next::Proceeds)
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
        if let Some(push) = self.pipeline.receive_push(connection, push, cx) {
            self.take_push(push, cx);
        }
        self.take_ready(cx);
    }

    /// Takes what the router had to keep until its turn.
    #[inline]
    fn take_ready(&mut self, cx: &mut Context) {
        while let Some(delivery) = self.pipeline.next_delivery(cx) {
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
        if !(self.gate.is_closed() && self.pipeline.is_idle()) {
            cx.pass(&mut self.replies, push);
        }
    }

    /// Takes the next replies, which are in the order of their requests.
    #[inline]
    fn take(&mut self, part: Part, cx: &mut Context) {
        if part.begins() {
            self.admission.observe(part.bytes(), &mut self.pipeline);
        }
        let mut input = Some(part);
        while let Some(reply) = self.pipeline.next_reply(&mut input) {
            match reply {
                Reply::Forward { bytes, muted } => {
                    cx.pass(&mut self.replies, if muted { b"" } else { bytes })
                }
                Reply::Age(bytes) => self.intercept.receive_age(&bytes),
                Reply::Read(part) => {
                    self.intercept.receive_reads(part, self.pipeline.state(), &mut self.replies, cx)
                }
                Reply::Revocation { bytes, last } => {
                    if self.intercept.receive_revocation(&bytes, self.pipeline.state(), cx) && last {
                        self.gate.end(Wait::Reply);
                    }
                }
                Reply::Write { bytes, muted } => {
                    self.intercept.write_answered(bytes, &mut self.replies, cx);
                    cx.pass(&mut self.replies, if muted { b"" } else { bytes });
                }
                Reply::Answer { question, bytes, muted } => self.take_answer(&question, &bytes, muted, cx),
                Reply::Local(bytes) => self.replies.push_shared(bytes),
            }
        }
    }

    fn take_answer(&mut self, question: &Question, reply: &[u8], muted: bool, cx: &mut Context) {
        self.gate.end(Wait::Reply);
        match question {
            Question::Change(change) if change.kind() == Kind::Quit && !frame::is_error(reply) => {
                self.gate.close()
            }
            Question::Exec(_) => self.intercept.write_answered(reply, &mut self.replies, cx),
            Question::Probe => self
                .admission
                .probed(reply, &mut self.pipeline)
                .into_iter()
                .for_each(|words| self.close_with(words)),
            Question::Marker => {
                self.replication.marked(reply).unwrap_or_else(|error| self.admission.refuse(error))
            }
            _ => {}
        }
        let bytes = self.pipeline.answered(question, reply, muted, cx);
        cx.pass(&mut self.replies, bytes);
        self.intercept.follow_transaction(self.pipeline.state());
    }

    /// Takes the end of something that the session asked its worker for.
    pub fn handle(&mut self, event: Event, cx: &mut Context) {
        self.gate.note_progress();
        match event {
            Event::Loaded(place, answer) => self.intercept.loaded(place, answer, &mut self.replies, cx),
            Event::OldValue(place, value) => self.intercept.old_value(place, value, &mut self.replies, cx),
            Event::Filled(place, fill) => self.intercept.filled(place, fill, &mut self.replies, cx),
            Event::Revoked(result) => {
                self.gate.end(Wait::Revocation);
                match (result, self.pipeline.router().outage_reply()) {
                    (Ok(()), _) => {}
                    (Err(Failure::Refused(error)), _) => self.admission.refuse(error),
                    (Err(Failure::Unreachable), Some(error)) => self.admission.refuse(error.into()),
                    (Err(Failure::Unreachable), None) => self.gate.close(),
                }
            }
            Event::FollowedUp(result) => {
                let places = self.intercept.followed_up(cx);
                if result.is_ok() {
                    places.into_iter().for_each(|place| self.replies.fill(place, b""));
                } else if let Some(&place) = places.first() {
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
        let consequence = self.pipeline.lost(connection, loss, cx);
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
        let consequence = self.pipeline.tick(busy, cx);
        self.suffer(consequence);
        self.take_ready(cx);
        if !busy {
            self.intercept.release();
            self.replies.release();
        }
    }

    /// Lets go of all that the client has beyond this type.
    pub fn close(&mut self, cx: &mut Context) {
        self.intercept.close(cx);
        for own in self.pipeline.router().own_connections() {
            cx.common.connections.close(own, &mut cx.common.actions);
        }
    }

    fn suffer(&mut self, consequence: Consequence) {
        match consequence {
            Consequence::None | Consequence::Reconnects => {}
            Consequence::ClosesAfterReplies => self.gate.close(),
            Consequence::Closes => self.abandon(),
        }
    }
}

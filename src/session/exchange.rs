//! Decides what becomes of each of a client's requests, and of each reply that comes for it.
//!
//! A request that cannot go yet is offered again later. What has been done for it by then is remembered.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::warn;

use super::admission::{Admission, Stop};
use super::arena::ConnectionId;
use super::connections::Connections;
use super::context::Context;
use super::expected::{Purpose, Question, Reply};
use super::gate::{Gate, Wait};
use super::intercept::{Arrivals, Fills, FollowUps, Loads, Outlet, ReadPlan, Reads, Replays, Source, Writes};
use super::leaving::InputEnd;
use super::memory::{Allowance, LARGE};
use super::messages::{Event, Loss, Part};
use super::opening::Peer;
use super::pipeline::{Next, Pipeline};
use super::replication::Replication;
use super::replies::Replies;
use super::router::{Consequence, Delivery, Router, Sharing};
use super::state::Change;
use crate::cache::Report;
use crate::command::{Command, Kind};
use crate::resp::{Request, RequestParser, encode, frame};
use crate::telemetry::Obstacle;
use crate::upstream::CallError;

/// A transaction may make so many settings, such as SELECT, since each is remembered until EXEC.
const MOST_QUEUED_CHANGES: usize = 16 * 1024;

pub struct Exchange {
    gate: Gate,
    admission: Admission,
    arrivals: Arrivals,
    reads: Reads,
    loads: Loads,
    fills: Fills,
    writes: Writes,
    follow_ups: FollowUps,
    replays: Replays,
    replication: Replication,
    pipeline: Pipeline,
    replies: Replies,
}

impl Exchange {
    pub fn new(router: Router, peer: &Peer, cx: &mut Context) -> Self {
        Self {
            gate: Gate::default(),
            admission: Admission::new(peer.needs_password),
            arrivals: Arrivals::new(cx.common.random.u64(..), peer.host),
            reads: Reads::default(),
            loads: Loads::default(),
            fills: Fills::default(),
            writes: Writes::default(),
            follow_ups: FollowUps::default(),
            replays: Replays::default(),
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

    /// Notes that input has come. It is `fresh` if no earlier input is left, and `waits` says that a whole request is.
    #[inline]
    pub fn note_input(&mut self, fresh: bool, waits: bool, cx: &Context) {
        if fresh {
            let overlaps = !self.pipeline.is_idle() || !self.replies.is_empty();
            self.arrivals.note_pipeline(overlaps, cx.now.instant);
            self.gate.note_progress();
        } else if waits {
            self.arrivals.note_backlog();
            self.fills.note_request();
        }
    }

    /// Notes that no more input comes. A client that has closed its socket will build nothing.
    pub fn note_end(&mut self, end: InputEnd) {
        self.gate.note_progress();
        if end == InputEnd::Left {
            self.fills.note_left();
        }
    }

    /// Whether a reply waits for a load or a build, which has a deadline of its own.
    pub fn awaits_cache(&self) -> bool {
        !self.loads.is_empty() || !self.fills.is_empty() || self.follow_ups.withholds_replies()
    }

    /// Whether the client has had all that it is owed.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.pipeline.is_idle()
            && self.replies.is_empty()
            && (!self.pipeline.state().is_raw() || self.gate.is_closed())
    }

    /// Whether a few replies to one pipeline are ready, and other nodes of a Cluster are about to give the rest.
    #[inline]
    pub fn expects_rest(&self, now: Instant) -> bool {
        !(self.pipeline.router().is_direct() || self.pipeline.is_idle() || self.pipeline.is_blocked())
            && (1..LARGE).contains(&self.replies.len())
            && !self.arrivals.is_shared(now)
    }

    /// The bytes of replies that are held for this client alone.
    #[inline]
    pub fn held(&self, connections: &Connections) -> usize {
        self.replies.private_len() + self.pipeline.router().held() + self.gathering(connections)
    }

    /// How many of those are the start of a reply that cannot be passed on before it is whole.
    #[inline]
    pub fn gathering(&self, connections: &Connections) -> usize {
        self.pipeline.gathered(connections) + self.reads.held()
    }

    /// Whether there is room for what one of the client's own connections brings.
    #[inline]
    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        self.replies.has_room(allowance)
            && !self.loads.is_full()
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
            self.arrivals.note_request(self.reads.sent().or(self.writes.note_request(request.consumed)));
            self.fills.note_request();
            self.replays.note_request(command, request, self.pipeline.state());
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
        if self.is_replay_due() {
            return Err(Wait::Order);
        }
        Replays::seal_before(
            (command, request, self.arrivals.turn()),
            self.pipeline.state().db(),
            &mut self.reads,
            &mut self.fills,
            cx,
        );
        let (state, has_room) = (self.pipeline.state(), self.replies.has_room(cx.common.memory.allowance()));
        match command.kind {
            // The proxy makes some replies itself, above all in a Cluster, and nothing holds those back in Redis.
            _ if !has_room && (self.admission.refusal().is_some() || !self.pipeline.router().is_direct()) => {
                Err(Wait::Room)
            }
            _ if self.admission.refusal().is_some() => self.refuse(command, cx),
            _ if state.is_raw() => self.dispatch_raw(command, request, rest, cx),
            Kind::Auth | Kind::Hello | Kind::Reset if state.is_plain() => {
                self.replication.prepare(false, &mut self.pipeline, cx)?;
                self.pipeline.send_change(command, request, cx)
            }
            Kind::Reset | Kind::Quit | Kind::Discard => self.pipeline.send_change(command, request, cx),
            _ if state.in_transaction() => self.dispatch_in_transaction(command, request, cx),
            Kind::Data | Kind::Blocking | Kind::Other | Kind::Sweeping | Kind::Wait => {
                self.dispatch_plain((command, request), rest, has_room, cx)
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
    ) -> Result<Next, Wait> {
        let (state, turn) = (self.pipeline.state(), self.arrivals.turn());
        let shares = has_room && cx.view.share_connections && state.is_plain();
        let sharing = match Sharing::of(command, request) {
            Sharing::Write if !self.replication.may_share_writes() => Sharing::Never,
            sharing if shares => sharing,
            _ => Sharing::Never,
        };
        // A GETEX whose time has passed is a delete.
        let is_read = match command.read {
            Some(_) => !command.writes || command.ttl(request, cx.now.epoch_millis) != Some(Duration::ZERO),
            None => !command.writes && command.kind == Kind::Data && self.reads.is_followed(turn),
        };
        if is_read && !cx.view.rules.is_empty() && state.may_load() || self.reads.has_unsent() {
            self.fills.require_room().and(self.follow_ups.require_room())?;
            let how = (Source::new(turn, self.replays.caching(), state), sharing);
            match self.reads.plan(
                (command, request),
                how,
                (has_room, rest.is_empty()),
                &mut self.pipeline,
                cx,
            )? {
                ReadPlan::Forward => self.pipeline.send(command, request, sharing, Purpose::Forward, cx)?,
                ReadPlan::Reply(reply) => self.reply(reply),
                ReadPlan::Send(sharing) => {
                    self.pipeline.send(command, request, sharing, Purpose::Read, cx)?
                }
            }
        } else if self.prepare_write((command, request), rest, sharing, cx)? {
            return self.send_write(command, request, sharing, cx);
        } else {
            match command.kind {
                Kind::Wait => self.replication.prepare(true, &mut self.pipeline, cx)?,
                Kind::Other if request.len() == 4 && request.arg_is(1, "setinfo") => {
                    self.arrivals.note_library(request, &cx.view.pools);
                }
                _ => {}
            }
            self.pipeline.send(command, request, sharing, Purpose::Forward, cx)?;
        }
        Ok(Next::Proceeds)
    }

    #[inline]
    fn send_write(
        &mut self,
        command: &Command,
        request: &Request,
        sharing: Sharing,
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        let mut next = Next::Proceeds;
        match self.writes.as_plain_set(request) {
            None => self.pipeline.send(command, request, sharing, Purpose::Write, cx)?,
            Some(set) if command.name == "set" => self.pipeline.send_instead(&set, Purpose::Write, cx)?,
            Some(set) => {
                self.pipeline.send_instead(&set, Question::Created.into(), cx)?;
                next = Next::AwaitsReply;
            }
        }
        self.writes.sent(self.arrivals.turn(), cx);
        Ok(next)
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
        if !self.writes.begin((command, request, rest), self.pipeline.state(), cx) {
            return Ok(false);
        }
        // A client that has not authenticated must not be able to stop loads.
        if !self.admission.is_authenticated(&mut self.pipeline, cx)? {
            self.writes.cancel();
            return Ok(false);
        }
        self.follow_ups.require_room()?;
        let loading = || self.reads.unanswered().chain(self.loads.unanswered());
        self.writes.prepare((request, rest), (sharing, loading), &mut self.pipeline, cx).map(|()| true)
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
                self.writes.sent(self.arrivals.turn(), cx);
            }
            return Ok(next);
        }
        if self.pipeline.state().queued_changes().len() >= MOST_QUEUED_CHANGES {
            self.close_with(&encode::proxy_error(
                "the transaction changes the connection's settings too often",
            ));
            return Ok(Next::Proceeds);
        }
        self.writes.prepare_queued(&mut self.follow_ups, cx)?;
        let next = self.pipeline.send_queued(command, request, cx)?;
        let read = command.read.and_then(|_| cx.view.rules.find(self.pipeline.state().db(), request.arg(1)));
        read.inspect(|rule| rule.metrics.note_obstacle(Obstacle::ReadInTransaction, request.arg(1)));
        self.writes.note_queued(command, request, self.pipeline.state(), cx);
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
        self.writes.prepare_queued(&mut self.follow_ups, cx)?;
        if self.prepare_write((command, request), rest, Sharing::Never, cx)? {
            self.writes.sent(self.arrivals.turn(), cx);
            self.writes.answered(encode::OK, &mut self.follow_ups, &mut self.replies, cx);
        }
        self.pipeline.send_raw(command.kind, request, cx);
        self.writes.note_queued(command, request, self.pipeline.state(), cx);
        Ok(Next::Proceeds)
    }

    /// Answers a request with the error that was found for it.
    #[cold]
    fn refuse(&mut self, command: &Command, cx: &mut Context) -> Result<Next, Wait> {
        self.pipeline.require_idle()?;
        let (error, state) = (self.admission.refusal().unwrap_or_default().to_vec(), self.pipeline.state());
        self.writes.cancel();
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

    /// Drops the requests that have not been sent.
    pub fn send_no_more(&mut self) {
        self.gate.close();
        self.pipeline.router_mut().halt();
    }

    /// Closes the client in place of the first reply that Redis has not given.
    pub fn abandon(&mut self) {
        self.gate.close();
        self.pipeline.abandon();
        self.fills.stop_replays(true, &mut self.replies);
        if let Some(start) = self.reads.abandon() {
            self.loads.arrays().end(start, &mut self.replies);
        }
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
                Reply::Age(bytes) => self.reads.receive_age(&bytes),
                Reply::Read(part) => {
                    let Self { arrivals, loads, fills, follow_ups, replies, .. } = self;
                    let mut outlet = Outlet { arrivals, loads, fills, follow_ups, replies };
                    self.reads.receive(part, self.pipeline.state().identity(), &mut outlet, cx)
                }
                Reply::Before { bytes, last } => {
                    if self.writes.receive_before(&bytes, last, self.pipeline.state(), cx) && last {
                        self.gate.end(Wait::Reply);
                    }
                }
                Reply::Write { bytes, muted } => {
                    self.writes.answered(bytes, &mut self.follow_ups, &mut self.replies, cx);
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
            Question::Exec(_) | Question::Created => {
                self.writes.answered(reply, &mut self.follow_ups, &mut self.replies, cx)
            }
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
        self.writes.follow_transaction(self.pipeline.state());
    }

    /// Takes the end of something that the session asked its worker for.
    pub fn handle(&mut self, event: Event, cx: &mut Context) {
        self.gate.note_progress();
        match event {
            Event::Cache(report) => self.take_report(report, cx),
            Event::NodeChecked { alive: true } => self.gate.close(),
            Event::NodeChecked { alive: false } => self.pipeline.router_mut().node_checked(),
            Event::Timer => self.pipeline.router_mut().timer_ended(),
            Event::Searched => {}
        }
    }

    fn take_report(&mut self, report: Report, cx: &mut Context) {
        match report {
            Report::Answer(id, answer) if self.loads.has(id.place.into()) => {
                self.loads.loaded(id.place.into(), answer, &mut self.replies, cx)
            }
            Report::Answer(id, answer) => self.fills.answer(id, &answer),
            Report::OldValue(id, value) => {
                self.loads.old_value(id.place.into(), value, &mut self.replies, cx)
            }
            Report::Prepared(result) => {
                self.gate.end(Wait::Preparation);
                match result {
                    Ok(()) => {}
                    // The client knows how to handle such an error of Redis's, as LOADING.
                    Err(CallError::Refused { code, detail }) if code != "MOVED" && code != "ASK" => {
                        self.admission.refuse(encode::error(format!("{code} {detail}")))
                    }
                    Err(error) => {
                        warn!(
                            "a write fails, since Redis cannot be told to end the loads of its keys: {error}"
                        );
                        match self.pipeline.router().outage_reply() {
                            Some(error) => self.admission.refuse(error.into()),
                            None => self.gate.close(),
                        }
                    }
                }
            }
            Report::FollowedUp(result) => {
                let places = self.follow_ups.finish();
                if let (Err(error), Some(&place)) = (result, places.first()) {
                    warn!(
                        "a write is not acknowledged, since an older load may still be stored over it: {error}"
                    );
                    self.abandon();
                    self.replies.truncate(place);
                }
                places.into_iter().for_each(|place| self.replies.fill(place, b""));
            }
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
        if self.gate.is_closed() {
            self.fills.stop_replays(false, &mut self.replies);
        }
        self.fills.advance(&self.arrivals, &mut self.replies, cx);
        if self.is_replay_due()
            && Replays::send(&mut self.reads, &mut self.fills, &mut self.pipeline, &mut self.replies, cx)
                .is_ok()
        {
            // A Cluster's router may have answered by itself.
            self.take_ready(cx);
        }
        if !self.follow_ups.owes_revocation() {
            self.loads.advance(&self.arrivals, &mut self.replies, cx);
        }
        let now = cx.now.instant;
        self.follow_ups.start(|| self.arrivals.writer(now), cx);
    }

    #[inline(always)]
    fn is_replay_due(&self) -> bool {
        self.fills.wants_replay() && self.replays.are_possible(&self.reads, self.pipeline.state())
    }

    /// `active` says whether the client has sent anything since the last tick.
    pub fn tick(&mut self, active: bool, cx: &mut Context) {
        self.gate.tick();
        // A client that awaits a held reply in the middle of a transaction would never end that.
        if self.gate.is_stalled() && !self.replays.are_possible(&self.reads, self.pipeline.state()) {
            self.fills.stop_replays(false, &mut self.replies);
        }
        let busy = active || !self.pipeline.is_idle() || !self.replies.is_empty();
        let consequence = self.pipeline.tick(busy, cx);
        self.suffer(consequence);
        self.take_ready(cx);
        if !busy {
            self.reads.release();
            self.writes.release();
            self.replies.release();
        }
    }

    /// Lets go of all that the client has beyond this type.
    pub fn close(&mut self, cx: &mut Context) {
        self.fills.note_left();
        self.fills.advance(&self.arrivals, &mut self.replies, cx);
        self.follow_ups.finish();
        let now = cx.now.instant;
        self.follow_ups.start(|| self.arrivals.writer(now), cx);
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

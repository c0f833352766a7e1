//! A client's conversation with Redis: the requests that it has under way, and the state that they leave behind.

use bytes::Bytes;

use super::arena::ConnectionId;
use super::connections::{Connection, Connections};
use super::context::{Context, View};
use super::expected::{Expected, Purpose, Question, Reply, Run};
use super::gate::Wait;
use super::messages::{Loss, Part};
use super::router::{Added, Consequence, Delivery, Router, Sharing};
use super::state::{Change, State};
use crate::command::{Command, Kind};
use crate::resp::{Parsed, Request, RequestLimits, RequestParser, frame};

/// Past so many runs of replies, further requests wait as input, which is far smaller.
const MOST_RUNS: usize = 4096;

/// What follows from sending a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    Proceeds,
    /// Later requests must wait for its reply, which tells what they mean.
    AwaitsReply,
}

pub struct Pipeline {
    router: Router,
    state: State,
    expected: Expected,
}

impl Pipeline {
    pub fn new(router: Router) -> Self {
        Self { router, state: State::default(), expected: Expected::default() }
    }

    #[inline]
    pub fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    pub fn expected(&self) -> &Expected {
        &self.expected
    }

    #[inline]
    pub fn router(&self) -> &Router {
        &self.router
    }

    #[inline]
    pub fn router_mut(&mut self) -> &mut Router {
        &mut self.router
    }

    /// Whether every request has its reply.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.expected.is_empty()
    }

    /// Makes a request wait until every earlier one has its reply.
    pub fn require_idle(&self) -> Result<(), Wait> {
        if self.is_idle() { Ok(()) } else { Err(Wait::Order) }
    }

    /// Whether Redis may keep the client waiting without end.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.state.is_raw() || self.expected.is_blocked()
    }

    /// Whether Redis is slow to take what has been sent on one of the client's own connections.
    #[inline]
    pub fn is_congested(&self, cx: &Context) -> bool {
        self.router
            .own_connections()
            .filter_map(|own| cx.common.connections.get(own))
            .any(|own| own.is_congested())
    }

    /// How many bytes it holds of a reply or a push that must be seen whole.
    #[inline]
    pub fn gathered(&self, connections: &Connections) -> usize {
        // Only a client that listens for something is sent pushes.
        let own = self.router.own_connections().take_while(|_| self.state.is_bound());
        self.expected.gathered()
            + own.filter_map(|own| connections.get(own)).map(Connection::gathered).sum::<usize>()
    }

    /// The client's own connections on which it waits for Redis.
    pub fn busy_connections(&self) -> Vec<ConnectionId> {
        if self.state.is_raw() {
            self.router.own_connections().collect()
        } else {
            self.router.busy_connections().collect()
        }
    }

    /// Notes that Redis has served the client on its own connection.
    pub fn accept(&mut self) {
        self.state.accept();
    }

    /// Sends one of the client's requests that leaves the connection's state alone.
    #[inline(always)]
    pub fn send(
        &mut self,
        command: &Command,
        request: &Request,
        sharing: Sharing,
        purpose: Purpose,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        if self.expected.runs() >= MOST_RUNS {
            return Err(Wait::Room);
        }
        self.router.send(command, request, sharing, &self.state, cx)?;
        let blocks = matches!(command.kind, Kind::Blocking | Kind::Wait) && !self.state.in_transaction();
        self.expected.push(Run { purpose, count: 1, muted: self.state.mutes_next(), blocks });
        Ok(())
    }

    /// Sends a command that may change the connection's state, outside a transaction or to end one.
    pub fn send_change(
        &mut self,
        command: &Command,
        request: &Request,
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        let change = Question::Change(self.router.as_sent(Change::new(command.kind, request))).into();
        let (state, bare) = (&self.state, request.len() == 1);
        match command.kind {
            Kind::Raw if state.is_accepted() => return self.go_raw(request, cx),
            Kind::Raw | Kind::Exec | Kind::Caching => return self.forward(command, request, cx),
            Kind::Multi if bare && state.may_multi() && !state.only_listens() => {
                return self.forward(command, request, cx).inspect(|_| self.state.begin_transaction());
            }
            // Redis does not answer a second MONITOR.
            Kind::Monitor if bare && state.is_monitoring() => return Ok(Next::Proceeds),
            // The proxy drops the replies itself, so that it can still count them. Redis only checks the permission.
            Kind::Reply if request.len() == 3 && (request.arg_is(2, "off") || request.arg_is(2, "skip")) => {
                self.send_instead(b"CLIENT REPLY ON\n", change, cx)?;
            }
            Kind::Subscribe(_) | Kind::Unsubscribe(_) => {
                self.require_idle()?;
                self.send(command, request, Sharing::Never, Question::Subscriptions.into(), cx)?;
            }
            kind => {
                // Redis 8 gives no reply to a failed login while it has other replies to send.
                if matches!(kind, Kind::Auth | Kind::Hello) {
                    self.require_idle()?;
                }
                self.send(command, request, Sharing::Never, change, cx)?;
            }
        }
        Ok(Next::AwaitsReply)
    }

    /// Sends a command between MULTI and EXEC.
    pub fn send_queued(
        &mut self,
        command: &Command,
        request: &Request,
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        match command.kind {
            // Redis refuses these and does not queue them.
            Kind::Multi | Kind::Watch => self.forward(command, request, cx),
            // Within the reply to EXEC these give any number of replies.
            Kind::Subscribe(_) | Kind::Unsubscribe(_) | Kind::Monitor | Kind::Reply | Kind::Raw
                if self.router.is_direct() =>
            {
                self.go_raw(request, cx)
            }
            kind => self.forward(command, request, cx).inspect(|_| self.state.queue(kind, request)),
        }
    }

    /// Sends the EXEC of an open transaction. `purpose` is that of its reply, unless the transaction makes settings.
    pub fn send_exec(
        &mut self,
        command: &Command,
        request: &Request,
        purpose: Purpose,
        cx: &mut Context,
    ) -> Result<Next, Wait> {
        let (purpose, next) = match self.state.queued_changes() {
            [] => (purpose, Next::Proceeds),
            changes => (Question::Exec(changes.to_vec()).into(), Next::AwaitsReply),
        };
        self.send(command, request, Sharing::Never, purpose, cx)?;
        self.state.end_transaction();
        Ok(next)
    }

    /// Discards the open transaction in place of its EXEC, which gets this reply.
    pub fn abort_transaction(&mut self, reply: Vec<u8>, cx: &mut Context) -> Result<Next, Wait> {
        self.send_instead(b"DISCARD\n", Question::Abort(reply).into(), cx)?;
        self.state.end_transaction();
        Ok(Next::AwaitsReply)
    }

    /// Sends a request once replies are no longer counted. A transaction is then followed by its commands alone.
    pub fn send_raw(&mut self, kind: Kind, request: &Request, cx: &mut Context) {
        match kind {
            Kind::Multi if !self.state.in_transaction() => self.state.begin_transaction(),
            Kind::Exec | Kind::Discard | Kind::Reset => self.state.end_transaction(),
            _ => {}
        }
        self.router.send_raw(request.bytes, &self.state, cx);
    }

    /// Sends commands of the proxy's own. The client does not get their replies.
    #[inline]
    pub fn send_added(&mut self, added: Added, purpose: Purpose, cx: &mut Context) -> Result<(), Wait> {
        self.router.send_added(added, &self.state, cx)?;
        self.expected.push(Run { purpose, count: added.count, muted: true, blocks: false });
        Ok(())
    }

    /// Sends a request that is given as bytes, as if the client had sent it.
    pub fn send_instead(&mut self, bytes: &[u8], purpose: Purpose, cx: &mut Context) -> Result<(), Wait> {
        with_request(bytes, cx.view, |command, request| {
            self.send(command, request, Sharing::Never, purpose, cx)
        })
    }

    /// Sends a CLIENT CACHING of the client's once more.
    pub fn send_caching(&mut self, yes: bool, cx: &mut Context) -> Result<(), Wait> {
        self.send_unseen(
            if yes { b"CLIENT CACHING YES\n" } else { b"CLIENT CACHING NO\n" },
            Purpose::Forward,
            cx,
        )
    }

    fn send_unseen(&mut self, bytes: &[u8], purpose: Purpose, cx: &mut Context) -> Result<(), Wait> {
        with_request(bytes, cx.view, |command, request| {
            self.router.send(command, request, Sharing::Never, &self.state, cx)
        })?;
        self.expected.push(Run { purpose, count: 1, muted: true, blocks: false });
        Ok(())
    }

    /// Asks Redis, unseen by the client, whether it takes the client for authenticated. The result is what to wait for.
    pub fn probe(&mut self, cx: &mut Context) -> Wait {
        let sent = self.require_idle().and_then(|()| self.send_unseen(b"PING\n", Question::Probe.into(), cx));
        sent.err().unwrap_or(Wait::Reply)
    }

    /// Whether the reply to the present request is unwanted. It is for a request that is not sent.
    pub fn mutes_next(&mut self) -> bool {
        self.state.mutes_next()
    }

    /// Queues a reply that the proxy gives by itself, behind those that are still to come.
    pub fn push_local(&mut self, reply: Bytes) {
        self.expected.push(Run { purpose: Purpose::Local(reply), count: 1, muted: false, blocks: false });
    }

    /// Takes the replies with one purpose off the front of what the router has given. Call it until it gives `None`.
    #[inline]
    pub fn next_reply<'a>(&mut self, input: &mut Option<Part<'a>>) -> Option<Reply<'a>> {
        self.expected.next(input)
    }

    /// What the router had to keep until its turn. Call it until it gives `None`.
    #[inline]
    pub fn next_delivery(&mut self, cx: &mut Context) -> Option<Delivery> {
        self.router.next(&self.state, cx)
    }

    /// Takes a push, and gives it back if it is due now.
    pub fn receive_push<'a>(
        &mut self,
        connection: ConnectionId,
        push: &'a [u8],
        cx: &mut Context,
    ) -> Option<&'a [u8]> {
        let due = self.router.receive_push(connection, push, &self.state, cx);
        if self.state.is_subscribed() {
            self.state.set_subscribed(self.router.is_subscribed(&cx.common.connections));
        }
        due
    }

    /// Follows what an answer says of the connection's state, and gives what the client is to be sent for it.
    pub fn answered<'a>(
        &mut self,
        question: &'a Question,
        reply: &'a [u8],
        mut muted: bool,
        cx: &mut Context,
    ) -> &'a [u8] {
        let worked = !frame::is_error(reply);
        match question {
            Question::Change(change) => {
                match change.kind() {
                    Kind::Reply if worked => muted = !change.arg_is(2, "on"),
                    // RESET turns replies back on before it answers, but is itself skipped if that was asked for.
                    Kind::Reset if worked => muted &= !self.state.has_replies_off(),
                    _ => {}
                }
                self.apply(change, reply, cx);
            }
            Question::Exec(changes) => {
                let mut results = frame::elements(reply).filter(|result| result[0] != b'>').enumerate();
                for (place, change) in changes {
                    results
                        .find(|result| result.0 == *place)
                        .inspect(|result| self.apply(change, result.1, cx));
                }
            }
            Question::Subscriptions => {
                self.state.set_subscribed(self.router.is_subscribed(&cx.common.connections));
                // Redis confirms subscriptions even with replies off.
                muted &= !worked;
            }
            Question::Abort(instead) if !muted => return instead,
            Question::Created if worked && !muted => return b":1\r\n",
            Question::Abort(_) | Question::Created | Question::Probe | Question::Marker => {}
        }
        if muted { &[] } else { reply }
    }

    pub fn lost(&mut self, connection: ConnectionId, loss: &Loss, cx: &mut Context) -> Consequence {
        let consequence = self.router.lost(connection, loss, &self.state, cx);
        if consequence == Consequence::Reconnects {
            self.state.forget_acceptance();
        }
        consequence
    }

    /// Does the housekeeping. `busy` says whether the client is doing anything.
    pub fn tick(&mut self, busy: bool, cx: &mut Context) -> Consequence {
        if !busy {
            self.expected.release();
        }
        self.router.tick(busy, &self.state, cx)
    }

    /// Gives up on all replies that have not come.
    pub fn abandon(&mut self) {
        self.router.halt();
        self.expected = Expected::default();
    }

    fn forward(&mut self, command: &Command, request: &Request, cx: &mut Context) -> Result<Next, Wait> {
        self.send(command, request, Sharing::Never, Purpose::Forward, cx).map(|()| Next::Proceeds)
    }

    /// From this request on, the proxy only passes bytes along, and revokes for writes.
    fn go_raw(&mut self, request: &Request, cx: &mut Context) -> Result<Next, Wait> {
        self.require_idle()?;
        self.state.go_raw();
        self.router.send_raw(request.bytes, &self.state, cx);
        Ok(Next::Proceeds)
    }

    fn apply(&mut self, change: &Change, reply: &[u8], cx: &mut Context) {
        self.state.apply(change, reply);
        if !frame::is_error(reply) {
            self.router.follow(change, &self.state, cx);
        }
    }
}

/// Acts on a request that is the proxy's own, or that has been parsed before.
pub fn with_request<T>(bytes: &[u8], view: &View, act: impl FnOnce(&Command, &Request) -> T) -> T {
    match RequestParser::default().parse(bytes, RequestLimits { bulk: usize::MAX, request: usize::MAX }) {
        Ok(Parsed::Request(request)) => act(view.map.commands().find(&request), &request),
        _ => unreachable!("such a request is well formed"),
    }
}

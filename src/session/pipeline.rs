//! The requests that a client has under way, and what is to be done with the reply to each.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use super::context::Context;
use super::gate::Wait;
use super::router::{Added, Router, Sharing};
use super::state::{Change, QueuedChanges, State};
use crate::command::{Command, Kind};
use crate::resp::{Parsed, Request, RequestLimits, RequestParser};

/// Past so many runs of replies, further requests wait as input, which is far smaller.
const MOST_RUNS: usize = 4096;

/// What a reply is for.
pub enum Purpose {
    /// It is passed on.
    Forward,
    /// It is the PTTL of a matching key that is read next.
    Age,
    /// It holds values of matching keys.
    Read,
    /// It answers a revocation that went ahead of a write.
    Revocation,
    /// It answers a write of matching keys, or an EXEC that makes these settings.
    Write(QueuedChanges),
    /// It tells whether the connection's state changed.
    Change(Box<Change>),
    /// It confirms subscriptions.
    Confirmation,
    /// It shows whether Redis takes the client for authenticated.
    Probe,
    /// It answers the write that makes WAIT count earlier ones.
    Marker,
    /// These bytes take its place.
    Replace(Vec<u8>),
    /// Redis was not asked, and this is the reply.
    Local(Bytes),
}

impl Purpose {
    /// Whether the client's next request may be answered from the near cache before this reply has come.
    #[inline]
    fn is_read(&self) -> bool {
        matches!(self, Self::Age | Self::Read | Self::Local(_))
    }
}

/// Consecutive replies that are treated alike.
pub struct Expected {
    pub purpose: Purpose,
    pub count: u32,
    /// The client does not get them.
    pub muted: bool,
    /// Redis may hold the reply back without end.
    pub blocks: bool,
}

impl Expected {
    #[inline]
    fn continues(&self, last: &Self) -> bool {
        matches!(self.purpose, Purpose::Forward | Purpose::Age | Purpose::Read)
            && mem::discriminant(&self.purpose) == mem::discriminant(&last.purpose)
            && (self.muted, self.blocks) == (last.muted, last.blocks)
    }
}

pub struct Pipeline {
    router: Router,
    expected: VecDeque<Expected>,
    /// How many of the replies are not to reads of matching keys.
    others: u32,
    /// The size of the local replies that wait for their turn.
    local_len: usize,
}

impl Pipeline {
    pub fn new(router: Router) -> Self {
        Self { router, expected: VecDeque::new(), others: 0, local_len: 0 }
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

    /// Whether all that is under way are reads of matching keys.
    #[inline]
    pub fn only_reads(&self) -> bool {
        self.others == 0
    }

    pub fn local_len(&self) -> usize {
        self.local_len
    }

    /// Whether Redis is slow to take what has been sent on one of the client's own connections.
    #[inline]
    pub fn is_congested(&self, cx: &Context) -> bool {
        self.router
            .own_connections()
            .filter_map(|own| cx.common.connections.get(own))
            .any(|own| own.is_congested())
    }

    /// Sends one of the client's requests.
    #[inline]
    pub fn send(
        &mut self,
        (command, request): (&Command, &Request),
        sharing: Sharing,
        purpose: Purpose,
        state: &mut State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        if self.expected.len() >= MOST_RUNS {
            return Err(Wait::Room);
        }
        self.router.send(command, request, sharing, state, cx)?;
        let blocks = matches!(command.kind, Kind::Blocking | Kind::Wait) && !state.in_transaction();
        self.expect(Expected { purpose, count: 1, muted: state.mutes_next(), blocks });
        Ok(())
    }

    /// Sends a command, given inline, as if the client had sent it.
    pub fn send_instead(
        &mut self,
        line: &str,
        purpose: Purpose,
        state: &mut State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        with_request(line, |request| {
            self.send((cx.view.map.commands().find(request), request), Sharing::Never, purpose, state, cx)
        })
    }

    /// Sends commands of the proxy's own. The client does not get their replies.
    #[inline]
    pub fn send_added(
        &mut self,
        added: Added,
        purpose: Purpose,
        state: &State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        self.router.send_added(added, state, cx)?;
        self.expect(Expected { purpose, count: added.count, muted: true, blocks: false });
        Ok(())
    }

    /// Asks Redis, unseen by the client, whether it takes the client for authenticated. The result is what to wait for.
    pub fn probe(&mut self, state: &State, cx: &mut Context) -> Wait {
        let sent = self.require_idle().and_then(|()| {
            with_request("PING", |ping| {
                self.router.send(cx.view.map.commands().find(ping), ping, Sharing::Never, state, cx)
            })
        });
        sent.err().unwrap_or_else(|| {
            self.expect(Expected { purpose: Purpose::Probe, count: 1, muted: true, blocks: false });
            Wait::Reply
        })
    }

    /// Queues a reply that the proxy gives by itself, behind those that are still to come.
    pub fn push_local(&mut self, reply: Bytes) {
        self.local_len += reply.len() + size_of::<Expected>();
        self.expect(Expected { purpose: Purpose::Local(reply), count: 1, muted: false, blocks: false });
    }

    /// What the next reply is for.
    #[inline]
    pub fn front(&self) -> Option<&Expected> {
        self.expected.front()
    }

    /// Counts so many replies of the first run as come. If that ends the run, gives its purpose.
    #[inline]
    pub fn complete(&mut self, count: u32) -> Option<Purpose> {
        let front = self.expected.front_mut()?;
        front.count -= count;
        match &front.purpose {
            Purpose::Local(reply) => self.local_len -= reply.len() + size_of::<Expected>(),
            purpose if !purpose.is_read() => self.others -= count,
            _ => {}
        }
        self.expected.pop_front_if(|front| front.count == 0).map(|done| done.purpose)
    }

    /// Gives up on all replies that have not come.
    pub fn abandon(&mut self) {
        self.router.halt();
        (self.expected, self.others, self.local_len) = (VecDeque::new(), 0, 0);
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.expected.shrink_to_fit();
    }

    #[inline]
    fn expect(&mut self, expected: Expected) {
        if !expected.purpose.is_read() {
            self.others += expected.count;
        }
        match self.expected.back_mut() {
            Some(last) if expected.continues(last) => last.count += expected.count,
            _ => self.expected.push_back(expected),
        }
    }
}

fn with_request<T>(line: &str, act: impl FnOnce(&Request) -> T) -> T {
    let (mut parser, line) = (RequestParser::default(), format!("{line}\n"));
    match parser.parse(line.as_bytes(), RequestLimits { bulk: usize::MAX, request: usize::MAX }) {
        Ok(Parsed::Request(request)) => act(&request),
        _ => unreachable!("the proxy's own commands are well formed"),
    }
}

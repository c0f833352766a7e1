//! A client's way to one node: its own connection, or a shared one.
//!
//! A client has requests outstanding on only one connection to a node at a time, which keeps them in order. The
//! requests from one moment with none outstanding to the next are a burst, and take the same connection.

use std::sync::Arc;

use crate::command::{Command, Family, Kind};
use crate::resp::Request;
use crate::session::arena::ConnectionId;
use crate::session::connections::{Access, Connection, Connections, Owner, Tag};
use crate::session::context::Context;
use crate::session::messages::Part;
use crate::session::sharing::GroupId;
use crate::session::state::State;
use crate::upstream::{Mode, Node, Subscriptions};

/// A shared connection is always read, so this many replies is what it can force on a client that reads none.
const SHARED_REQUESTS: u32 = 32;
/// Beyond this size, in a request or in the replies of a burst, sharing saves nothing and delays others.
const SHARED_BYTES: usize = 32 * 1024;
/// After a burst that was unfit for sharing, so many more take the client's own connection.
const OWN_BURSTS: u8 = 4;

/// Whether a request may take a shared connection.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sharing {
    Never,
    /// It changes nothing, so it is sent again if the shared connection fails.
    Read,
    /// Such a read, with a hash of it. It may get the reply to an identical request.
    Merge(u64),
    /// It cannot be sent again, but its reply is too short for Redis to close the connection over it.
    Write,
}

impl Sharing {
    /// What a request allows, if its client is in a state that does.
    #[inline]
    pub fn of(command: &Command, request: &Request) -> Self {
        let plain = command.kind == Kind::Data;
        match command.writes {
            _ if !plain || !request.regular || request.bytes.len() > SHARED_BYTES => Self::Never,
            false => Self::Read,
            true if command.has_short_reply(request) => Self::Write,
            true => Self::Never,
        }
    }

    #[inline]
    fn access(self) -> Option<Access> {
        match self {
            Self::Never => None,
            Self::Read | Self::Merge(_) => Some(Access::Read),
            Self::Write => Some(Access::Write),
        }
    }
}

/// Requests on their way to a node.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub bytes: &'a [u8],
    /// How many replies they get.
    pub replies: u32,
    pub sharing: Sharing,
    /// For a change of subscriptions, their family and how many confirmations make up its reply.
    pub confirmations: Option<(Family, u32)>,
    /// The proxy added them to one of the client's, so they do not make its burst any longer.
    pub added: bool,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub fn one(bytes: &'a [u8], sharing: Sharing) -> Self {
        Self { bytes, replies: 1, sharing, confirmations: None, added: false }
    }
}

#[derive(Default)]
struct Burst {
    /// Its connection, and whether that is shared.
    connection: Option<(ConnectionId, Option<Access>)>,
    /// What its first request allowed, and whether a later one differed.
    access: Option<Access>,
    mixed: bool,
    requests: u32,
    reply_bytes: usize,
    /// The link's number for the last reply that it awaits. A read is never merged with an earlier one.
    last_number: u64,
}

pub struct Route {
    node: Arc<Node>,
    own: Option<ConnectionId>,
    group: Option<GroupId>,
    /// Replies that have not come.
    waiting: u32,
    burst: Burst,
    /// How many more bursts must take the client's own connection.
    own_bursts: u8,
    /// A write may have taken another connection than `own`, so WAIT would not count it.
    uncounted_write: bool,
}

impl Route {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            own: None,
            group: None,
            waiting: 0,
            burst: Burst::default(),
            own_bursts: 0,
            uncounted_write: false,
        }
    }

    #[inline]
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    #[inline]
    pub fn own(&self) -> Option<ConnectionId> {
        self.own
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.waiting == 0
    }

    /// The connection that owes replies, and whether it is shared.
    #[inline]
    pub fn busy_on(&self) -> Option<(ConnectionId, Option<Access>)> {
        self.burst.connection.filter(|_| self.waiting > 0)
    }

    /// Whether WAIT would overlook a write. The caller must then make up for it.
    pub fn take_uncounted_write(&mut self) -> bool {
        std::mem::take(&mut self.uncounted_write)
    }

    pub fn subscriptions(&self, connections: &Connections) -> Subscriptions {
        self.own.and_then(|own| connections.get(own)).map(Connection::subscriptions).unwrap_or_default()
    }

    /// How many confirmations answer a request that names so many channels or patterns.
    pub fn confirmations(&self, family: Family, named: usize, connections: &Connections) -> (Family, u32) {
        (family, if named > 0 { named as u32 } else { self.subscriptions(connections).of(family).max(1) })
    }

    /// The client's own connection, which is dialled if there is none.
    pub fn connect(&mut self, state: &State, cx: &mut Context) -> ConnectionId {
        *self.own.get_or_insert_with(|| {
            let common = &mut *cx.common;
            let own = common.connections.dial(
                &self.node,
                Owner::Client(cx.client),
                state.login(),
                &mut common.actions,
            );
            if let Some(connection) = common.connections.get_mut(own) {
                connection.link().set_protocol(state.identity().resp3, false);
            }
            own
        })
    }

    /// Whether a request can be sent now without overtaking another.
    #[inline]
    pub fn admits(&mut self, sharing: Sharing) -> bool {
        let Some((_, Some(access))) = self.busy_on() else { return true };
        let fits = sharing.access() == Some(access) && self.burst.requests < SHARED_REQUESTS;
        self.burst.mixed |= !fits;
        fits
    }

    /// Queues requests that the route `admits`, and says on which connection.
    #[inline(always)]
    pub fn send(&mut self, outgoing: Outgoing, call: u32, state: &State, cx: &mut Context) -> ConnectionId {
        let (id, shared) = self.busy_on().unwrap_or_else(|| self.begin_burst(outgoing.sharing, state, cx));
        self.waiting += outgoing.replies;
        self.burst.requests = self.burst.requests.saturating_add((!outgoing.added).into());
        self.burst.mixed |= outgoing.sharing.access() != self.burst.access;
        self.uncounted_write |= shared == Some(Access::Write);
        let Some(link) = cx.common.connections.send_on(id) else { return id };
        let tag = Tag { client: cx.client, call };
        if let (Sharing::Merge(hash), Some(_)) = (outgoing.sharing, shared)
            && let Some(number) = link.merge(tag, outgoing.bytes, hash, self.burst.last_number)
        {
            self.burst.last_number = number;
            if !outgoing.added {
                cx.view.metrics.merged_reads.inc();
                cx.common.traffic.merged += 1;
            }
            return id;
        }
        let (frames, mode) = match outgoing.confirmations {
            Some((family, count)) => (count, Mode::Confirmations(family)),
            // Half a reply could not be taken back if the read had to be sent again.
            None => (outgoing.replies, if shared.is_some() { Mode::Whole } else { Mode::Stream }),
        };
        self.burst.last_number = link.send(tag, outgoing.bytes, frames, mode);
        id
    }

    fn begin_burst(
        &mut self,
        sharing: Sharing,
        state: &State,
        cx: &mut Context,
    ) -> (ConnectionId, Option<Access>) {
        let last = &self.burst;
        let unfit = last.mixed || last.requests > SHARED_REQUESTS || last.reply_bytes > SHARED_BYTES;
        self.own_bursts = if unfit { OWN_BURSTS } else { self.own_bursts.saturating_sub(1) };
        let access = sharing.access();
        let shared = access.filter(|_| self.own_bursts == 0).and_then(|access| {
            let (common, now) = (&mut *cx.common, cx.now.instant);
            let group =
                *self.group.insert(common.shared.group(self.group, &self.node, state.identity(), now));
            common.shared.choose(
                (group, cx.client),
                access,
                now,
                &mut common.connections,
                &mut common.actions,
            )
        });
        let connection = shared.map_or_else(|| (self.connect(state, cx), None), |shared| (shared, access));
        self.burst = Burst { connection: Some(connection), access, ..Burst::default() };
        connection
    }

    #[inline]
    pub fn note_received(&mut self, part: Part) {
        self.waiting -= part.ended();
        self.burst.reply_bytes += part.bytes().len();
    }

    /// Forgets a connection that has ended, and the replies that it owed.
    pub fn forget(&mut self, connection: ConnectionId) {
        self.uncounted_write |= self.own.take_if(|own| *own == connection).is_some();
        if self.busy_on().is_some_and(|busy| busy.0 == connection) {
            (self.waiting, self.burst.mixed) = (0, true);
        }
    }

    /// Follows a change in the client's state. Only the connection that was sent MONITOR is `monitoring`.
    pub fn follow(&mut self, kind: Kind, resp3: bool, monitoring: bool, connections: &mut Connections) {
        self.group = None;
        if let Some(connection) = self.own.and_then(|own| connections.get_mut(own)) {
            connection.link().set_protocol(resp3, monitoring);
            if kind == Kind::Reset {
                connection.link().forget_subscriptions();
            }
        }
    }
}

//! Chooses between a client's own connection to a node and the shared one.
//!
//! A client has requests outstanding on one connection to a node at a time. That keeps them in order.

use std::sync::Arc;
use std::time::Duration;

use super::arena::Id;
use super::client::Hold;
use super::hub::{HIDDEN, Role, Tag};
use super::mailbox::News;
use super::turn::Turn;
use crate::resp::encode;
use crate::upstream::{Mode, Node};

/// A lane is always read, so this many replies is what it can force on a client that reads none.
pub const LANE_DEPTH: u32 = 32;
/// Beyond this size, in a request or in a burst's replies, sharing saves nothing and delays others.
pub const LANE_BYTES: usize = 32 * 1024;
/// How long a request waits for Redis to be found before it gets an error.
const SURVEY_PATIENCE: Duration = Duration::from_millis(250);

pub struct Route {
    pub node: Arc<Node>,
    pub home: Option<Id>,
    /// For reads, and for writes.
    pub lanes: [Option<Id>; 2],
    /// The connection in use, and its unanswered requests.
    current: Option<Id>,
    pub waiting: u32,
    last_ticket: u64,
    /// The requests, and the bytes of replies, since `waiting` was last 0. A heavy burst keeps the next one at home.
    burst_requests: u32,
    burst_bytes: usize,
    /// A write followed other requests in this burst, so the next one starts on the lane for writes.
    mixed: bool,
    /// A slot that was written since the last WAIT, and whether any such write took the lane.
    pub wrote: Option<u16>,
    wrote_on_lane: bool,
}

/// What a request needs of its connection.
#[derive(Clone, Copy)]
pub struct Needs {
    pub shareable: bool,
    pub writes: bool,
}

impl Needs {
    pub const HOME: Self = Self { shareable: false, writes: false };
}

impl Route {
    fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            home: None,
            lanes: [None; 2],
            current: None,
            waiting: 0,
            last_ticket: 0,
            burst_requests: 0,
            burst_bytes: 0,
            mixed: false,
            wrote: None,
            wrote_on_lane: false,
        }
    }
}

impl Turn<'_> {
    #[inline]
    pub fn route_to(&mut self, node: &Arc<Node>) -> usize {
        let routes = &mut self.client.routes;
        routes.iter().position(|route| route.node.id == node.id).unwrap_or_else(|| {
            routes.push(Route::new(node.clone()));
            routes.len() - 1
        })
    }

    /// Gives the client a home on the entry node. If Redis cannot be found, the next request is refused. False to wait.
    #[cold]
    pub fn find_home(&mut self) -> bool {
        if let Some(entry) = self.view.map.entry() {
            self.client.routes.retain(|route| route.home.is_some() || route.waiting > 0);
            let index = self.route_to(entry);
            self.client.routes.swap(0, index);
            self.home(0);
            return true;
        }
        let topology = self.hub.shared.topology.clone();
        if std::mem::replace(&mut self.client.surveyed, true) {
            self.client.findings.refusal = Some(encode::proxy_error(topology.problem()));
            return true;
        }
        self.client.hold = Hold::Errand;
        self.hub.run_errand(self.id, async move {
            let _ = tokio::time::timeout(SURVEY_PATIENCE, topology.recheck()).await;
            News::Surveyed
        });
        false
    }

    pub fn home(&mut self, index: usize) -> Id {
        let (route, state) = (&mut self.client.routes[index], &self.client.state);
        *route.home.get_or_insert_with(|| {
            let home = self.hub.dial(&route.node, Role::Home(self.id), state.login());
            if let Some(conn) = self.hub.conns.get_mut(home) {
                conn.link.resp3 = state.identity.resp3;
            }
            home
        })
    }

    /// Whether a request can be sent now. If not, the client is held until it can.
    #[inline]
    pub fn is_open(&mut self, index: usize, needs: Needs) -> bool {
        let route = &mut self.client.routes[index];
        if route.waiting == 0 || route.current == route.home {
            return true;
        }
        if route.waiting >= LANE_DEPTH {
            route.burst_requests += 1;
        } else if needs.shareable && (!needs.writes || route.current == route.lanes[1]) {
            return true;
        }
        route.mixed |= needs.writes;
        self.client.hold = Hold::Quiet;
        false
    }

    /// Whether all requests are answered. If not, the client is held until they are.
    pub fn is_quiet(&mut self) -> bool {
        if self.client.outstanding > 0 {
            self.client.hold = Hold::Quiet;
        }
        self.client.outstanding == 0
    }

    /// The connection for a request for which the route `is_open`.
    #[inline]
    pub fn choose(&mut self, index: usize, needs: Needs) -> Id {
        let route = &mut self.client.routes[index];
        let conn = match route.current.filter(|_| route.waiting > 0) {
            Some(current) => current,
            None => self.begin_burst(index, needs),
        };
        let route = &mut self.client.routes[index];
        route.mixed |= needs.writes && route.waiting > 0;
        route.wrote_on_lane |= needs.writes && route.home != Some(conn);
        conn
    }

    fn begin_burst(&mut self, index: usize, needs: Needs) -> Id {
        let route = &mut self.client.routes[index];
        let heavy = route.burst_requests > LANE_DEPTH || route.burst_bytes > LANE_BYTES;
        let writes = std::mem::take(&mut route.mixed) | needs.writes;
        (route.burst_requests, route.burst_bytes, route.last_ticket) = (0, 0, 0);
        let (lane, hub) = (&mut route.lanes[usize::from(writes)], &mut *self.hub);
        let shares = needs.shareable
            && !heavy
            && !self.client.replies.is_behind()
            && hub.lanes.is_crowded(self.id, hub.now);
        if shares && lane.is_none_or(|lane| hub.conns.get(lane).is_none()) {
            *lane = hub.lane(&route.node, &self.client.state.identity, writes);
        }
        // One that has owed replies through a whole sweep is stalled, and is not made to hold up more.
        let usable = |lane: &Id| {
            shares && hub.conns.get(*lane).is_some_and(|conn| conn.socket.is_some() && conn.unheard < 2)
        };
        let conn = lane.filter(usable).unwrap_or_else(|| self.home(index));
        self.client.routes[index].current = Some(conn);
        conn
    }

    /// Queues a request on the connection that `choose` gave. With `seat`, a hash of the request, it may share the
    /// reply of an identical one instead, provided that overtakes none of this client's own.
    #[inline]
    pub fn enqueue(
        &mut self,
        index: usize,
        conn: Id,
        tag: Tag,
        request: &[u8],
        (frames, mode): (u32, Mode),
        seat: Option<u64>,
    ) {
        let route = &mut self.client.routes[index];
        route.waiting += 1;
        route.burst_requests = route.burst_requests.saturating_add(1);
        self.client.outstanding += 1;
        let Some(conn) = self.hub.outbound(conn) else { return };
        conn.unused = 0;
        if let Some(hash) = seat.filter(|_| route.waiting <= LANE_DEPTH)
            && let Some(ticket) = conn.link.ride(hash, request, frames, route.last_ticket, tag)
        {
            route.last_ticket = ticket;
            self.hub.shared.metrics.merged_reads.inc();
            self.hub.pace.merged += 1;
            return;
        }
        conn.link.out.push(request);
        route.last_ticket = conn.link.expect(tag, frames, mode);
    }

    /// Sends a command of the proxy's own on a home connection that is free for it, and drops the reply.
    pub fn enqueue_hidden(&mut self, index: usize, args: &[&[u8]]) {
        let mut request = Vec::new();
        encode::command(&mut request, args);
        let conn = self.choose(index, Needs::HOME);
        let tag = Tag { client: self.id, seq: self.client.replies.last_seq(), piece: HIDDEN };
        self.enqueue(index, conn, tag, &request, (1, Mode::Whole), None);
    }

    /// WAIT counts only the writes of its own connection. A write at home that follows those on the lane makes it
    /// wait for them too.
    pub fn cover_lane_writes(&mut self, index: usize) {
        let route = &mut self.client.routes[index];
        if std::mem::take(&mut route.wrote_on_lane) {
            let marker = self.hub.marker(route.wrote.unwrap_or(0));
            self.enqueue_hidden(index, &[b"PSETEX", &marker, b"1000", b""]);
            self.enqueue_hidden(index, &[b"DEL", &marker]);
        }
    }

    /// Counts requests to a node as answered.
    #[inline]
    pub fn settle(&mut self, node: u64, requests: u32, bytes: usize) {
        if let Some(route) = self.client.routes.iter_mut().find(|route| route.node.id == node) {
            route.waiting -= requests;
            route.burst_bytes += bytes;
            self.client.outstanding -= requests;
        }
    }
}

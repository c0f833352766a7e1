//! The one interface to both kinds of Redis. To the rest of a session, a Cluster looks like one connection.

use std::slice;

use super::cluster::Cluster;
use super::outcome::{Consequence, Delivery};
use super::route::{Outgoing, Route, Sharing};
use super::single::Single;
use crate::command::{Command, Kind};
use crate::resp::Request;
use crate::session::arena::ConnectionId;
use crate::session::connections::Connections;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::memory::Allowance;
use crate::session::messages::{Loss, Part};
use crate::session::state::{Change, State};

/// Commands that the proxy adds to a client's own.
#[derive(Clone, Copy)]
pub struct Added<'a> {
    pub bytes: &'a [u8],
    pub count: u32,
    /// They go to the node that has this key.
    pub key: &'a [u8],
    pub sharing: Sharing,
}

pub struct Router(Topology);

enum Topology {
    Single(Single),
    Cluster(Box<Cluster>),
}

impl Router {
    /// Dials the client's own connection at once, so that CLIENT LIST, `timeout` and `maxclients` count the client.
    /// `address` is where the client believes the proxy to be. The result is `None` while no Redis is known.
    pub fn connect(address: Option<(String, u16)>, state: &State, cx: &mut Context) -> Option<Self> {
        let node = cx.view.map.default_node()?.clone();
        let mut router = Self(if cx.view.map.is_cluster() {
            Topology::Cluster(Box::new(Cluster::new(node, address)))
        } else {
            Topology::Single(Single::new(node))
        });
        router.main_route().connect(state, cx);
        Some(router)
    }

    /// Sends one of the client's requests. One reply will come for it.
    #[inline(always)]
    pub fn send(
        &mut self,
        command: &Command,
        request: &Request,
        sharing: Sharing,
        state: &State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        match &mut self.0 {
            Topology::Single(single) => {
                let mut outgoing = Outgoing::one(request.bytes, sharing);
                if let Kind::Subscribe(family) | Kind::Unsubscribe(family) = command.kind {
                    let connections = &cx.common.connections;
                    outgoing.confirmations =
                        Some(single.route().confirmations(family, request.len() - 1, connections));
                }
                single.send(outgoing, state, cx)
            }
            Topology::Cluster(cluster) => cluster.send(command, request, sharing, state, cx),
        }
    }

    /// Sends commands of the proxy's own, as the client's user. There may be several only if the router `is_direct`.
    #[inline]
    pub fn send_added(&mut self, added: Added, state: &State, cx: &mut Context) -> Result<(), Wait> {
        let Added { bytes, count, key, sharing } = added;
        match &mut self.0 {
            Topology::Single(single) => single.send(
                Outgoing { added: true, replies: count, ..Outgoing::one(bytes, sharing) },
                state,
                cx,
            ),
            Topology::Cluster(cluster) => cluster.send_added(bytes, key, sharing, state, cx),
        }
    }

    /// Sends bytes whose replies are not counted. From then on, all that Redis says comes as a push.
    pub fn send_raw(&mut self, bytes: &[u8], state: &State, cx: &mut Context) {
        let own = self.main_route().connect(state, cx);
        if let Some(link) = cx.common.connections.send_on(own) {
            link.go_raw();
            link.send_unanswered(bytes);
        }
    }

    /// Whether every request goes straight to one server, so that commands on different keys run in the order sent.
    /// Otherwise the router also holds a transaction back until EXEC, and refuses what it cannot send.
    #[inline]
    pub fn is_direct(&self) -> bool {
        matches!(self.0, Topology::Single(_))
    }

    /// The error by which this kind of Redis tells of an outage. A single server has none: it closes the connection.
    pub fn outage_reply(&self) -> Option<&'static [u8]> {
        (!self.is_direct()).then_some(Cluster::DOWN)
    }

    /// Takes what came on a connection. It is given back if it is due now; otherwise `next` gives it in its turn.
    #[inline]
    pub fn receive<'a>(&mut self, call: u32, part: Part<'a>) -> Option<Part<'a>> {
        match &mut self.0 {
            Topology::Single(single) => {
                single.note_received(part);
                Some(part)
            }
            Topology::Cluster(cluster) => cluster.calls_mut().receive(call, part),
        }
    }

    /// The same for a push.
    pub fn receive_push<'a>(
        &mut self,
        connection: ConnectionId,
        push: &'a [u8],
        state: &State,
        cx: &mut Context,
    ) -> Option<&'a [u8]> {
        let Topology::Cluster(cluster) = &mut self.0 else { return Some(push) };
        cluster.receive_push(connection, push, state, cx);
        None
    }

    /// Does what has become possible, and gives what is due for the client. Call it until it gives `None`.
    #[inline]
    pub fn next(&mut self, state: &State, cx: &mut Context) -> Option<Delivery> {
        self.cluster()?.calls_mut().next(state, cx)
    }

    /// How many bytes of replies it keeps until their turn.
    #[inline]
    pub fn held(&self) -> usize {
        if let Topology::Cluster(cluster) = &self.0 { cluster.calls().held() } else { 0 }
    }

    /// Whether it has room for what a connection brings, or cannot go on without that.
    #[inline]
    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        if let Topology::Cluster(cluster) = &self.0 {
            cluster.calls().may_read(connection, allowance)
        } else {
            true
        }
    }

    pub fn lost(
        &mut self,
        connection: ConnectionId,
        loss: &Loss,
        state: &State,
        cx: &mut Context,
    ) -> Consequence {
        match &mut self.0 {
            Topology::Single(single) => single.lost(connection, state, cx),
            Topology::Cluster(cluster) => cluster.lost(connection, loss, state, cx),
        }
    }

    /// The client's own connections, one for each node that it uses.
    #[inline]
    pub fn own_connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.routes().iter().filter_map(Route::own)
    }

    /// Those of them that owe replies.
    pub fn busy_connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.routes().iter().filter_map(Route::busy_on).filter(|busy| busy.1.is_none()).map(|busy| busy.0)
    }

    pub fn is_subscribed(&self, connections: &Connections) -> bool {
        self.routes().iter().any(|route| route.subscriptions(connections).any())
            || matches!(&self.0, Topology::Cluster(cluster) if cluster.is_resubscribing())
    }

    /// The change of state that Redis is asked for when the client asks for this one.
    pub fn as_sent(&self, change: Change) -> Change {
        if self.is_direct() { change } else { Cluster::as_sent(change) }
    }

    /// Brings all the client's connections into line with a change that Redis has accepted on one.
    pub fn follow(&mut self, change: &Change, state: &State, cx: &mut Context) {
        match &mut self.0 {
            Topology::Single(single) => {
                let connections = &mut cx.common.connections;
                single.route_mut().follow(
                    change.kind(),
                    state.identity().resp3,
                    state.is_monitoring(),
                    connections,
                );
            }
            Topology::Cluster(cluster) => cluster.follow(change, state, cx),
        }
    }

    /// A slot on a node where WAIT would overlook a write, because that took another connection. Each call takes one.
    pub fn take_uncounted_write(&mut self) -> Option<u16> {
        match &mut self.0 {
            Topology::Single(single) => single.route_mut().take_uncounted_write().then_some(0),
            Topology::Cluster(cluster) => cluster.take_uncounted_write(),
        }
    }

    /// Keeps what it has not sent yet from ever being sent.
    pub fn halt(&mut self) {
        self.cluster().into_iter().for_each(|cluster| cluster.calls_mut().halt());
    }

    /// Takes the result of `Action::CheckNode`.
    pub fn node_checked(&mut self) {
        self.cluster().map(Cluster::node_checked);
    }

    /// Takes the end of `Action::StartTimer`.
    pub fn timer_ended(&mut self) {
        self.cluster().into_iter().for_each(|cluster| cluster.calls_mut().timer_ended());
    }

    /// Keeps the client's own connections alive if it is `busy` on others, and follows changes of the topology.
    pub fn tick(&mut self, busy: bool, state: &State, cx: &mut Context) -> Consequence {
        // Listening on one node of a Cluster is being busy too.
        if busy || (self.routes().len() > 1 && (state.is_subscribed() || state.is_monitoring())) {
            self.own_connections().for_each(|own| cx.common.connections.keep_alive(own));
        }
        match &mut self.0 {
            Topology::Single(single) => {
                if !busy {
                    single.release();
                }
                Consequence::None
            }
            Topology::Cluster(cluster) => cluster.tick(state, cx),
        }
    }

    #[inline]
    fn routes(&self) -> &[Route] {
        match &self.0 {
            Topology::Single(single) => slice::from_ref(single.route()),
            Topology::Cluster(cluster) => cluster.routes(),
        }
    }

    fn main_route(&mut self) -> &mut Route {
        match &mut self.0 {
            Topology::Single(single) => single.route_mut(),
            Topology::Cluster(cluster) => cluster.main_route(),
        }
    }

    #[inline]
    fn cluster(&mut self) -> Option<&mut Cluster> {
        if let Topology::Cluster(cluster) = &mut self.0 { Some(cluster) } else { None }
    }
}

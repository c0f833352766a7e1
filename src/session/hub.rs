//! What a worker's clients share: its connections to Redis, and its lists of work.

use std::sync::Arc;
use std::time::Instant;

use mio::{Registry, Token};

use super::arena::{Arena, Id};
use super::lanes::{LaneKey, Lanes};
use super::mailbox::{Mailbox, Message, News};
use super::memo::Memo;
use super::pace::Pace;
use crate::cache::{Cache, Rules, side_key};
use crate::config;
use crate::telemetry::Metrics;
use crate::topology::{Map, Topology};
use crate::upstream::{Link, Login, Node, Socket};

/// What all workers share.
pub struct Shared {
    pub server: config::Server,
    pub topology: Arc<Topology>,
    pub cache: Arc<Cache>,
    pub metrics: Arc<Metrics>,
    pub runtime: tokio::runtime::Handle,
}

/// A worker's copy of what changes seldom.
pub struct View {
    pub map: Arc<Map>,
    pub rules: Arc<Rules>,
}

impl View {
    pub fn of(shared: &Shared) -> Self {
        Self { map: shared.topology.map(), rules: shared.cache.rules() }
    }
}

/// Whose request a reply answers: a client, its reply slot and, in a Cluster, the piece of that.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tag {
    pub client: Id,
    pub seq: u64,
    pub piece: u32,
}

/// The piece of a command that the proxy added, and whose reply no one wants.
pub const HIDDEN: u32 = u32::MAX;

pub enum Role {
    Home(Id),
    Lane(LaneKey),
}

pub struct Conn {
    pub link: Link<Tag>,
    /// `None` while it is being dialled.
    pub socket: Option<Socket>,
    pub node: Arc<Node>,
    pub role: Role,
    /// Listed in `Hub::unsent`, and in `Hub::ready_conns`.
    pub unsent: bool,
    pub ready: bool,
    /// Not read until its client has caught up.
    pub paused: bool,
    /// Its writing half is to be shut, and has been.
    pub finishing: bool,
    pub finished: bool,
    /// Sweeps since a request was queued, and since anything was read.
    pub unused: u8,
    pub unheard: u8,
}

pub struct Hub {
    pub shared: Arc<Shared>,
    pub mailbox: Arc<Mailbox>,
    pub registry: Registry,
    pub conns: Arena<Conn>,
    pub memo: Memo,
    pub pace: Pace,
    /// When this turn of the loop began.
    pub now: Instant,
    pub unsent: Vec<Id>,
    pub ready_conns: Vec<Id>,
    pub ready_clients: Vec<Id>,
    pub lanes: Lanes,
}

pub fn client_token(id: Id) -> Token {
    Token(id.index() * 2)
}

pub fn conn_token(id: Id) -> Token {
    Token(id.index() * 2 + 1)
}

impl Hub {
    pub fn new(shared: Arc<Shared>, mailbox: Arc<Mailbox>, registry: Registry) -> Self {
        let now = Instant::now();
        Self {
            shared,
            mailbox,
            registry,
            conns: Arena::default(),
            memo: Memo::new(now),
            pace: Pace::new(now),
            now,
            unsent: Vec::new(),
            ready_conns: Vec::new(),
            ready_clients: Vec::new(),
            lanes: Lanes::default(),
        }
    }

    /// Runs `errand` elsewhere, and brings its news to a client.
    pub fn run_errand(&self, client: Id, errand: impl Future<Output = News> + Send + 'static) {
        let mailbox = self.mailbox.clone();
        self.shared.runtime.spawn(async move { mailbox.send(Message::News(client, errand.await)) });
    }

    /// Requests may be queued on the connection at once; they leave when it is open.
    pub fn dial(&mut self, node: &Arc<Node>, role: Role, login: Login) -> Id {
        let id = self.conns.insert(Conn {
            link: Link::default(),
            socket: None,
            node: node.clone(),
            role,
            unsent: false,
            ready: false,
            paused: false,
            finishing: false,
            finished: false,
            unused: 0,
            unheard: 0,
        });
        let (node, mailbox) = (node.clone(), self.mailbox.clone());
        self.shared.runtime.spawn(async move { mailbox.send(Message::Dialled(id, login.open(&node).await)) });
        id
    }

    /// The connection, noted as having something to send.
    #[inline]
    pub fn outbound(&mut self, id: Id) -> Option<&mut Conn> {
        let conn = self.conns.get_mut(id)?;
        if !std::mem::replace(&mut conn.unsent, true) {
            self.unsent.push(id);
        }
        Some(conn)
    }

    pub fn mark_ready(&mut self, id: Id) {
        if self.conns.get_mut(id).is_some_and(|conn| !std::mem::replace(&mut conn.ready, true)) {
            self.ready_conns.push(id);
        }
    }

    /// The key whose write makes WAIT count earlier writes.
    pub fn marker(&self, slot: u16) -> Vec<u8> {
        side_key(&self.shared.topology.config().key_prefix, slot, 'w', b"")
    }

    pub fn close(&mut self, id: Id) -> Option<Conn> {
        let conn = self.conns.remove(id)?;
        if conn.socket.is_some() {
            self.shared.metrics.redis_connections.dec();
        }
        if let Role::Lane(key) = &conn.role {
            self.lanes.closed(key, conn.socket.is_some(), self.now);
        }
        Some(conn)
    }
}

//! What a worker's clients share: its connections to Redis, and its lists of work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mio::{Registry, Token};

use super::arena::{Arena, Id};
use super::mailbox::{Mailbox, Message, News};
use super::memo::Memo;
use crate::cache::{Cache, Rules, side_key};
use crate::config;
use crate::telemetry::Metrics;
use crate::topology::{Map, Topology};
use crate::upstream::{DialError, Identity, Link, Login, Node, Socket};

/// Sharing pays only when several clients are busy: two within this time, and then for a while.
const CROWD_WITHIN: Duration = Duration::from_millis(50);
const CROWD_LASTS: Duration = Duration::from_secs(1);
/// After a lane could not be opened, its clients stay at home this long.
const LANE_RETRY: Duration = Duration::from_secs(1);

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
    Lane(Identity),
}

pub struct Conn {
    pub link: Link<Tag>,
    /// `None` while it is being dialled.
    pub socket: Option<Socket>,
    pub node: Arc<Node>,
    pub role: Role,
    pub takes_writes: bool,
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

enum Lane {
    Open(Id),
    Failed(Instant),
}

pub struct Hub {
    pub shared: Arc<Shared>,
    pub mailbox: Arc<Mailbox>,
    pub registry: Registry,
    pub conns: Arena<Conn>,
    pub memo: Memo,
    /// When this turn of the loop began.
    pub now: Instant,
    pub unsent: Vec<Id>,
    pub ready_conns: Vec<Id>,
    pub ready_clients: Vec<Id>,
    lanes: HashMap<(u64, Identity), Lane>,
    last_sender: Option<(Id, Instant)>,
    crowded_until: Instant,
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
            memo: Memo::default(),
            now,
            unsent: Vec::new(),
            ready_conns: Vec::new(),
            ready_clients: Vec::new(),
            lanes: HashMap::default(),
            last_sender: None,
            crowded_until: now,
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
            takes_writes: true,
            unsent: false,
            ready: false,
            paused: false,
            finishing: false,
            finished: false,
            unused: 0,
            unheard: 0,
        });
        let (node, mailbox) = (node.clone(), self.mailbox.clone());
        self.shared.runtime.spawn(async move {
            let opened = login.open(&node).await.and_then(|(socket, answers)| {
                let refused = |code: &[u8]| answers.iter().any(|answer| answer.starts_with(code));
                if refused(b"-NOAUTH") {
                    return Err(DialError::new(&node.address, "it asks for a password"));
                }
                Ok((socket, !refused(b"-NOPERM") && !refused(b"-ERR")))
            });
            mailbox.send(Message::Dialled(id, opened));
        });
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

    /// Notes that `client` has a request that could be shared. A client that is alone stays at home, where CLIENT
    /// LIST, MONITOR and SLOWLOG show its commands as its own.
    #[inline]
    pub fn is_crowded(&mut self, client: Id) -> bool {
        if let Some((last, at)) = self.last_sender.replace((client, self.now))
            && last != client
            && self.crowded_until < self.now + CROWD_LASTS / 2
            && self.now < at + CROWD_WITHIN
        {
            self.crowded_until = self.now + CROWD_LASTS;
        }
        self.now < self.crowded_until
    }

    /// The shared connection for an identity, which is dialled if there is none.
    pub fn lane(&mut self, node: &Arc<Node>, identity: &Identity) -> Option<Id> {
        let key = (node.id, identity.clone());
        match self.lanes.get(&key) {
            Some(Lane::Open(id)) => return Some(*id),
            Some(Lane::Failed(_)) => return None,
            None => {}
        }
        // WAIT counts a lane's writes only through a marker that the client's user must be allowed to write.
        let mut login = Login::of(identity);
        login.ask(&[b"MULTI"]);
        login.ask(&[b"PSETEX", &self.marker(0), b"1", b""]);
        login.ask(&[b"DISCARD"]);
        let id = self.dial(node, Role::Lane(identity.clone()), login);
        self.lanes.insert(key, Lane::Open(id));
        Some(id)
    }

    pub fn marker(&self, slot: u16) -> Vec<u8> {
        side_key(&self.shared.topology.config().key_prefix, slot, 'w', b"")
    }

    /// No later GET may share the reply of one that is queued now.
    pub fn seal_lanes(&mut self) {
        for lane in self.lanes.values() {
            if let Lane::Open(id) = lane
                && let Some(conn) = self.conns.get_mut(*id)
            {
                conn.link.seal();
            }
        }
    }

    pub fn close(&mut self, id: Id) -> Option<Conn> {
        let conn = self.conns.remove(id)?;
        if conn.socket.is_some() {
            self.shared.metrics.redis_connections.dec();
        }
        if let Role::Lane(identity) = &conn.role {
            let key = (conn.node.id, identity.clone());
            match conn.socket {
                Some(_) => self.lanes.remove(&key),
                None => self.lanes.insert(key, Lane::Failed(self.now + LANE_RETRY)),
            };
        }
        Some(conn)
    }

    pub fn forget_failed_lanes(&mut self) {
        self.lanes.retain(|_, lane| !matches!(lane, Lane::Failed(until) if *until <= self.now));
    }
}

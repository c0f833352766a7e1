//! Decides which shared connections a worker keeps. Clients can share one if they use one node with one identity.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::arena::{Arena, ClientId, ConnectionId, Id};
use super::connections::{Access, Connections, Owner};
use super::messages::Action;
use crate::cache::side_key;
use crate::upstream::{Identity, Login, Node};

/// Sharing pays only when several clients of a group are busy: two within this time, and then for a while.
const BUSY_WITHIN: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(1);
/// A worker opens no more shared connections to one node. It is enough for the few identities that carry real traffic.
const MOST_FOR_NODE: usize = 16;
/// After a shared connection failed, its clients use their own for this long.
const RETRY: Duration = Duration::from_secs(1);
/// Each refusal of WAIT's marker is an entry in Redis's ACL LOG, so it is seldom tried again.
const RETRY_IF_DENIED: Duration = Duration::from_secs(3600);
/// A shared connection that no one has used for so many ticks, or 10 s, is closed.
const IDLE_TICKS: u8 = 25;
/// One that has been silent through a whole tick has stalled, and is not made to hold up more clients.
const STALLED_TICKS: u8 = 2;

pub type GroupId = Id<'g'>;

#[derive(Clone, Copy)]
enum Shared {
    None,
    Some(ConnectionId),
    NotBefore(Instant),
}

/// The clients of one node and one identity.
struct Group {
    node: Arc<Node>,
    identity: Identity,
    last_sender: Option<(ClientId, Instant)>,
    busy_until: Instant,
    /// By `Access`.
    connections: [Shared; 2],
}

pub struct SharedConnections {
    groups: Arena<'g', Group>,
    by_identity: HashMap<(u64, Identity), GroupId>,
    /// The group of each shared connection, and the id of its node.
    open: Vec<(ConnectionId, GroupId, u64)>,
    /// One of the keys that WAIT's marker may take.
    marker: Vec<u8>,
}

impl SharedConnections {
    pub fn new(key_prefix: &str) -> Self {
        let marker = side_key(key_prefix, 0, 'w', b"");
        Self { groups: Arena::default(), by_identity: HashMap::default(), open: Vec::new(), marker }
    }

    /// The group of a client. `known` is what this gave it before, if its identity is still the same.
    #[inline]
    pub fn group(
        &mut self,
        known: Option<GroupId>,
        node: &Arc<Node>,
        identity: &Identity,
        now: Instant,
    ) -> GroupId {
        known.filter(|&id| self.groups.get(id).is_some()).unwrap_or_else(|| {
            *self.by_identity.entry((node.id(), identity.clone())).or_insert_with(|| {
                let (node, identity, connections) = (node.clone(), identity.clone(), [Shared::None; 2]);
                self.groups.insert(Group { node, identity, last_sender: None, busy_until: now, connections })
            })
        })
    }

    /// The shared connection for a client's next requests, if sharing pays and one is ready. A client that is alone
    /// keeps to its own, where CLIENT LIST, MONITOR and SLOWLOG show its commands as its own.
    #[inline]
    pub fn choose(
        &mut self,
        (id, client): (GroupId, ClientId),
        access: Access,
        now: Instant,
        connections: &mut Connections,
        actions: &mut Vec<Action>,
    ) -> Option<ConnectionId> {
        let group = self.groups.get_mut(id)?;
        let last = group.last_sender.replace((client, now));
        if last.is_some_and(|(last, at)| last != client && (now == at || now < at + BUSY_WITHIN)) {
            group.busy_until = now + BUSY_FOR;
        }
        match group.connections[access as usize] {
            _ if group.busy_until <= now => None,
            Shared::Some(shared) => {
                let connection = connections.get(shared)?;
                (connection.is_open() && connection.silent_ticks() < STALLED_TICKS).then_some(shared)
            }
            Shared::NotBefore(time) if now < time => None,
            Shared::None | Shared::NotBefore(_) => {
                self.dial(id, access, now, connections, actions);
                None
            }
        }
    }

    #[cold]
    fn dial(
        &mut self,
        id: GroupId,
        access: Access,
        now: Instant,
        connections: &mut Connections,
        actions: &mut Vec<Action>,
    ) {
        let Some(group) = self.groups.get_mut(id) else { return };
        if self.open.iter().filter(|open| open.2 == group.node.id()).count() >= MOST_FOR_NODE {
            group.connections[access as usize] = Shared::NotBefore(now + RETRY);
            return;
        }
        let mut login = Login::of(&group.identity);
        if access == Access::Write {
            // WAIT counts shared writes only through a marker, which this user must be allowed to write.
            login.ask(&[b"MULTI"]);
            login.ask(&[b"PSETEX", &self.marker, b"1", b""]);
            login.ask(&[b"DISCARD"]);
        } else if group.identity.password.is_none() {
            login.ask(&[b"PING"]);
        }
        let connection = connections.dial(&group.node, Owner::Shared(access), login, actions);
        group.connections[access as usize] = Shared::Some(connection);
        self.open.push((connection, id, group.node.id()));
    }

    /// Judges the answers to a new connection's questions. If it is of no use, says when to try another.
    pub fn objection(access: Access, answers: &[Vec<u8>]) -> Option<Duration> {
        let says = |code: &[u8]| answers.iter().any(|answer| answer.starts_with(code));
        if access == Access::Write && (says(b"-NOPERM") || says(b"-ERR unknown")) {
            return Some(RETRY_IF_DENIED);
        }
        // Redis may have been given a password since it accepted the clients, or be at its limit of clients.
        (says(b"-NOAUTH") || says(b"-ERR max")).then_some(RETRY)
    }

    /// Forgets a connection that has ended. No other takes its place for `pause`, or else for a second.
    pub fn remove(
        &mut self,
        connection: ConnectionId,
        access: Access,
        now: Instant,
        pause: Option<Duration>,
    ) {
        let Some(at) = self.open.iter().position(|open| open.0 == connection) else { return };
        if let Some(group) = self.groups.get_mut(self.open.swap_remove(at).1) {
            group.connections[access as usize] = Shared::NotBefore(now + pause.unwrap_or(RETRY));
        }
    }

    /// Closes idle connections, keeps the others alive, and forgets the groups that have none.
    pub fn tick(&mut self, now: Instant, connections: &mut Connections, actions: &mut Vec<Action>) {
        for (id, ..) in self.open.clone() {
            match connections.get(id).map(|connection| (connection.owner(), connection.idle_ticks())) {
                Some((Owner::Shared(access), idle)) if idle > IDLE_TICKS => {
                    connections.close(id, actions);
                    self.remove(id, access, now, Some(Duration::ZERO));
                }
                _ => connections.keep_alive(id),
            }
        }
        for id in self.groups.ids() {
            let unneeded = |group: &Group| {
                let in_force = |shared: &Shared| match *shared {
                    Shared::None => false,
                    Shared::Some(_) => true,
                    Shared::NotBefore(time) => now < time,
                };
                !group.connections.iter().any(in_force)
                    && group.last_sender.is_none_or(|(_, at)| at + BUSY_FOR < now)
            };
            if self.groups.get(id).is_some_and(unneeded)
                && let Some(group) = self.groups.remove(id)
            {
                self.by_identity.remove(&(group.node.id(), group.identity));
            }
        }
    }
}

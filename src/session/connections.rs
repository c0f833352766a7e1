//! A worker's connections to Redis, without their sockets: what is to be sent on each, and who waits for its replies.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::arena::{Arena, ClientId, ConnectionId};
use super::messages::Action;
use crate::upstream::{Link, Login, Node};

/// With more than this unsent on a connection, its client's further requests wait.
const CONGESTED: usize = 256 * 1024;
/// Redis reads a blank line as activity, and does not answer it.
const KEEP_ALIVE: &[u8] = b"\r\n";

/// Whom a reply is for. A router that has several requests to tell apart numbers them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tag {
    pub client: ClientId,
    pub call: u32,
}

/// What a shared connection carries. Redis runs nothing behind a write that it has paused, so reads go apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    Client(ClientId),
    Shared(Access),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Dialling,
    Open,
    /// Redis is to be told, after the unsent requests, that no more will come.
    Ending,
}

pub struct Connection {
    link: Link<Tag>,
    node: Arc<Node>,
    owner: Owner,
    stage: Stage,
    /// It is listed in `Connections::unsent`.
    listed: bool,
    /// It is not read until its client has room for more.
    paused: bool,
    /// The ticks since a request was queued, and those for which it has owed a reply and said nothing.
    unused: u8,
    silent: u8,
}

impl Connection {
    #[inline]
    pub fn link(&mut self) -> &mut Link<Tag> {
        &mut self.link
    }

    pub fn into_link(self) -> Link<Tag> {
        self.link
    }

    pub fn subscriptions(&self) -> crate::upstream::Subscriptions {
        self.link.subscriptions()
    }

    /// How many bytes of an unfinished reply or push it holds.
    #[inline]
    pub fn gathered(&self) -> usize {
        self.link.gathered()
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    #[inline]
    pub fn owner(&self) -> Owner {
        self.owner
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.stage != Stage::Dialling
    }

    pub fn is_ending(&self) -> bool {
        self.stage == Stage::Ending
    }

    pub fn unsent_len(&self) -> usize {
        self.link.unsent_len()
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.link.unsent_len() > CONGESTED
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    #[inline]
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// For how many ticks it has been idle, with no request queued.
    pub fn idle_ticks(&self) -> u8 {
        if self.link.is_idle() { self.unused } else { 0 }
    }

    /// For how many ticks it has owed a reply and said nothing.
    #[inline]
    pub fn silent_ticks(&self) -> u8 {
        self.silent
    }

    #[inline]
    pub fn note_heard(&mut self) {
        self.silent = 0;
    }

    pub fn tick(&mut self) {
        self.unused = self.unused.saturating_add(1);
        self.silent = if self.link.is_idle() || self.paused { 0 } else { self.silent.saturating_add(1) };
        if self.idle_ticks() == 2 {
            self.link.release();
        }
    }
}

#[derive(Default)]
pub struct Connections {
    all: Arena<'r', Connection>,
    /// Those that have something new to send. They keep their order, so that Redis hears clients in the order in which
    /// they spoke.
    unsent: VecDeque<ConnectionId>,
}

impl Connections {
    #[inline]
    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.all.get(id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.all.get_mut(id)
    }

    pub fn ids(&self) -> Vec<ConnectionId> {
        self.all.ids()
    }

    /// Requests may be queued on the new connection at once. They leave when it is open.
    pub fn dial(
        &mut self,
        node: &Arc<Node>,
        owner: Owner,
        login: Login,
        actions: &mut Vec<Action>,
    ) -> ConnectionId {
        let (link, node, stage) = (Link::default(), node.clone(), Stage::Dialling);
        let connection = self.all.insert(Connection {
            link,
            node: node.clone(),
            owner,
            stage,
            listed: false,
            paused: false,
            unused: 0,
            silent: 0,
        });
        actions.push(Action::Dial { connection, node, login });
        connection
    }

    pub fn opened(&mut self, id: ConnectionId) {
        if let Some(connection) = self.list(id) {
            connection.stage = Stage::Open;
        }
    }

    pub fn close(&mut self, id: ConnectionId, actions: &mut Vec<Action>) -> Option<Connection> {
        let connection = self.all.remove(id)?;
        actions.push(Action::Disconnect(id));
        Some(connection)
    }

    /// The link on which to queue a request.
    #[inline]
    pub fn send_on(&mut self, id: ConnectionId) -> Option<&mut Link<Tag>> {
        let connection = self.list(id)?;
        connection.unused = 0;
        Some(&mut connection.link)
    }

    /// Keeps an idle connection from running into Redis's `timeout`.
    pub fn keep_alive(&mut self, id: ConnectionId) {
        if self
            .get(id)
            .is_some_and(|connection| connection.stage == Stage::Open && connection.idle_ticks() > 1)
            && let Some(connection) = self.list(id)
        {
            connection.link.send_unanswered(KEEP_ALIVE);
        }
    }

    /// Tells Redis that no more requests will come. It then closes the connection.
    pub fn end_requests(&mut self, id: ConnectionId) {
        if self.get(id).is_some_and(|connection| connection.stage == Stage::Open)
            && let Some(connection) = self.list(id)
        {
            connection.stage = Stage::Ending;
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// A connection that has had something queued since this last gave it.
    #[inline]
    pub fn next_unsent(&mut self) -> Option<ConnectionId> {
        let id = self.unsent.pop_front()?;
        if let Some(connection) = self.all.get_mut(id) {
            connection.listed = false;
        }
        Some(id)
    }

    #[inline]
    fn list(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.all.get_mut(id)?;
        if !mem::replace(&mut connection.listed, true) {
            self.unsent.push_back(id);
        }
        Some(connection)
    }
}

//! What sessions ask their worker to do, and what the worker reports back.

use std::sync::Arc;
use std::time::Duration;

use super::arena::{ClientId, ConnectionId};
use crate::cache::{Job, Report};
use crate::upstream::{Login, Node};

/// The worker carries actions out in order, and before it writes anything more to Redis.
pub enum Action {
    /// Open a connection, and report with `Sessions::connected` or `Sessions::lost`.
    Dial {
        connection: ConnectionId,
        node: Arc<Node>,
        login: Login,
    },
    Disconnect(ConnectionId),
    /// Close a client's socket. What has been written to it must still reach it.
    Close(ClientId),
    /// Have the topology checked soon, since there is a sign that it has changed.
    CheckTopology,
    /// Look for Redis at once, and report `Event::Searched` after a short while at most.
    FindRedis(ClientId),
    /// Report with `Event::NodeChecked` whether a node still answers.
    CheckNode(ClientId, Arc<Node>),
    /// Report `Event::Timer` after this time.
    StartTimer(ClientId, Duration),
    /// Have the cache do this, and pass on what it reports with `Event::Cache`.
    Cache(ClientId, Job),
}

/// The end of something that a session asked for.
pub enum Event {
    Searched,
    NodeChecked { alive: bool },
    Timer,
    Cache(Report),
}

/// How a connection to Redis ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Loss {
    /// It never opened, so nothing was sent.
    Unreachable,
    /// Redis refused its login. The bytes are what Redis said to the connection itself, as at its limit of clients.
    Refused(Vec<u8>),
    /// Redis or the network closed it.
    Closed,
    /// The proxy gave it up.
    Dropped,
}

/// Some of the replies that a client is owed. They come in the order of its requests.
#[derive(Debug, Clone, Copy)]
pub enum Part<'a> {
    /// One or more complete replies.
    Whole { bytes: &'a [u8], count: u32 },
    /// Some bytes of one reply.
    Piece { bytes: &'a [u8], first: bool, last: bool },
}

impl<'a> Part<'a> {
    #[inline]
    pub fn one(bytes: &'a [u8]) -> Self {
        Self::Whole { bytes, count: 1 }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let (Self::Whole { bytes, .. } | Self::Piece { bytes, .. }) = self;
        bytes
    }

    /// Whether it starts at the start of a reply.
    #[inline]
    pub fn begins(self) -> bool {
        !matches!(self, Self::Piece { first: false, .. })
    }

    /// How many replies end in it.
    #[inline]
    pub fn ended(self) -> u32 {
        match self {
            Self::Whole { count, .. } => count,
            Self::Piece { last, .. } => last.into(),
        }
    }
}

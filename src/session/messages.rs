//! What sessions ask their worker to do, and what the worker reports back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::arena::{ClientId, ConnectionId};
use super::keys::{Key, Keys};
use super::replies::Place;
use crate::cache::{Answer, Fill, Rule};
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
    /// Report a missing key's value with `Event::Loaded`.
    Load(Reader),
    /// Report with `Event::OldValue` what a key holds, however old that is.
    ReadOldValue(Reader),
    /// Report with `Event::Filled` who builds a missing key, and what comes of it.
    AwaitFill(Reader),
    /// Report with `Event::Filled` whether this reader is to rebuild a key that expires soon.
    ClaimRefresh(Reader),
    /// The reader at this place needs no further `Event::Filled`.
    StopWaiting(ClientId, Place),
    /// Reload a key in the background, unless it is fresh for longer than `margin`.
    Refresh {
        rule: Arc<Rule>,
        key: Key,
        margin: Duration,
    },
    /// Tell this proxy's own loads that a key is about to be written.
    NoteWrite {
        rule: Arc<Rule>,
        key: Key,
    },
    /// Tell them that any key may have been written.
    NoteFlush,
    /// Revoke the leases of keys under the proxy's own user, and report `Event::Revoked`.
    Revoke(ClientId, Keys),
    /// Follow up writes that have run, and report `Event::FollowedUp`.
    FollowUp(ClientId, FollowUp, Keys),
}

/// A read that waits for a key, and the place of its reply.
pub struct Reader {
    pub client: ClientId,
    pub place: Place,
    pub rule: Arc<Rule>,
    pub key: Key,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FollowUp {
    /// Wake those who wait for these client-filled keys, and remove any copy that is kept beside them.
    EndBuilds,
    /// Redis refused the revocation that went ahead of the write, so it is made now.
    Revoke,
    /// The same for a deletion. A load may have been stored since, so the keys are deleted again.
    Invalidate,
}

/// The end of something that a session asked for.
pub enum Event {
    Searched,
    NodeChecked { alive: bool },
    Timer,
    Loaded(Place, Answer),
    OldValue(Place, Option<Bytes>),
    Filled(Place, Fill),
    Revoked(Result<(), Failure>),
    FollowedUp(Result<(), Failure>),
}

/// Why one of the proxy's own commands failed.
#[derive(Debug, Clone)]
pub enum Failure {
    /// Redis answered with this error reply, such as LOADING, which the client knows how to handle.
    Refused(Vec<u8>),
    Unreachable,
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

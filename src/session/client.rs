//! All that is kept for one client.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

use super::cluster;
use super::replies::Replies;
use super::routes::Route;
use super::state::State;
use crate::resp::RequestParser;
use crate::upstream::{Buffer, Socket};

/// An accepted connection on its way to a worker.
pub struct Newcomer {
    pub socket: Socket,
    /// It is served only if Redis asks it for a password.
    pub guarded: bool,
    /// Its place among `limits.max_clients`.
    pub permit: OwnedSemaphorePermit,
}

/// Why the next request may not be looked at yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hold {
    None,
    /// Until Redis has answered all requests.
    Quiet,
    /// Until this slot's reply has come, since it changes what later requests mean.
    Reply(u64),
    /// Until news comes.
    Errand,
    /// For good: the client is being closed.
    Closed,
}

/// What has been found out for the next request alone.
#[derive(Default)]
pub struct Findings {
    pub unauthenticated: bool,
    /// It is not sent; this is its reply.
    pub refusal: Option<Vec<u8>>,
}

pub struct Client {
    pub socket: Socket,
    pub guarded: bool,
    pub input: Buffer,
    pub parser: RequestParser,
    pub state: State,
    pub replies: Replies,
    /// One for each node in use. The first has the home connection that takes keyless commands.
    pub routes: SmallVec<[Route; 1]>,
    /// Requests that Redis has not answered, on all routes.
    pub outstanding: u32,
    pub cluster: cluster::Progress,
    pub hold: Hold,
    pub findings: Findings,
    /// Redis was looked for afresh since this input came.
    pub surveyed: bool,
    /// Bytes of input whose writes have had their leases revoked.
    pub revoked: usize,
    /// The last slot that is not a read of a matching key. The near cache answers only once that is done.
    pub last_other: u64,
    /// Loads not yet asked for, by slot and part, and the number under way.
    pub unstarted: BTreeSet<(u64, usize)>,
    pub loading: usize,
    /// A whole request waits in `input`.
    pub stalled: bool,
    /// No more input comes; and no one reads the replies.
    pub eof: bool,
    pub gone: bool,
    /// Listed in `Hub::ready_clients`.
    pub ready: bool,
    /// It sent a request since the last sweep.
    pub active: bool,
    /// Sweeps for which it has had a full backlog and read nothing.
    pub stuck: u8,
    _permit: OwnedSemaphorePermit,
}

impl Client {
    pub fn new(newcomer: Newcomer) -> Self {
        Self {
            socket: newcomer.socket,
            guarded: newcomer.guarded,
            input: Buffer::default(),
            parser: RequestParser::default(),
            state: State::default(),
            replies: Replies::default(),
            routes: SmallVec::new(),
            outstanding: 0,
            cluster: cluster::Progress::default(),
            hold: Hold::None,
            findings: Findings::default(),
            surveyed: false,
            revoked: 0,
            last_other: 0,
            unstarted: BTreeSet::new(),
            loading: 0,
            stalled: false,
            eof: false,
            gone: false,
            ready: false,
            active: false,
            stuck: 0,
            _permit: newcomer.permit,
        }
    }
}

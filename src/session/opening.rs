//! A new client until it has a connection of its own to Redis. None of its requests is sent before that.
//!
//! Without the proxy, a client that connects while Redis is away is refused at once, so the proxy closes it. But some
//! clients, such as node-redis, take an accepted connection for a working one. They write all that they have queued
//! behind their handshake, and would lose it. Those are kept waiting for a while instead.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::context::Context;
use super::messages::Action;
use super::router::Router;
use super::state::State;
use crate::command::Kind;
use crate::resp::{Parsed, RequestParser};

/// How long a client with queued commands waits for Redis. It outlasts a restart, or a quick failover.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long a client that has said nothing is given to show whether it is one of those.
const FIRST_WORDS: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_millis(50);

/// What is known of a client from its socket.
pub struct Peer {
    /// It is `None` on a Unix socket.
    pub host: Option<IpAddr>,
    /// It is served only if Redis asks it for a password.
    pub needs_password: bool,
    /// The address to give it as the proxy's, if it asks for the layout of a Cluster.
    pub address: Option<(String, u16)>,
}

pub struct Opening {
    peer: Peer,
    since: Instant,
    /// It is there while the connection is being dialled.
    router: Option<Router>,
    /// Redis has been looked for afresh since the client came.
    searched: bool,
}

#[derive(PartialEq)]
pub enum Attempt {
    UnderWay,
    GivenUp,
}

impl Opening {
    pub fn new(peer: Peer, now: Instant) -> Self {
        Self { peer, since: now, router: None, searched: false }
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The router of the attempt that has ended.
    pub fn take_router(&mut self) -> Option<Router> {
        self.router.take()
    }

    /// Dials Redis. `input` is what the client has sent so far.
    pub fn attempt(&mut self, input: &[u8], cx: &mut Context) -> Attempt {
        self.router = Router::connect(self.peer.address.clone(), &State::default(), cx);
        if self.router.is_some() { Attempt::UnderWay } else { self.failed(input, cx) }
    }

    /// Arranges for another attempt, if one is worth making.
    pub fn failed(&mut self, input: &[u8], cx: &mut Context) -> Attempt {
        self.router = None;
        if !std::mem::replace(&mut self.searched, true) {
            cx.act(Action::FindRedis(cx.client));
            return Attempt::UnderWay;
        }
        let waited = cx.now.instant - self.since;
        if (input.is_empty() && waited < FIRST_WORDS) || (waited < PATIENCE && has_queued_commands(input, cx))
        {
            cx.act(Action::StartTimer(cx.client, RETRY));
            return Attempt::UnderWay;
        }
        Attempt::GivenUp
    }
}

/// Whether a client introduced itself and went on to other commands without waiting for the answer.
fn has_queued_commands(mut input: &[u8], cx: &Context) -> bool {
    let (mut parser, mut introduced) = (RequestParser::default(), false);
    loop {
        let Ok(Parsed::Request(request)) = parser.parse(input, cx.view.request_limits()) else {
            return false;
        };
        match cx.view.map.commands().find(&request).kind {
            _ if request.arg_is(0, "hello") || request.arg_is(0, "client") => introduced = true,
            Kind::Auth | Kind::Select | Kind::Label => {}
            _ => return introduced,
        }
        input = &input[request.consumed..];
        parser.reset();
    }
}

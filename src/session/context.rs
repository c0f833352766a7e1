//! What a session may use while it acts: the parts that all the sessions of a worker have in common.

use std::sync::Arc;
use std::time::Instant;

use super::arena::ClientId;
use super::connections::Connections;
use super::freshness::Freshness;
use super::memory::{LARGE, Memory};
use super::messages::Action;
use super::permissions::Permissions;
use super::replies::Replies;
use super::sharing::SharedConnections;
use crate::cache::{Job, Pools, Rules};
use crate::config::{Address, Limits};
use crate::near::Near;
use crate::resp::RequestLimits;
use crate::telemetry::Metrics;
use crate::topology::Map;
use crate::upstream::Node;

/// The time, by both clocks. Envelopes carry the second.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub epoch_millis: i64,
}

/// Gives the node for the address in a Cluster's redirect.
pub type NodeFinder = Box<dyn Fn(&Address) -> Arc<Node>>;

/// What sessions only read.
pub struct View {
    pub map: Arc<Map>,
    pub rules: Arc<Rules>,
    pub near: Arc<Near>,
    pub pools: Arc<Pools>,
    pub metrics: Arc<Metrics>,
    pub node_at: NodeFinder,
    pub limits: Limits,
    pub key_prefix: String,
    pub share_connections: bool,
    /// Clients connect with TLS.
    pub tls: bool,
}

impl View {
    pub fn request_limits(&self) -> RequestLimits {
        RequestLimits { bulk: self.limits.max_bulk_size, request: self.limits.max_request_size }
    }
}

/// What sessions also change. Each part guards its own state.
pub struct Common {
    pub connections: Connections,
    pub shared: SharedConnections,
    pub freshness: Freshness,
    pub permissions: Permissions,
    pub memory: Memory,
    pub random: fastrand::Rng,
    pub actions: Vec<Action>,
    pub traffic: Traffic,
}

/// Counts by which a worker judges how busy it is.
#[derive(Debug, Default, Clone, Copy)]
pub struct Traffic {
    pub requests: u32,
    /// The reads that shared another's reply.
    pub merged: u32,
}

/// Writes as much as a client's socket takes at once, and says how much that was. It saves copying a large reply.
pub type WriteNow<'a> = &'a mut dyn FnMut(ClientId, &[u8]) -> usize;

pub struct Context<'a> {
    pub client: ClientId,
    pub now: Now,
    pub view: &'a View,
    pub common: &'a mut Common,
    pub write_now: WriteNow<'a>,
}

impl Context<'_> {
    #[inline]
    pub fn act(&mut self, action: Action) {
        self.common.actions.push(action);
    }

    #[inline]
    pub fn ask(&mut self, job: Job) {
        self.act(Action::Cache(self.client, job));
    }

    /// Passes bytes from Redis on to the client.
    #[inline]
    pub fn pass(&mut self, replies: &mut Replies, bytes: &[u8]) {
        if bytes.len() < LARGE || replies.is_diverted() {
            return replies.push(bytes);
        }
        let written = if replies.is_empty() { (self.write_now)(self.client, bytes) } else { 0 };
        if bytes.len() - written < LARGE {
            replies.push(&bytes[written..]);
        } else {
            replies.push_shared(self.common.memory.share(bytes).slice(written..));
        }
    }
}

//! Follows one configured address, which DNS or a load balancer may point at another server while the old one lives.
//!
//! A node keeps all its connections on one server. When the address has moved, this makes a new node, and the workers
//! then close every client of the old one. So no client is ever split over both.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use super::role::{Role, role_of};
use crate::config::Address;
use crate::upstream::{CallError, Comparison, Dialer, Node, Obsolete, ServerId};

/// A name is looked up this often, which is well below the TTL that managed services give theirs.
const RESOLVE_EVERY: Duration = Duration::from_secs(1);
/// Only a new connection shows where a load balancer leads. Each one tells, so this is for a proxy that opens none,
/// and it is long because a large fleet's TLS handshakes add up.
const IDENTIFY_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Single {
    dialer: Arc<Dialer>,
    node: Arc<Node>,
    /// What the server said at the last check, unless that failed.
    role: Option<Role>,
    /// A primary was found here once, so if the server is a replica now, the address will soon lead elsewhere.
    was_primary: bool,
    /// Completes when the address may lead elsewhere. It is `None` from then until that has been looked into.
    sign_of_move: Option<BoxFuture<'static, ()>>,
}

impl Single {
    pub fn new(address: Address, dialer: Arc<Dialer>) -> Self {
        let node = Node::new(address, dialer.clone(), ServerId::default());
        Self { dialer, node, role: None, was_primary: false, sign_of_move: None }
    }

    /// Closes the connection and forgets the server.
    pub fn reset(&mut self) {
        *self = Self::new(self.node.address().clone(), self.dialer.clone());
    }

    /// Whether the server was demoted, so that a new primary is to be expected at the address.
    pub fn awaits_failover(&self) -> bool {
        self.was_primary && self.role == Some(Role::Replica)
    }

    /// Returns when the address may have moved, and so should be checked.
    pub async fn may_have_moved(&mut self) {
        match &mut self.sign_of_move {
            Some(sign) => sign.await,
            None => std::future::pending().await,
        }
        self.sign_of_move = None;
    }

    pub async fn check(&mut self) -> Result<(Arc<Node>, Role), CallError> {
        let before = self.role.take();
        let current = match before.is_some() && self.node.obsolete().is_none() {
            true => match role_of(&self.node).await {
                // To look further would take as long again, and the outage must be reported first.
                Err(CallError::Silent) => return Err(CallError::Silent),
                result => result.ok(),
            },
            false => None,
        };
        let role = match current {
            Some(role)
                if before.as_ref() == Some(&role) && role != Role::Replica && self.sign_of_move.is_some() =>
            {
                role
            }
            current => {
                let followed = self.follow(current.as_ref()).await;
                self.sign_of_move = Some(sign_of_move(self.node.clone()).boxed());
                followed.or_else(|error| {
                    debug!("cannot tell whether {} has moved: {error}", self.node.address());
                    current.ok_or(error)
                })?
            }
        };
        self.was_primary |= role == Role::Primary;
        if role == Role::Replica && !self.was_primary {
            // An address for readers may rightly spread its connections over several replicas.
            self.node.set_server(self.node.server().unchecked());
        }
        self.role = Some(role.clone());
        Ok((self.node.clone(), role))
    }

    /// Looks where the address leads now, and moves there if that is right. `current` is the role of the server in
    /// use, if it still works. Gives the role of the server that is in use afterwards.
    async fn follow(&mut self, current: Option<&Role>) -> Result<Role, CallError> {
        let (server, reason) = match self.node.identify().await? {
            Comparison::Same(server) => (server, self.node.obsolete()),
            Comparison::Other(server) => (server, Some(Obsolete::Moved)),
        };
        if reason.is_none() && current != Some(&Role::Replica) {
            self.node.set_server(server);
            return role_of(&self.node).await;
        }
        let successor = Node::new(self.node.address().clone(), self.dialer.clone(), server);
        let role = role_of(&successor).await?;
        // A server that works is not left for a replica, to which a stale DNS answer leads after a failover. A replica
        // is left for a primary even if the two cannot be told apart by their ids.
        let is_better = role == Role::Primary || (role != Role::Replica && reason.is_some());
        if let Some(current) = current.filter(|_| !is_better && self.node.obsolete().is_none()) {
            return Ok(current.clone());
        }
        if self.node.server() != ServerId::default() {
            let reason = reason.unwrap_or(Obsolete::Moved);
            info!("closing all connections to {}, because {reason}", self.node.address());
        }
        if successor.server().is_hidden() && role == Role::Primary {
            let address = successor.address();
            info!("INFO is refused or gives no run_id, so a load balancer's move of {address} may go unseen");
        }
        self.node = successor;
        Ok(role)
    }
}

async fn sign_of_move(node: Arc<Node>) {
    let began = Instant::now();
    loop {
        sleep(RESOLVE_EVERY).await;
        if node.is_missing_from_dns().await
            || (node.server().is_forwarded() && began.elapsed() >= IDENTIFY_EVERY)
        {
            return;
        }
    }
}

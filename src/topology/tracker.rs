//! The task that checks the map against Redis, when asked to and from time to time, and publishes each change.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::checks::{Checks, Health};
use super::cluster::Cluster;
use super::map::Map;
use super::nodes::Nodes;
use super::role::Role;
use super::sentinel::Sentinels;
use super::single::Single;
use crate::command::Table;
use crate::config::{self, Address};
use crate::telemetry::Metrics;
use crate::upstream::{CallError, Dialer, Node};

/// A failover that nothing else reveals is still noticed within the 2 s that users expect.
const POLL: Duration = Duration::from_millis(750);
/// While a server is away or silent, a failover is to be expected.
const POLL_WHILE_AWAY: Duration = Duration::from_millis(200);
/// However many checks are requested, Redis gets no more than fifty a second.
const PAUSE: Duration = Duration::from_millis(20);

/// What the tracker shares with the rest of the proxy.
pub(super) struct Tracked {
    pub map: watch::Sender<Arc<Map>>,
    pub nodes: Nodes,
    pub checks: Arc<Checks>,
}

pub(super) struct Tracker {
    tracked: Arc<Tracked>,
    addresses: Vec<Address>,
    has_credentials: bool,
    sentinels: Option<Sentinels>,
    /// One for each configured address, of which the first that answers is used.
    singles: Vec<Single>,
    cluster: Cluster,
    /// The id of the node whose command table is in the map.
    commands_from: Option<u64>,
    /// The single Redis was demoted, or does not take the proxy's password. Neither is expected to last.
    expects_change: bool,
    metrics: Arc<Metrics>,
}

impl Tracker {
    pub fn new(
        tracked: Arc<Tracked>,
        config: &config::Redis,
        dialer: &Arc<Dialer>,
        sentinels: Option<Sentinels>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            tracked,
            addresses: config.addresses.clone(),
            has_credentials: config.credentials.is_some(),
            sentinels,
            singles: config
                .addresses
                .iter()
                .map(|address| Single::new(address.clone(), dialer.clone()))
                .collect(),
            cluster: Cluster::default(),
            commands_from: None,
            expects_change: false,
            metrics,
        }
    }

    pub async fn run(mut self, watch_health: bool) {
        loop {
            self.tracked.checks.begin();
            let health = self.check().await;
            let up = health.is_ok();
            self.report(health);
            sleep(PAUSE).await;

            let map = self.map();
            let polls =
                !up || watch_health || map.is_cluster() || self.sentinels.is_some() || self.expects_change;
            let is_steady = up && !(map.is_cluster() && self.cluster.is_degraded());
            tokio::select! {
                () = self.tracked.checks.requested() => {}
                () = sleep(if is_steady { POLL } else { POLL_WHILE_AWAY }), if polls => {}
                _ = select_all(self.singles.iter_mut().map(|single| Box::pin(single.may_have_moved()))) => {}
                // A server that restarts may come back as another version, or as a Cluster.
                () = lost(map.default_node()), if up => self.commands_from = None,
            }
        }
    }

    fn map(&self) -> Arc<Map> {
        self.tracked.map.borrow().clone()
    }

    async fn check(&mut self) -> Health {
        let mut map = Map::clone(&self.map());
        let health = match &mut self.sentinels {
            Some(sentinels) => sentinels.check(&self.tracked.nodes, &mut map).await,
            None => self.check_addresses(&mut map).await.map_err(|error| error.to_string()),
        };
        // The map is published before anything else is asked, since a former primary must get nothing more.
        self.publish(map);
        if health.is_ok() && !self.cluster.is_degraded() {
            self.read_commands().await;
        }
        self.tracked.nodes.forget_unused();
        health
    }

    fn report(&self, health: Health) {
        self.metrics.redis_up.set(health.is_ok().into());
        match (&health, self.tracked.checks.health()) {
            (Err(problem), before) if before != health => warn!("{problem}"),
            (Ok(()), Err(_)) => info!("connected to Redis"),
            _ => {}
        }
        self.tracked.checks.end(health);
    }

    fn publish(&self, map: Map) {
        let old = self.map();
        if map.same_as(&old) {
            return;
        }
        let primaries: Vec<String> = map.primaries().iter().map(|node| node.address().to_string()).collect();
        let same =
            primaries.len() == old.primaries().len() && map.primaries().iter().all(|node| old.has(node));
        if !same && !primaries.is_empty() {
            info!(cluster = map.is_cluster(), primaries = primaries.join(" "), "found Redis");
        }
        self.tracked.map.send_replace(Arc::new(map.with_version(old.version() + 1)));
    }

    async fn read_commands(&mut self) {
        let mut map = Map::clone(&self.map());
        let Some(node) = map.default_node().filter(|node| self.commands_from != Some(node.id())).cloned()
        else {
            return;
        };
        match node.probe(&redis::cmd("COMMAND")).await {
            Ok(reply) => map.set_commands(Table::with_reply(&reply)),
            Err(error) if error.is_denial() && !self.expects_change => {
                info!("COMMAND is refused, so the keys of module commands are not known: {error}");
            }
            Err(error @ CallError::Lost { .. }) if node.is_alive().await => {
                warn!("the keys of module commands are not known: {error}");
            }
            // The next check tries again.
            Err(_) => return,
        }
        self.commands_from = Some(node.id());
        self.publish(map);
    }

    /// Finds out whether the configured addresses are a Cluster's seeds or a single Redis, and checks that.
    async fn check_addresses(&mut self, map: &mut Map) -> Result<(), CallError> {
        let mut first_problem = None;
        if map.is_cluster() {
            match self.cluster.check(&self.tracked.nodes, &self.addresses, map).await {
                // Its seeds may have come back as something else.
                Err(error) if error.is("cluster support disabled") => first_problem = Some(error),
                result => return result,
            }
        }
        for index in 0..self.singles.len() {
            match self.singles[index].check().await {
                Ok((_, Role::Cluster)) => {
                    self.singles.iter_mut().for_each(Single::reset);
                    self.metrics.redis_replica.set(0);
                    self.expects_change = false;
                    return self.cluster.check(&self.tracked.nodes, &self.addresses, map).await;
                }
                Ok((node, role)) => {
                    self.expects_change = self.singles[index].awaits_failover();
                    self.note_role(&node, &role, map);
                    self.cluster = Cluster::default();
                    map.set_single(Some(node));
                    return Ok(());
                }
                Err(error) => first_problem = first_problem.or(Some(error)),
            }
        }
        Err(first_problem.unwrap_or(CallError::Silent))
    }

    fn note_role(&mut self, node: &Node, role: &Role, old: &Map) {
        self.metrics.redis_replica.set((*role == Role::Replica).into());
        if let Role::Unknown(cause) = role {
            self.expects_change = self.has_credentials;
            if self.has_credentials || old.primaries().is_empty() {
                warn!(
                    "the proxy cannot ask {} whether it is a primary or part of a Cluster; \
                     check redis.username and redis.password: {cause}",
                    node.address()
                );
            }
        }
    }
}

/// Returns when the node's server has closed the probes' connection, or the node must be replaced.
async fn lost(node: Option<&Arc<Node>>) {
    let Some(node) = node else { return std::future::pending().await };
    tokio::select! {
        () = node.disconnected() => {}
        () = node.becomes_obsolete() => {}
    }
}

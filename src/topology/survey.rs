//! The task that keeps the map true.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use tokio::time::sleep;
use tracing::{info, warn};

use super::cluster::Cluster;
use super::sentinel::Sentinels;
use super::server::{Role, ask, role};
use super::{Map, Topology};
use crate::command::Table;
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// A failover that nothing else reveals is still noticed within the 2 s that users expect.
const POLL: Duration = Duration::from_millis(750);
/// While a server is away or silent, a failover is to be expected.
const POLL_WHILE_AWAY: Duration = Duration::from_millis(200);
/// However many clients report doubts, Redis gets no more than fifty surveys a second.
const PAUSE: Duration = Duration::from_millis(20);

struct Surveyor {
    topology: Arc<Topology>,
    sentinels: Option<Sentinels>,
    cluster: Cluster,
    /// The server whose command table is in the map.
    described: Option<u64>,
    /// The single Redis has been a primary, so if it is a replica now its name will soon lead elsewhere.
    was_primary: bool,
    /// What the single Redis last said is not expected to last.
    provisional: bool,
}

pub(super) async fn run(topology: Arc<Topology>, watch_health: bool) {
    let mut surveyor = Surveyor {
        topology: topology.clone(),
        sentinels: topology.config.sentinel.as_ref().map(|sentinel| Sentinels::start(&topology, sentinel)),
        cluster: Cluster::default(),
        described: None,
        was_primary: false,
        provisional: false,
    };
    loop {
        topology.surveys.send_modify(|(begun, _)| *begun += 1);
        let health = surveyor.survey().await;
        let up = health.is_ok();
        topology.metrics.redis_up.set(up.into());
        let before = std::mem::replace(&mut *topology.health.lock(), health.clone());
        match health {
            Err(problem) if before.as_ref().err() != Some(&problem) => warn!("{problem}"),
            Ok(()) if before.is_err() => info!("connected to Redis"),
            _ => {}
        }
        topology.surveys.send_modify(|(begun, ended)| *ended = *begun);

        sleep(PAUSE).await;
        let map = topology.map();
        let polled =
            !up || watch_health || map.is_cluster() || surveyor.sentinels.is_some() || surveyor.provisional;
        let calm = up && !(map.is_cluster() && surveyor.cluster.is_ailing());
        tokio::select! {
            () = topology.doubt.notified() => {}
            () = sleep(if calm { POLL } else { POLL_WHILE_AWAY }), if polled => {}
            // A server that restarts may come back as another version, or as a Cluster.
            () = hangup(&map), if up => surveyor.described = None,
        }
    }
}

async fn hangup(map: &Map) {
    if let Some(node) = map.entry()
        && let Ok(control) = node.control(0).await
    {
        return control.closed().await;
    }
    std::future::pending().await
}

impl Surveyor {
    async fn survey(&mut self) -> Result<(), String> {
        let mut map = Map::clone(&self.topology.map());
        let health = match &mut self.sentinels {
            Some(sentinels) => sentinels.survey(&self.topology, &mut map).await,
            None => self.find(&mut map).await.map_err(|error| error.to_string()),
        };
        // Before anything else is asked, since a former primary must get nothing more.
        self.publish(map);
        if health.is_ok() && !self.cluster.is_ailing() {
            self.read_commands().await;
        }
        self.topology.nodes.lock().retain(|_, node| Arc::strong_count(node) > 1);
        health
    }

    fn publish(&self, mut map: Map) {
        let old = self.topology.map();
        if map.same_as(&old) {
            return;
        }
        map.version += 1;
        let primaries: Vec<String> = map.primaries.iter().map(|node| node.address.to_string()).collect();
        let same = primaries.len() == old.primaries.len() && map.primaries.iter().all(|node| old.has(node));
        if !same && !primaries.is_empty() {
            info!(cluster = map.is_cluster(), primaries = primaries.join(" "), "found Redis");
        }
        self.topology.map.send_replace(Arc::new(map));
    }

    async fn read_commands(&mut self) {
        let map = self.topology.map();
        let Some(node) = map.entry().filter(|node| self.described != Some(node.id)) else { return };
        match ask(&self.topology, node, &redis::cmd("COMMAND")).await {
            Ok(reply) => {
                self.described = Some(node.id);
                self.publish(Map { commands: Arc::new(Table::with_reply(&reply)), ..Map::clone(&map) });
            }
            Err(error) if error.is_denial() && !self.provisional => {
                self.described = Some(node.id);
                info!("COMMAND is refused, so the keys of module commands are not known: {error}");
            }
            Err(_) => {}
        }
    }

    async fn find(&mut self, map: &mut Map) -> Result<(), CallError> {
        let topology = &*self.topology;
        let mut problem = None;
        if map.is_cluster() {
            match self.cluster.survey(topology, map).await {
                // Its seeds may have come back as something else.
                Err(error) if error.is("cluster support disabled") => problem = Some(error),
                result => return result,
            }
        }
        for address in &topology.config.addresses {
            let mut node = topology.node(address);
            let mut found = match role(topology, &node).await {
                Ok(Role::Cluster) => return self.cluster.survey(topology, map).await,
                Ok(found) => found,
                Err(error) => {
                    problem.get_or_insert(error);
                    continue;
                }
            };
            if found == Role::Replica
                && let Some(successor) = promoted(topology, address).await
            {
                (node, found) = (successor, Role::Primary);
            }
            self.was_primary |= found == Role::Primary;
            self.provisional = (found == Role::Replica && self.was_primary)
                || (found == Role::Untold && topology.config.credentials.is_some());
            self.cluster = Cluster::default();
            *map = Map { primaries: vec![node], owners: Vec::new(), entry: 0, ..map.clone() };
            return Ok(());
        }
        Err(problem.unwrap_or(CallError::Lost))
    }
}

/// A managed service fails over by pointing its name at another server, while the old one keeps its connections.
async fn promoted(topology: &Topology, address: &Address) -> Option<Arc<Node>> {
    let node = topology.new_node(address);
    role(topology, &node).await.ok().filter(|&role| role == Role::Primary)?;
    topology.nodes.lock().insert(address.clone(), node.clone());
    Some(node)
}

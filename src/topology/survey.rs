//! The task that keeps the map true.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{self, Cmd, FromRedisValue, Value};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::sentinel::Sentinels;
use super::{Map, Topology, cluster};
use crate::command::Table;
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// A failover that nothing else reveals is still noticed within the 2 s that users expect.
const POLL: Duration = Duration::from_millis(750);
const POLL_WHILE_AWAY: Duration = Duration::from_millis(200);
/// However many clients report doubts, Redis gets no more than fifty surveys a second.
const PAUSE: Duration = Duration::from_millis(20);

/// What a server says of itself.
pub(super) struct Greeting {
    pub cluster: bool,
    pub replica: bool,
}

struct Surveyor {
    topology: Arc<Topology>,
    sentinels: Option<Sentinels>,
    /// The replicas of the Cluster, to ask when no primary answers.
    replicas: Vec<Address>,
    /// The server whose command table is in the map.
    described: Option<u64>,
}

pub(super) async fn run(topology: Arc<Topology>, watch_health: bool) {
    let sentinels = topology.config.sentinel.as_ref().map(|sentinel| Sentinels::start(&topology, sentinel));
    let mut surveyor =
        Surveyor { topology: topology.clone(), sentinels, replicas: Vec::new(), described: None };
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
        let polled = !up || watch_health || map.is_cluster() || surveyor.sentinels.is_some();
        tokio::select! {
            () = topology.doubt.notified() => {}
            () = sleep(if up { POLL } else { POLL_WHILE_AWAY }), if polled => {}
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
        let old = self.topology.map();
        let mut map = Map::clone(&old);
        let health = match &mut self.sentinels {
            Some(sentinels) => sentinels.survey(&self.topology, &mut map).await,
            None => self.find(&mut map).await.map_err(|error| error.to_string()),
        };
        if let Some(node) = map.entry().filter(|node| health.is_ok() && self.described != Some(node.id)) {
            match ask(&self.topology, node, &redis::cmd("COMMAND")).await {
                Ok(reply) => {
                    (self.described, map.commands) = (Some(node.id), Arc::new(Table::with_reply(&reply)))
                }
                Err(error @ CallError::Refused { .. }) if error.code() != "LOADING" => {
                    self.described = Some(node.id);
                    info!("COMMAND is refused, so the keys of module commands are not known: {error}");
                }
                Err(_) => {}
            }
        }
        if !map.same_as(&old) {
            map.version += 1;
            if map.primaries.len() != old.primaries.len() || !map.primaries.iter().all(|node| old.has(node)) {
                let primaries: Vec<String> =
                    map.primaries.iter().map(|node| node.address.to_string()).collect();
                info!(cluster = map.is_cluster(), primaries = primaries.join(" "), "found Redis");
            }
            self.topology.map.send_replace(Arc::new(map));
        }
        self.topology.nodes.lock().retain(|_, node| Arc::strong_count(node) > 1);
        health
    }

    async fn find(&mut self, map: &mut Map) -> Result<(), CallError> {
        let topology = &*self.topology;
        let known = map.primaries.iter().map(|node| &node.address);
        let mut candidates: Vec<Address> = Vec::new();
        for address in known.chain(&self.replicas).chain(&topology.config.addresses) {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        let mut result = Err(CallError::Lost);
        for address in candidates {
            let node = topology.node(&address);
            match greet(topology, &node).await {
                Ok(Greeting { cluster: true, .. }) => match cluster::read(topology, &node, map).await {
                    // A node that is cut off from the others reports the Cluster down, and an old map.
                    Ok(view) if !view.up && result.is_ok() => {}
                    Ok(view) => {
                        (*map, self.replicas, result) = (view.map, view.replicas, Ok(()));
                        if view.up {
                            break;
                        }
                    }
                    Err(error) => result = result.or(Err(error)),
                },
                // A Cluster whose password was changed is still a Cluster.
                Ok(_)
                    if map.is_cluster()
                        && ask::<Value>(topology, &node, &redis::cmd("PING")).await.is_err() =>
                {
                    return Ok(());
                }
                Ok(greeting) => {
                    let node = if greeting.replica {
                        promoted(topology, &address).await.unwrap_or(node)
                    } else {
                        node
                    };
                    *map = Map { primaries: vec![node], owners: Vec::new(), entry: 0, ..map.clone() };
                    return Ok(());
                }
                Err(error) => result = result.or(Err(error)),
            }
        }
        result
    }
}

/// A managed service fails over by pointing its name at another server, while the old one keeps its connections.
async fn promoted(topology: &Topology, address: &Address) -> Option<Arc<Node>> {
    let node = topology.new_node(address);
    greet(topology, &node).await.ok().filter(|greeting| !greeting.replica)?;
    topology.nodes.lock().insert(address.clone(), node.clone());
    Some(node)
}

/// HELLO needs no permission. A server that refuses it is up all the same, and clients bring their own passwords.
pub(super) async fn greet(topology: &Topology, node: &Arc<Node>) -> Result<Greeting, CallError> {
    match ask::<HashMap<String, Value>>(topology, node, redis::cmd("HELLO").arg(2)).await {
        Ok(fields) => {
            let is = |name: &str, text: &str| fields.get(name) == Some(&Value::BulkString(text.into()));
            if is("mode", "sentinel") {
                let problem = format!("{} is a Sentinel, so redis.sentinel_master must be set", node.address);
                return Err(CallError::NoPrimary(problem));
            }
            Ok(Greeting { cluster: is("mode", "cluster"), replica: is("role", "replica") })
        }
        Err(error @ CallError::Refused { .. }) => {
            if topology.config.credentials.is_some() || topology.map().primaries.is_empty() {
                warn!(
                    "the proxy cannot ask {} what it is, and takes it for a single primary; \
                     check redis.username and redis.password: {error}",
                    node.address
                );
            }
            Ok(Greeting { cluster: false, replica: false })
        }
        Err(error) => Err(error),
    }
}

/// A question whose answer is of no use if it is late.
pub(super) async fn ask<T: FromRedisValue>(
    topology: &Topology,
    node: &Arc<Node>,
    command: &Cmd,
) -> Result<T, CallError> {
    let asking = async {
        match node.call(0, command).await {
            Err(CallError::Lost) => node.call(0, command).await,
            result => result,
        }
    };
    // Half as long again, so that a connect that times out is reported as that.
    timeout(topology.config.connect_timeout * 3 / 2, asking).await.unwrap_or(Err(CallError::Silent))
}

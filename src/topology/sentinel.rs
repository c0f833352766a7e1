//! Finds the primary through Sentinels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::survey::{ask, greet};
use super::{Map, Topology};
use crate::config::{self, Address};
use crate::upstream::{CallError, Control, Node, Protocol};

/// After one Sentinel has answered, the others get this long. A frozen one must not delay a failover.
const GRACE: Duration = Duration::from_millis(100);
const RESUBSCRIBE: Duration = Duration::from_secs(1);
/// The leader names the new primary from its promotion on; `+switch-master` waits for the replicas too.
const EVENTS: [&str; 3] = ["+switch-master", "+promoted-slave", "+failover-state-reconf-slaves"];

pub(super) struct Sentinels {
    nodes: Vec<Arc<Node>>,
    master: String,
    /// The epoch in which the primary in the map was chosen.
    epoch: u64,
}

impl Sentinels {
    pub fn start(topology: &Arc<Topology>, config: &config::Sentinel) -> Self {
        let node = |address: &Address| {
            Node::new(address.clone(), topology.dialer.clone(), config.credentials.clone())
        };
        let nodes: Vec<_> = topology.config.addresses.iter().map(node).collect();
        for node in &nodes {
            tokio::spawn(listen(topology.clone(), node.clone()));
        }
        Self { nodes, master: config.master.clone(), epoch: 0 }
    }

    pub async fn survey(&mut self, topology: &Topology, map: &mut Map) -> Result<(), String> {
        let named = self.poll(topology).await;
        if let Some(current) = map.entry().cloned()
            && !named.as_ref().is_ok_and(|(epoch, _)| *epoch >= self.epoch)
        {
            // Only Sentinels that missed the last failover answered, or none.
            if is_primary(topology, &current).await == Ok(true) {
                return Ok(());
            }
        }
        let (epoch, address) = named?;
        let node = topology.node(&address);
        let verdict = is_primary(topology, &node).await;
        if verdict == Ok(true) {
            (self.epoch, map.primaries) = (epoch, vec![node]);
            return Ok(());
        }
        // A primary that is merely slow keeps its clients.
        if verdict.is_ok() || !map.has(&node) {
            map.primaries.clear();
        }
        Err(verdict.err().unwrap_or_else(|| format!("the Sentinels name {address}, which is a replica")))
    }

    /// The primary named in the latest epoch.
    async fn poll(&self, topology: &Topology) -> Result<(u64, Address), String> {
        let mut answers: FuturesUnordered<_> =
            self.nodes.iter().map(|node| self.question(topology, node)).collect();
        let mut problems = Vec::new();
        let mut best = loop {
            match answers.next().await {
                Some(Ok(answer)) => break answer,
                Some(Err(problem)) => problems.push(problem),
                None => {
                    problems.sort();
                    return Err(format!("no Sentinel names a primary: {}", problems.join("; ")));
                }
            }
        };
        let deadline = Instant::now() + GRACE;
        while let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await {
            best = answer.ok().filter(|answer| answer.0 > best.0).unwrap_or(best);
        }
        Ok(best)
    }

    async fn question(&self, topology: &Topology, node: &Arc<Node>) -> Result<(u64, Address), String> {
        let command = |name: &str| redis::cmd("SENTINEL").arg(name).arg(&self.master).take();
        // The epoch first, so that the address is no older than it.
        let epoch = match ask::<HashMap<String, String>>(topology, node, &command("MASTER")).await {
            Ok(fields) => fields.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            Err(CallError::Refused { .. }) => 0,
            Err(error) => return Err(error.to_string()),
        };
        match ask(topology, node, &command("GET-MASTER-ADDR-BY-NAME")).await {
            Ok(Some((host, port))) => Ok((epoch, Address::Tcp { host, port })),
            Ok(None) => Err(format!("{} knows no primary named {:?}", node.address, self.master)),
            Err(error) => Err(format!("{}: {error}", node.address)),
        }
    }
}

async fn is_primary(topology: &Topology, node: &Arc<Node>) -> Result<bool, String> {
    greet(topology, node).await.map(|greeting| !greeting.replica).map_err(|error| error.to_string())
}

/// Any event only prompts a survey, so one that is missed or repeated does no harm.
async fn listen(topology: Arc<Topology>, node: Arc<Node>) {
    loop {
        let prompted = topology.clone();
        if let Ok(control) = Control::open(&node, Protocol::Pushes(Arc::new(move |_| prompted.doubt()))).await
        {
            for event in EVENTS {
                if let Err(error @ CallError::Refused { .. }) =
                    control.call::<()>(redis::cmd("SUBSCRIBE").arg(event)).await
                {
                    warn!(
                        "Sentinel {} refuses SUBSCRIBE, so a failover is found by polling: {error}",
                        node.address
                    );
                }
            }
            control.closed().await;
        }
        sleep(RESUBSCRIBE).await;
    }
}

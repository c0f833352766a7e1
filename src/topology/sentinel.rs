//! Finds the primary through Sentinels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{self, PushInfo, PushKind};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::server::{Role, ask, role};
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
    news: Arc<Notify>,
}

/// One Sentinel's word on the primary.
struct Claim {
    epoch: u64,
    address: Address,
}

impl Sentinels {
    pub fn start(topology: &Arc<Topology>, config: &config::Sentinel) -> Self {
        let node = |address: &Address| {
            Node::new(address.clone(), topology.dialer.clone(), config.credentials.clone())
        };
        let nodes: Vec<_> = topology.config.addresses.iter().map(node).collect();
        let news = Arc::new(Notify::new());
        for node in &nodes {
            tokio::spawn(listen(topology.clone(), node.clone(), news.clone()));
        }
        Self { nodes, master: config.master.clone(), epoch: 0, news }
    }

    /// Begins again at news of a failover, since it may be waiting for the very primary that froze.
    pub async fn survey(&mut self, topology: &Topology, map: &mut Map) -> Result<(), String> {
        let news = self.news.clone();
        loop {
            tokio::select! {
                health = self.look(topology, map) => return health,
                () = news.notified() => {}
            }
        }
    }

    async fn look(&mut self, topology: &Topology, map: &mut Map) -> Result<(), String> {
        let claims = self.poll(topology, map).await;
        if let Some(current) = map.entry()
            && !claims.as_ref().is_ok_and(|claims| is_binding(claims, self.epoch, self.nodes.len()))
            && is_primary(topology, current).await == Ok(true)
        {
            return Ok(());
        }
        let Claim { epoch, address } = claims?.swap_remove(0);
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

    /// At least one claim, the latest epoch first.
    async fn poll(&self, topology: &Topology, map: &Map) -> Result<Vec<Claim>, String> {
        let mut answers: FuturesUnordered<_> =
            self.nodes.iter().map(|node| self.question(topology, node)).collect();
        let (mut claims, mut problems) = (Vec::new(), Vec::new());
        while claims.is_empty() {
            match answers.next().await {
                Some(Ok(claim)) => claims.push(claim),
                Some(Err(problem)) => problems.push(problem),
                None => {
                    problems.sort();
                    return Err(format!("no Sentinel names a primary: {}", problems.join("; ")));
                }
            }
        }
        let deadline = Instant::now() + GRACE;
        let is_news = |claim: &Claim| map.entry().is_some() && claim.epoch > self.epoch;
        while !claims.iter().any(is_news)
            && let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await
        {
            claims.extend(answer);
        }
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.epoch));
        Ok(claims)
    }

    async fn question(&self, topology: &Topology, node: &Arc<Node>) -> Result<Claim, String> {
        let command = |name: &str| redis::cmd("SENTINEL").arg(name).arg(&self.master).take();
        let address = async || match ask(topology, node, &command("GET-MASTER-ADDR-BY-NAME")).await {
            Ok(Some((host, port))) => Ok(Address::Tcp { host, port }),
            Ok(None) => Err(format!("{} knows no primary named {:?}", node.address, self.master)),
            Err(error) => Err(format!("{}: {error}", node.address)),
        };
        let mut before = address().await?;
        loop {
            let epoch = match ask::<HashMap<String, String>>(topology, node, &command("MASTER")).await {
                Ok(fields) => fields.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
                Err(error @ CallError::Refused { .. }) => {
                    warn!(
                        "SENTINEL MASTER is refused, so a failover is followed once the Sentinels agree: {error}"
                    );
                    0
                }
                Err(error) => return Err(format!("{}: {error}", node.address)),
            };
            // No command gives both during a failover, so the epoch is read between two equal addresses.
            let after = address().await?;
            if after == std::mem::replace(&mut before, after.clone()) {
                return Ok(Claim { epoch, address: after });
            }
        }
    }
}

/// Whether claims, the latest first, outweigh a working primary that was chosen in `epoch`. Those of an earlier one
/// come from Sentinels that missed the failover, unless all say so: then they were set up anew.
fn is_binding(claims: &[Claim], epoch: u64, sentinels: usize) -> bool {
    let agreed = claims.iter().all(|claim| claim.address == claims[0].address);
    claims[0].epoch > epoch || (agreed && (claims[0].epoch == epoch || claims.len() == sentinels))
}

async fn is_primary(topology: &Topology, node: &Arc<Node>) -> Result<bool, String> {
    role(topology, node).await.map(|role| role != Role::Replica).map_err(|error| error.to_string())
}

/// Any event only prompts a survey, so one that is missed or repeated does no harm.
async fn listen(topology: Arc<Topology>, node: Arc<Node>, news: Arc<Notify>) {
    let prompt = Arc::new(move |push: PushInfo| {
        if push.kind == PushKind::Message {
            news.notify_waiters();
        }
        topology.doubt();
    });
    loop {
        if let Ok(control) = Control::open(&node, Protocol::Pushes(prompt.clone())).await {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_working_primary_is_left_only_for_a_later_epoch_or_by_agreement() {
        let binds = |claims: &[(u64, u16)]| {
            let claim = |&(epoch, port)| Claim { epoch, address: Address::Tcp { host: "h".into(), port } };
            is_binding(&claims.iter().map(claim).collect::<Vec<_>>(), 5, 3)
        };
        assert!(binds(&[(6, 2), (5, 1)]));
        assert!(binds(&[(5, 2), (5, 2)]));
        assert!(binds(&[(0, 2), (0, 2), (0, 2)]));
        assert!(!binds(&[(4, 2), (4, 2)]));
        assert!(!binds(&[(5, 2), (5, 1), (5, 1)]));
    }
}

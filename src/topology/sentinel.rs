//! Finds the primary through Sentinels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use super::checks::Checks;
use super::map::Map;
use super::nodes::Nodes;
use super::role::{Role, role_of};
use crate::config::Address;
use crate::upstream::{CallError, Dialer, Node, ServerId, Subscription};

/// After one Sentinel has answered, the others get this long, because a frozen one must not delay a failover.
const GRACE: Duration = Duration::from_millis(100);
const RESUBSCRIBE: Duration = Duration::from_secs(1);
/// Each refusal is an entry in the Sentinel's ACL LOG, so a refused subscription is seldom tried again.
const RESUBSCRIBE_IF_DENIED: Duration = Duration::from_secs(60);
/// The leader names the new primary from its promotion on, while `+switch-master` waits for the replicas too.
const EVENTS: [&str; 3] = ["+switch-master", "+promoted-slave", "+failover-state-reconf-slaves"];

pub(super) struct Sentinels {
    sentinels: Vec<Arc<Node>>,
    master: String,
    /// The epoch in which the primary in the map was chosen.
    epoch: u64,
    failover_announced: Arc<Notify>,
}

/// The primary according to one Sentinel.
struct Claim {
    epoch: u64,
    address: Address,
}

impl Sentinels {
    pub fn start(addresses: &[Address], master: &str, dialer: &Arc<Dialer>, checks: &Arc<Checks>) -> Self {
        let node = |address: &Address| Node::new(address.clone(), dialer.clone(), ServerId::default());
        let sentinels: Vec<_> = addresses.iter().map(node).collect();
        let failover_announced = Arc::new(Notify::new());
        for sentinel in &sentinels {
            tokio::spawn(listen(sentinel.clone(), failover_announced.clone(), checks.clone()));
        }
        Self { sentinels, master: master.to_owned(), epoch: 0, failover_announced }
    }

    /// Begins again when a failover is announced, since it may be waiting for the very primary that froze.
    pub async fn check(&mut self, nodes: &Nodes, map: &mut Map) -> Result<(), String> {
        let failover_announced = self.failover_announced.clone();
        loop {
            tokio::select! {
                health = self.find_primary(nodes, map) => return health,
                () = failover_announced.notified() => {}
            }
        }
    }

    async fn find_primary(&mut self, nodes: &Nodes, map: &mut Map) -> Result<(), String> {
        // This replaces a node whose connections are dead.
        map.set_single(map.default_node().map(|current| nodes.get(current.address())));
        let claims = self.ask_all(map).await;
        if let Some(current) = map.default_node()
            && !claims.as_ref().is_ok_and(|claims| is_binding(claims, self.epoch, self.sentinels.len()))
            && is_primary(current).await == Ok(true)
        {
            return Ok(());
        }
        let Claim { epoch, address } = claims?.swap_remove(0);
        let node = nodes.get(&address);
        let verdict = is_primary(&node).await;
        if verdict == Ok(true) {
            self.epoch = epoch;
            map.set_single(Some(node));
            return Ok(());
        }
        // A primary that is merely slow keeps its clients.
        if verdict.is_ok() || !map.has(&node) {
            map.set_single(None);
        }
        Err(verdict.err().unwrap_or_else(|| format!("the Sentinels name {address}, which is a replica")))
    }

    /// Gives at least one claim, with the latest epoch first.
    async fn ask_all(&self, map: &Map) -> Result<Vec<Claim>, String> {
        let mut answers: FuturesUnordered<_> =
            self.sentinels.iter().map(|sentinel| self.ask(sentinel)).collect();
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
        let is_newer = |claim: &Claim| map.default_node().is_some() && claim.epoch > self.epoch;
        while !claims.iter().any(is_newer)
            && let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await
        {
            claims.extend(answer);
        }
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.epoch));
        Ok(claims)
    }

    async fn ask(&self, node: &Node) -> Result<Claim, String> {
        let command = |name: &str| redis::cmd("SENTINEL").arg(name).arg(&self.master).take();
        let address = async || match node.probe(&command("GET-MASTER-ADDR-BY-NAME")).await {
            Ok(Some((host, port))) => Ok(Address::Tcp { host, port }),
            Ok(None) => Err(format!("{} knows no primary named {:?}", node.address(), self.master)),
            Err(error) => Err(format!("{}: {error}", node.address())),
        };
        let mut before = address().await?;
        loop {
            let epoch = match node.probe::<HashMap<String, String>>(&command("MASTER")).await {
                Ok(fields) => fields.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
                Err(error @ CallError::Refused { .. }) => {
                    warn!(
                        "SENTINEL MASTER is refused, so a failover is followed once the Sentinels agree: {error}"
                    );
                    0
                }
                Err(error) => return Err(format!("{}: {error}", node.address())),
            };
            // No command gives both during a failover, so the epoch is read between two equal addresses.
            let after = address().await?;
            if after == std::mem::replace(&mut before, after.clone()) {
                return Ok(Claim { epoch, address: after });
            }
        }
    }
}

/// Whether claims, the latest first, outweigh a working primary that was chosen in `epoch`. Claims of an earlier
/// epoch come from Sentinels that missed the failover, unless all Sentinels agree, in which case they were set up anew.
fn is_binding(claims: &[Claim], epoch: u64, sentinels: usize) -> bool {
    let agreed = claims.iter().all(|claim| claim.address == claims[0].address);
    claims[0].epoch > epoch || (agreed && (claims[0].epoch == epoch || claims.len() == sentinels))
}

async fn is_primary(node: &Node) -> Result<bool, String> {
    role_of(node).await.map(|role| role != Role::Replica).map_err(|error| error.to_string())
}

/// An event only prompts a check, so one that is missed or repeated does no harm.
async fn listen(sentinel: Arc<Node>, failover_announced: Arc<Notify>, checks: Arc<Checks>) {
    loop {
        let mut pause = RESUBSCRIBE;
        match Subscription::open(&sentinel, &EVENTS).await {
            Ok(mut events) => {
                checks.request();
                while events.next().await.is_ok() {
                    failover_announced.notify_waiters();
                    checks.request();
                }
                checks.request();
            }
            Err(error) if error.is("NOPERM") => {
                let address = sentinel.address();
                warn!("Sentinel {address} refuses SUBSCRIBE, so a failover is found by polling: {error}");
                pause = RESUBSCRIBE_IF_DENIED;
            }
            // The checks report a Sentinel that is away or refuses the password, if no other one answers.
            Err(error) => debug!("cannot subscribe to a Sentinel's events: {error}"),
        }
        sleep(pause).await;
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

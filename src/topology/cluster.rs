//! Reads the layout of a Cluster from whichever node answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{self, FromRedisValue, Value};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use tracing::warn;

use super::map::{Map, SLOTS};
use super::nodes::Nodes;
use super::redirect::{UNKNOWN_HOST, announced_address};
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// After this long the next node is asked as well, because a frozen one must not hide its own failover.
const HEDGE: Duration = Duration::from_millis(150);
/// The default node changes once it has been late in more checks than this, which takes about a second.
const MAX_LATE_CHECKS: u32 = 3;

#[derive(Default)]
pub(super) struct Cluster {
    /// These are asked when no primary answers.
    replicas: Vec<Address>,
    /// How many checks in a row ended while an earlier node's answer was still due.
    late_checks: u32,
    down: bool,
}

/// What one node knows.
struct View {
    source: Arc<Node>,
    ranges: Vec<SlotRange>,
    /// A node that is cut off from the others reports the Cluster down, and an old layout.
    up: bool,
}

struct SlotRange {
    first: usize,
    last: usize,
    id: String,
    primary: Address,
    replicas: Vec<Address>,
}

impl Cluster {
    /// Whether the Cluster is down or a node is late, so that a failover is to be expected.
    pub fn is_degraded(&self) -> bool {
        self.down || self.late_checks > 0
    }

    pub async fn check(&mut self, nodes: &Nodes, seeds: &[Address], map: &mut Map) -> Result<(), CallError> {
        let known = map.primaries().iter().filter(|_| map.is_cluster()).map(|node| node.address());
        let mut candidates: Vec<Address> = Vec::new();
        for address in known.chain(&self.replicas).chain(seeds) {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        let (view, overtook) = match best_view(nodes, &candidates).await {
            Err(error) if error.is_denial() => {
                let problem =
                    format!("the Cluster's layout cannot be read, as CLUSTER SLOTS is refused: {error}");
                return Err(CallError::NoPrimary(problem));
            }
            found => found?,
        };
        (self.late_checks, self.down) = (if overtook { self.late_checks + 1 } else { 0 }, !view.up);
        // Known primaries are asked in order and the first that answers becomes the default node, so all proxies
        // choose the same one.
        let is_briefly_late = (1..=MAX_LATE_CHECKS).contains(&self.late_checks);
        let preferred = if is_briefly_late { map.default_node() } else { Some(&view.source) };
        let preferred = preferred.filter(|node| map.is_cluster() && map.has(node)).map(|node| node.id());
        self.apply(nodes, view, preferred, map);
        Ok(())
    }

    fn apply(&mut self, nodes: &Nodes, mut view: View, preferred: Option<u64>, map: &mut Map) {
        view.ranges.sort_by(|a, b| a.id.cmp(&b.id));
        self.replicas.clear();
        let (mut primaries, mut owners) = (Vec::<Arc<Node>>::new(), vec![u16::MAX; SLOTS]);
        let mut digest = sha1_smol::Sha1::new();
        for range in view.ranges {
            if primaries.last().is_none_or(|last| *last.address() != range.primary) {
                primaries.push(nodes.get(&range.primary));
                self.replicas.extend(range.replicas);
                digest.update(range.id.as_bytes());
            }
            owners[range.first..=range.last].fill(primaries.len() as u16 - 1);
        }
        if primaries.is_empty() {
            primaries.push(view.source);
        }
        map.set_cluster(primaries, owners, digest.digest().bytes()[0], preferred);
    }
}

/// Gives the first view of a Cluster that is up, or else the first at all, and whether it overtook an earlier node's.
async fn best_view(nodes: &Nodes, candidates: &[Address]) -> Result<(View, bool), CallError> {
    let (mut asked, mut due) = (FuturesUnordered::new(), Vec::new());
    let mut candidates = candidates.iter().enumerate();
    let mut best = Err(CallError::Silent);
    loop {
        let next = candidates.next().map(|(index, address)| {
            due.push(index);
            asked.push(async move { (index, read(nodes.get(address)).await) });
        });
        match timeout(HEDGE, asked.next()).await {
            Ok(Some((index, view))) => {
                due.retain(|&other| other != index);
                let overtook = due.first().is_some_and(|&first| first < index);
                match view {
                    Ok(view) if view.up => return Ok((view, overtook)),
                    Ok(view) => best = best.or(Ok((view, overtook))),
                    // A refusal says more than that some node is away.
                    Err(error) if best.as_ref().is_err_and(|old| old.code().is_empty()) => best = Err(error),
                    Err(_) => {}
                }
            }
            Err(_) if next.is_some() || best.is_err() => {}
            Ok(None) | Err(_) => return best,
        }
    }
}

async fn read(node: Arc<Node>) -> Result<View, CallError> {
    let ranges: Vec<Vec<Value>> = node.probe(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    let ranges = ranges.iter().map(|range| parse_range(range, node.address())).collect::<Option<Vec<_>>>();
    let ranges = ranges.ok_or(CallError::Malformed)?;
    let up = match node.probe::<String>(redis::cmd("CLUSTER").arg("INFO")).await {
        Err(error) if error.is_denial() => {
            warn!(
                "CLUSTER INFO is refused, so a node that is cut off from the others is still believed: {error}"
            );
            !ranges.is_empty()
        }
        info => !info?.contains("cluster_state:fail") && !ranges.is_empty(),
    };
    Ok(View { source: node, ranges, up })
}

fn parse_range(range: &[Value], sender: &Address) -> Option<SlotRange> {
    let [first, last, primary, replicas @ ..] = range else { return None };
    let range = SlotRange {
        first: usize::from_redis_value_ref(first).ok()?,
        last: usize::from_redis_value_ref(last).ok()?,
        id: String::from_redis_value_ref(primary.as_sequence()?.get(2)?).ok()?,
        primary: parse_address(primary, sender)?,
        replicas: replicas.iter().filter_map(|replica| parse_address(replica, sender)).collect(),
    };
    (range.first <= range.last && range.last < SLOTS).then_some(range)
}

fn parse_address(node: &Value, sender: &Address) -> Option<Address> {
    let [host, port, rest @ ..] = node.as_sequence()? else { return None };
    let mut host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
    if host == UNKNOWN_HOST {
        // The Cluster prefers host names and this node has none. Its IP address is in the map that follows its id.
        host = HashMap::<String, String>::from_redis_value_ref(rest.get(1)?).ok()?.remove("ip")?;
    }
    Some(announced_address(&host, u16::from_redis_value_ref(port).ok()?, sender))
}

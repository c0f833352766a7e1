//! Reads the layout of a Cluster from whichever node answers.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{self, FromRedisValue, Value};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use tracing::warn;

use super::call::endpoint;
use super::server::ask;
use super::{Map, SLOTS, Topology};
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// After this long the next node is asked as well. A frozen one must not hide its own failover.
const HEDGE: Duration = Duration::from_millis(150);
/// New clients get their homes elsewhere once the entry node has been late for more surveys: about a second.
const LATE_SURVEYS: u32 = 3;

#[derive(Default)]
pub(super) struct Cluster {
    /// To ask when no primary answers.
    replicas: Vec<Address>,
    /// Surveys in a row that ended while an earlier node's answer was still due.
    late: u32,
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
    pub fn is_ailing(&self) -> bool {
        self.down || self.late > 0
    }

    pub async fn survey(&mut self, topology: &Topology, map: &mut Map) -> Result<(), CallError> {
        let known = map.primaries.iter().filter(|_| map.is_cluster()).map(|node| &node.address);
        let mut candidates: Vec<Address> = Vec::new();
        for address in known.chain(&self.replicas).chain(&topology.config.addresses) {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        let (view, overtook) = match best_view(topology, &candidates).await {
            Err(error) if error.is_denial() => {
                let problem =
                    format!("the Cluster's layout cannot be read, as CLUSTER SLOTS is refused: {error}");
                return Err(CallError::NoPrimary(problem));
            }
            found => found?,
        };
        (self.late, self.down) = (if overtook { self.late + 1 } else { 0 }, !view.up);
        // Known primaries are asked in order, so the source is the first that answers: the same one for every proxy.
        let entry = if (1..=LATE_SURVEYS).contains(&self.late) { map.entry() } else { Some(&view.source) };
        let entry = entry.filter(|entry| map.is_cluster() && map.has(entry)).map(|entry| entry.id);
        self.draw(topology, view, map);
        map.entry = map.primaries.iter().position(|primary| Some(primary.id) == entry).unwrap_or(0);
        Ok(())
    }

    fn draw(&mut self, topology: &Topology, mut view: View, map: &mut Map) {
        view.ranges.sort_by(|a, b| a.id.cmp(&b.id));
        (map.primaries, map.owners, self.replicas) = (Vec::new(), vec![u16::MAX; SLOTS], Vec::new());
        let mut roster = sha1_smol::Sha1::new();
        for range in view.ranges {
            if map.primaries.last().is_none_or(|last| last.address != range.primary) {
                map.primaries.push(topology.node(&range.primary));
                self.replicas.extend(range.replicas);
                roster.update(range.id.as_bytes());
            }
            map.owners[range.first..=range.last].fill(map.primaries.len() as u16 - 1);
        }
        map.roster = roster.digest().bytes()[0];
        if map.primaries.is_empty() {
            map.primaries.push(view.source);
        }
    }
}

/// The first view of a Cluster that is up, or else the first at all; and whether it overtook an earlier node's.
async fn best_view(topology: &Topology, candidates: &[Address]) -> Result<(View, bool), CallError> {
    let (mut asked, mut due) = (FuturesUnordered::new(), Vec::new());
    let mut candidates = candidates.iter().enumerate();
    let mut best = Err(CallError::Lost);
    loop {
        let next = candidates.next().map(|(index, address)| {
            due.push(index);
            asked.push(async move { (index, read(topology, topology.node(address)).await) });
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

async fn read(topology: &Topology, node: Arc<Node>) -> Result<View, CallError> {
    let ranges: Vec<Vec<Value>> = ask(topology, &node, redis::cmd("CLUSTER").arg("SLOTS")).await?;
    let ranges = ranges.iter().map(|range| parse_range(range, &node.address)).collect::<Option<Vec<_>>>();
    let ranges = ranges.ok_or(CallError::Malformed)?;
    let up = match ask::<String>(topology, &node, redis::cmd("CLUSTER").arg("INFO")).await {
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
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
        Some(endpoint(&host, u16::from_redis_value_ref(port).ok()?, sender))
    };
    let [first, last, primary, replicas @ ..] = range else { return None };
    let range = SlotRange {
        first: usize::from_redis_value_ref(first).ok()?,
        last: usize::from_redis_value_ref(last).ok()?,
        id: String::from_redis_value_ref(primary.as_sequence()?.get(2)?).ok()?,
        primary: address(primary)?,
        replicas: replicas.iter().filter_map(address).collect(),
    };
    (range.first <= range.last && range.last < SLOTS).then_some(range)
}

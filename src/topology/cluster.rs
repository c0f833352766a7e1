//! Reads one node's view of a Cluster.

use std::sync::Arc;

use bb8_redis::redis::{self, FromRedisValue, Value};
use tracing::warn;

use super::call::endpoint;
use super::survey::ask;
use super::{Map, SLOTS, Topology};
use crate::config::Address;
use crate::upstream::{CallError, Node};

pub(super) struct View {
    pub map: Map,
    pub replicas: Vec<Address>,
    pub up: bool,
}

pub(super) async fn read(topology: &Topology, node: &Arc<Node>, old: &Map) -> Result<View, CallError> {
    let ranges: Vec<Vec<Value>> = match ask(topology, node, redis::cmd("CLUSTER").arg("SLOTS")).await {
        Err(error) if error.is_denial() => {
            warn!(
                "CLUSTER SLOTS is refused, so requests are redirected and SCAN and the like see one node: {error}"
            );
            Vec::new()
        }
        reply => reply?,
    };
    let ranges = ranges.iter().map(|range| parse_range(range, &node.address)).collect::<Option<Vec<_>>>();
    let mut ranges = ranges.ok_or(CallError::Malformed)?;
    ranges.sort_by_key(|range| range.first);

    let mut map = Map { primaries: Vec::new(), owners: vec![u16::MAX; SLOTS], ..old.clone() };
    let mut replicas = Vec::new();
    for range in ranges {
        let index =
            map.primaries.iter().position(|known| known.address == range.primary).unwrap_or_else(|| {
                map.primaries.push(topology.node(&range.primary));
                replicas.extend(range.replicas);
                map.primaries.len() - 1
            });
        map.owners.get_mut(range.first..=range.last).ok_or(CallError::Malformed)?.fill(index as u16);
    }
    if map.primaries.is_empty() {
        map.primaries.push(node.clone());
    }
    // Known primaries are asked in order, so this is the first that answers: the same one for every proxy.
    map.entry = map.primaries.iter().position(|primary| primary.id == node.id && old.has(node)).unwrap_or(0);

    let info = ask::<String>(topology, node, redis::cmd("CLUSTER").arg("INFO")).await;
    Ok(View { map, replicas, up: !info.is_ok_and(|info| info.contains("cluster_state:fail")) })
}

struct SlotRange {
    first: usize,
    last: usize,
    primary: Address,
    replicas: Vec<Address>,
}

fn parse_range(range: &[Value], sender: &Address) -> Option<SlotRange> {
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
        Some(endpoint(&host, u16::from_redis_value_ref(port).ok()?, sender))
    };
    let [first, last, primary, replicas @ ..] = range else { return None };
    Some(SlotRange {
        first: usize::from_redis_value_ref(first).ok()?,
        last: usize::from_redis_value_ref(last).ok()?,
        primary: address(primary)?,
        replicas: replicas.iter().filter_map(address).collect(),
    })
}

//! Tries in Redis what the proxy's own user needs. Nothing is written outside `key_prefix`, and nothing stays.

use std::collections::BTreeSet;

use bb8_redis::redis::{self, Cmd, Value};
use tokio::time::timeout;

use crate::cache::{side_key, wake_channel};
use crate::config::{CaptureKind, Rule};
use crate::near::check_tracking;
use crate::topology::{SLOTS, Topology, slot_of};
use crate::upstream::{CallError, Purpose, Subscription};

const LEASE: &str = include_str!("probe.lua");

/// A command that failed, and why.
#[derive(Debug, thiserror::Error)]
#[error("{0}: {1}")]
pub struct Obstacle(String, CallError);

fn at(step: impl Into<String>) -> impl FnOnce(CallError) -> Obstacle {
    |cause| Obstacle(step.into(), cause)
}

/// HELLO needs no permission, so only the password can make it fail.
pub async fn login(topology: &Topology) -> Result<(), CallError> {
    on_every_primary(topology, redis::cmd("HELLO").arg(2)).await
}

pub async fn commands(topology: &Topology) -> Result<(), CallError> {
    on_every_primary(topology, &redis::cmd("COMMAND")).await
}

pub async fn users(topology: &Topology) -> Result<(), CallError> {
    on_every_primary(topology, redis::cmd("ACL").arg("LIST")).await
}

/// On every primary, in each database that a rule uses.
pub async fn leases<'a>(
    topology: &Topology,
    rules: impl IntoIterator<Item = &'a Rule>,
) -> Result<(), Obstacle> {
    let databases: BTreeSet<u32> = rules.into_iter().map(|rule| rule.db).collect();
    let (map, digest) = (topology.map(), sha1_smol::Sha1::from(LEASE).hexdigest());
    for node in map.primaries() {
        let owned = |&slot: &u16| map.owner(slot).is_some_and(|owner| owner.id() == node.id());
        let Some(slot) = (0..SLOTS as u16).find(owned) else { continue };
        let key = side_key(&topology.config().key_prefix, slot, 'c', b"check");
        for &db in &databases {
            for (name, script) in [("EVAL", LEASE), ("EVALSHA", &digest)] {
                let command = redis::cmd(name).arg(script).arg(1).arg(&key).take();
                let step = format!("{name} in database {db} of {}", node.address());
                topology.run::<Value>(Purpose::Load, db, slot, &command).await.map_err(at(step))?;
            }
        }
    }
    Ok(())
}

/// Redis checks that a script may read and write each key that it declares, even if it touches none.
pub async fn keys(topology: &Topology, rule: &Rule) -> Result<(), Obstacle> {
    let key = rule.pattern.fill(rule.pattern.captures().iter().map(|capture| match capture.kind {
        CaptureKind::Uuid => "00000000-0000-0000-0000-000000000001",
        _ => "1",
    }));
    let command = redis::cmd("EVAL").arg("return 1").arg(1).arg(&key).take();
    let step = format!("the proxy may not store `{}`", rule.pattern);
    topology.run::<Value>(Purpose::Load, rule.db, slot_of(&key), &command).await.map(drop).map_err(at(step))
}

/// What it takes to find a rule's keys again, by its index or by a scan. `ZADD XX` creates nothing.
pub async fn clearing(topology: &Topology) -> Result<(), Obstacle> {
    let index = side_key(&topology.config().key_prefix, 0, 'c', b"check");
    for (name, args) in [
        ("ZADD", &["XX", "0", ""][..]),
        ("ZSCORE", &[""]),
        ("ZSCAN", &["0"]),
        ("ZREM", &[""]),
        ("ZREMRANGEBYSCORE", &["0", "0"]),
    ] {
        let command = redis::cmd(name).arg(&index).arg(args).take();
        topology.run::<Value>(Purpose::Load, 0, 0, &command).await.map_err(at(name))?;
    }
    on_every_primary(topology, &redis::cmd("TIME")).await.map_err(at("TIME"))?;
    on_every_primary(topology, redis::cmd("SCAN").arg(0)).await.map_err(at("SCAN"))?;
    if topology.map().is_cluster() {
        on_every_primary(topology, redis::cmd("CLUSTER").arg("NODES")).await.map_err(at("CLUSTER NODES"))?;
    }
    Ok(())
}

/// Sends itself a message that names no key, which running proxies ignore.
pub async fn waking(topology: &Topology) -> Result<(), Obstacle> {
    let (channel, map) = (wake_channel(topology), topology.map());
    let subscribe = async {
        let node = map.default_node().ok_or_else(|| CallError::NoPrimary(topology.problem()))?;
        Subscription::open(node, &[&channel]).await
    };
    let mut subscription = subscribe.await.map_err(at(format!("SUBSCRIBE {channel}")))?;
    let publish = async {
        on_every_primary(topology, redis::cmd("PUBLISH").arg(&channel).arg("check")).await?;
        let heard = timeout(topology.config().connect_timeout, subscription.next()).await;
        heard.unwrap_or(Err(CallError::Silent)).map(drop)
    };
    publish.await.map_err(at(format!("PUBLISH {channel}")))
}

pub async fn tracking(topology: &Topology) -> Result<(), CallError> {
    let prefix = &topology.config().key_prefix;
    for node in topology.map().primaries() {
        check_tracking(node, prefix).await?;
    }
    Ok(())
}

async fn on_every_primary(topology: &Topology, command: &Cmd) -> Result<(), CallError> {
    for node in topology.map().primaries() {
        node.run::<Value>(Purpose::Load, 0, command).await?;
    }
    Ok(())
}

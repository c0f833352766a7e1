//! The message by which a lease's holder wakes the other proxies' waiters.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{self, PushInfo, PushKind, Value};
use bytes::Bytes;
use tracing::warn;

use super::flights::Flights;
use crate::topology::Topology;
use crate::upstream::{CallError, Control, Node, Protocol};

const RETRY: Duration = Duration::from_millis(250);
const RETRY_IF_DENIED: Duration = Duration::from_secs(10);

pub fn channel(topology: &Topology) -> String {
    format!("{}wake", topology.config().key_prefix)
}

pub fn message(db: u32, key: &[u8]) -> Vec<u8> {
    [format!("{db}:").as_bytes(), key].concat()
}

fn parse(push: &PushInfo) -> Option<(u32, Bytes)> {
    let (PushKind::Message, [_, Value::BulkString(message)]) = (&push.kind, &push.data[..]) else {
        return None;
    };
    let colon = memchr::memchr(b':', message)?;
    Some((
        str::from_utf8(&message[..colon]).ok()?.parse().ok()?,
        Bytes::copy_from_slice(&message[colon + 1..]),
    ))
}

/// A Cluster passes each message to all its nodes, so one subscription is enough.
pub async fn listen(flights: Arc<Flights>) {
    let mut maps = flights.topology.watch();
    loop {
        let Some(node) = maps.borrow_and_update().entry().cloned() else {
            let _ = maps.changed().await;
            continue;
        };
        let pause = tokio::select! {
            result = subscribe(&flights, &node) => match result {
                Err(error) if error.is_denial() => {
                    warn!("SUBSCRIBE is refused, so waiters poll for other proxies' loads: {error}");
                    RETRY_IF_DENIED
                }
                _ => RETRY,
            },
            () = async { drop(maps.wait_for(|map| map.entry().is_none_or(|entry| entry.id != node.id)).await) } => Duration::ZERO,
        };
        tokio::time::sleep(pause).await;
    }
}

async fn subscribe(flights: &Arc<Flights>, node: &Node) -> Result<(), CallError> {
    let woken = flights.clone();
    let receive = move |push| {
        if let Some((db, key)) = parse(&push) {
            woken.wake(db, key);
        }
    };
    let control = Control::open(node, Protocol::Pushes(Arc::new(receive))).await?;
    control.call::<()>(redis::cmd("SUBSCRIBE").arg(channel(&flights.topology))).await?;
    control.closed().await;
    Ok(())
}

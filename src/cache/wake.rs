//! Listens for the messages by which proxies wake each other's waiters and tell of doubts and flushes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, warn};

use super::jobs::Jobs;
use super::keys::wake_channel;
use crate::topology::Topology;
use crate::upstream::{CallError, Node, Subscription};

/// Waiters poll meanwhile, at about this interval.
const RETRY: Duration = Duration::from_millis(250);
/// Only an operator can end a denial, and each try is a line in the log.
const RETRY_IF_DENIED: Duration = Duration::from_secs(10);

/// A Cluster passes each message to all its nodes, so one subscription is enough.
pub async fn listen(topology: Arc<Topology>, jobs: Arc<Jobs>) {
    let (mut maps, channel) = (topology.watch(), wake_channel(&topology.config().key_prefix));
    loop {
        let Some(node) = maps.borrow_and_update().default_node().cloned() else {
            let _ = maps.changed().await;
            continue;
        };
        let replaced = async {
            let _ = maps.wait_for(|map| map.default_node().is_none_or(|new| new.id() != node.id())).await;
        };
        let Err(error) = tokio::select! {
            result = relay(&node, &channel, &jobs) => result,
            () = replaced => continue,
        };
        if error.is_denial() {
            warn!("SUBSCRIBE is refused, so waiters poll for other proxies' loads: {error}");
            tokio::time::sleep(RETRY_IF_DENIED).await;
        } else {
            debug!("no wake-up messages arrive, so waiters poll for other proxies' loads: {error}");
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn relay(node: &Arc<Node>, channel: &str, jobs: &Jobs) -> Result<Infallible, CallError> {
    let mut subscription = Subscription::open(node, &[channel]).await?;
    loop {
        jobs.hear(&subscription.next().await?);
    }
}

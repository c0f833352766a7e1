//! Listens to every primary for changes to the keys that may be kept.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::store::{AclChanges, Near};
use super::tracking::{Invalidation, Tracking};
use crate::topology::{Map, Topology};
use crate::upstream::CallError;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// A heartbeat's reply proves that every invalidation before it has arrived, so no value is staler than this.
const MAX_STALENESS: Duration = Duration::from_millis(750);
const RETRY: Duration = Duration::from_millis(200);
const RETRY_IF_DENIED: Duration = Duration::from_secs(5);

/// The near cache serves only while its feed runs.
pub struct Feed {
    near: Arc<Near>,
    task: JoinHandle<()>,
}

impl Feed {
    pub fn start(near: Arc<Near>, topology: Arc<Topology>, mut prefixes: Vec<Vec<u8>>) -> Self {
        // Redis refuses a prefix that another covers.
        prefixes.sort();
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
        Self { task: tokio::spawn(run(near.clone(), topology, prefixes)), near }
    }

    pub async fn stop(self) {
        self.task.abort();
        let _ = self.task.await;
        self.near.turn_off();
    }
}

async fn run(near: Arc<Near>, topology: Arc<Topology>, prefixes: Vec<Vec<u8>>) {
    let mut maps = topology.watch();
    loop {
        let map = maps.borrow_and_update().clone();
        let failure = tokio::select! {
            Err(error) = follow(&near, &map, &prefixes), if !map.primaries().is_empty() => Some(error),
            _ = maps.changed() => None,
        };
        near.turn_off();
        if let Some(error) = failure {
            warn!("the near cache is off until CLIENT TRACKING works again: {error}");
            topology.request_check();
            sleep(if error.is_denial() { RETRY_IF_DENIED } else { RETRY }).await;
        }
    }
}

async fn follow(near: &Near, map: &Map, prefixes: &[Vec<u8>]) -> Result<Infallible, CallError> {
    let apply = |invalidation: Invalidation<'_>| match invalidation {
        Invalidation::Key(key) => near.evict(key),
        Invalidation::All => near.clear(),
    };
    let mut primaries =
        try_join_all(map.primaries().iter().map(|node| Tracking::start(node, prefixes))).await?;
    // Tracking says nothing when a user loses a permission, so the heartbeat reads the users.
    let (mut acl_changes, mut users) = (AclChanges::Seen, Vec::new());
    loop {
        let sent = Instant::now();
        let heartbeat: &[&str] = if acl_changes == AclChanges::Seen { &["ACL", "LIST"] } else { &["PING"] };
        let replies = try_join_all(primaries.iter_mut().map(|primary| primary.call(heartbeat, &apply)));
        let replies = timeout(MAX_STALENESS, replies).await.unwrap_or(Err(CallError::Silent))?;
        match replies.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(replies) => {
                if replies != users {
                    users = replies;
                    near.clear();
                }
                near.serve_until(sent + MAX_STALENESS, acl_changes);
            }
            Err(error) if acl_changes == AclChanges::Seen => {
                warn!(
                    "ACL LIST is refused, so the near cache asks Redis again about each key every second: {error}"
                );
                acl_changes = AclChanges::Unseen;
                continue;
            }
            Err(error) => return Err(error),
        }
        let listening = try_join_all(primaries.iter_mut().map(|primary| primary.listen(&apply)));
        if let Ok(Err(error)) = timeout(HEARTBEAT, listening).await {
            return Err(error);
        }
    }
}

//! Listens to every primary for changes to the keys that may be kept.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb8_redis::redis::{self, PushInfo, PushKind, Value};
use futures_util::future::{select_all, try_join_all};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Near;
use crate::topology::{Map, Topology};
use crate::upstream::{CallError, Control, Node, Protocol};

const HEARTBEAT: Duration = Duration::from_millis(250);
/// A heartbeat's reply proves that every push before it has come. So no value is staler than this.
const TRUST: Duration = Duration::from_millis(750);
const RETRY: Duration = Duration::from_millis(200);
const RETRY_IF_DENIED: Duration = Duration::from_secs(5);

/// The near cache serves only while its feed lives.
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
        self.near.distrust();
    }
}

async fn run(near: Arc<Near>, topology: Arc<Topology>, prefixes: Vec<Vec<u8>>) {
    let mut maps = topology.watch();
    loop {
        let map = maps.borrow_and_update().clone();
        let failure = tokio::select! {
            Err(error) = follow(&near, &map, &prefixes), if !map.primaries.is_empty() => Some(error),
            _ = maps.changed() => None,
        };
        near.distrust();
        if let Some(error) = failure {
            warn!("the near cache is off until CLIENT TRACKING works again: {error}");
            sleep(if error.is_denial() { RETRY_IF_DENIED } else { RETRY }).await;
        }
    }
}

async fn follow(near: &Arc<Near>, map: &Map, prefixes: &[Vec<u8>]) -> Result<Infallible, CallError> {
    let controls = try_join_all(map.primaries.iter().map(|node| track(near, node, prefixes))).await?;
    // Tracking says nothing when a user loses a permission, so the heartbeat reads the users.
    let mut users_watched = true;
    let mut users = Vec::new();
    loop {
        let sent = Instant::now();
        let beat = if users_watched { redis::cmd("ACL").arg("LIST").take() } else { redis::cmd("PING") };
        let replies = try_join_all(controls.iter().map(|control| control.call::<Value>(&beat)));
        match timeout(TRUST, replies).await.unwrap_or(Err(CallError::Silent)) {
            Ok(replies) => {
                if replies != users {
                    users = replies;
                    near.clear();
                }
                near.trust(sent + TRUST, users_watched);
            }
            Err(error @ CallError::Refused { .. }) if users_watched => {
                warn!(
                    "ACL LIST is refused, so the near cache asks Redis again about each key every second: {error}"
                );
                users_watched = false;
                continue;
            }
            Err(error) => return Err(error),
        }
        if timeout(HEARTBEAT, select_all(controls.iter().map(|control| Box::pin(control.closed()))))
            .await
            .is_ok()
        {
            return Err(CallError::Lost);
        }
    }
}

async fn track(near: &Arc<Near>, node: &Node, prefixes: &[Vec<u8>]) -> Result<Control, CallError> {
    let near = near.clone();
    let control = Control::open(node, Protocol::Pushes(Arc::new(move |push| apply(&near, &push)))).await?;
    let mut command = redis::cmd("CLIENT").arg("TRACKING").arg("ON").arg("BCAST").take();
    for prefix in prefixes {
        command.arg("PREFIX").arg(prefix);
    }
    control.call::<()>(&command).await?;
    Ok(control)
}

fn apply(near: &Near, push: &PushInfo) {
    match (&push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            for key in keys {
                if let Value::BulkString(key) = key {
                    near.evict(key);
                }
            }
        }
        // A flush, or the end of the connection.
        _ => near.clear(),
    }
}

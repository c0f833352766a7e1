//! What precedes a write to a matching key: no load that is under way may be stored, and absence is forgotten.

use std::sync::Arc;

use bb8_redis::redis;
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::warn;

use super::lease::{Site, millis};
use super::{Cache, Rule};
use crate::upstream::CallError;

/// Commands in flight, and keys in one DEL: enough to fill a pipeline, too few to hold Redis up.
const BATCH: usize = 256;

impl Cache {
    /// The write may be sent once this returns `Ok`.
    pub async fn revoke(&self, written: Vec<(Arc<Rule>, Bytes)>) -> Result<(), CallError> {
        let (mut settles, mut sites) = (Vec::new(), HashMap::<u32, Vec<Arc<Site>>>::default());
        for (rule, key) in written {
            let (db, settle) = (rule.config.db, rule.policy().settle);
            self.flights.note_written(db, key.clone());
            rule.metrics.revocations.inc();
            let site = Arc::new(Site::new(self.topology.clone(), db, key));
            if !settle.is_zero() {
                settles.push((
                    site.clone(),
                    redis::cmd("SET").arg(site.side('s')).arg("").arg("PX").arg(millis(settle)).take(),
                ));
            }
            sites.entry(db).or_default().push(site);
        }
        // One key at a time works in a Cluster even while a slot migrates.
        let together = if self.topology.map().is_cluster() { 1 } else { BATCH };
        let deletes = sites.values().flat_map(|sites| sites.chunks(together)).map(|sites| {
            let keys: Vec<Vec<u8>> = sites.iter().map(|site| site.side('l')).collect();
            (sites[0].clone(), redis::cmd("DEL").arg(keys).take())
        });
        let deletes = deletes.collect();
        // In this order, so that a lease taken straight after the DEL sees the settling.
        run_all(settles).await?;
        run_all(deletes).await
    }
}

async fn run_all(commands: Vec<(Arc<Site>, redis::Cmd)>) -> Result<(), CallError> {
    stream::iter(commands).map(Ok).try_for_each_concurrent(BATCH, |(site, command)| run(site, command)).await
}

async fn run(site: Arc<Site>, command: redis::Cmd) -> Result<(), CallError> {
    match site.call::<()>(&command).await {
        // Redis will judge the client's write by itself.
        Err(error) if error.is_write_ban() || error.code() == "OOM" => Ok(()),
        // A proxy that may not touch its keys holds no leases either.
        Err(error) if error.is_denial() => {
            warn!("writes cannot stop other proxies' loads; check the ACL of redis.username: {error}");
            Ok(())
        }
        result => result,
    }
}

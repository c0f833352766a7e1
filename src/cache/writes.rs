//! What Redis is told when a key that matches a rule is written.
//!
//! For a rule with a loader, a revocation goes before the write, so that no load under way is stored and absence is
//! forgotten. For a rule that the client fills, the end of the build follows the write.

use std::sync::Arc;

use bb8_redis::redis;
use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use tracing::warn;

use super::call::{Call, millis, store_failure};
use super::fill::EndBuild;
use super::keys::{Key, Side, encode_side_key};
use super::rules::Rule;
use super::store;
use crate::resp::encode;
use crate::telemetry::StoreFailure;
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

/// Keys whose commands exist at one time: enough to fill a pipeline, too few to hold Redis up or to take much memory.
pub const BATCH: usize = 256;
/// For more keys than this, asking first whether any is being built costs less than a script for each.
const MOST_UNCHECKED: usize = 4;

/// Appends the commands that revoke the lease on a key, and says how many they are. They must reach Redis before the
/// write does.
pub fn revocation(prefix: &str, rule: &Rule, key: &[u8], out: &mut Vec<u8>) -> u32 {
    if rule.is_client_filled() {
        return 0;
    }
    let (slot, settle) = (slot_of(key), rule.policy().settle);
    // The mark comes first, so that a lease taken straight after the DEL sees it.
    if !settle.is_zero() {
        out.extend_from_slice(b"*5\r\n$3\r\nSET\r\n");
        encode_side_key(out, prefix, slot, Side::Settle, key);
        out.extend_from_slice(b"$0\r\n\r\n$2\r\nPX\r\n");
        encode::bulk(out, itoa::Buffer::new().format(millis(settle)).as_bytes());
    }
    out.extend_from_slice(b"*2\r\n$3\r\nDEL\r\n");
    encode_side_key(out, prefix, slot, Side::Lease, key);
    1 + u32::from(!settle.is_zero())
}

/// Whose write it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    /// A client's, which goes ahead although Redis takes no writes from the proxy: Redis will judge it by itself, and a
    /// proxy that cannot write holds no leases.
    Client,
    /// The proxy's own deletion, which has failed if any part of it has.
    Proxy,
}

/// At most [`BATCH`] written keys, and the proxy's own commands for them.
pub struct Batch<'a> {
    topology: &'a Topology,
    writer: Writer,
    keys: Vec<(&'a Arc<Rule>, Key)>,
}

impl<'a> Batch<'a> {
    pub fn new(topology: &'a Topology, writer: Writer, written: &'a [(Arc<Rule>, Bytes)]) -> Self {
        Self {
            topology,
            writer,
            keys: written.iter().map(|(rule, key)| (rule, rule.key(key.clone()))).collect(),
        }
    }

    /// The same as [`revocation`], for the keys whose rules have a loader.
    pub async fn revoke(&self) -> Result<(), CallError> {
        let loaded = || self.keys.iter().filter(|(rule, _)| !rule.is_client_filled());
        let marks = loaded().filter(|(rule, _)| !rule.policy().settle.is_zero()).map(|(rule, key)| {
            let mut command = redis::cmd("SET");
            command.arg(key.side(Side::Settle)).arg("").arg("PX").arg(millis(rule.policy().settle));
            Call::plain(self.purpose(), key, command)
        });
        self.send_all(marks.collect()).await?;
        self.send_all(self.deletions(loaded().map(|(_, key)| (key, key.side(Side::Lease))))).await
    }

    pub async fn delete(&self) -> Result<(), CallError> {
        self.send_all(self.deletions(self.keys.iter().map(|(_, key)| (key, key.name().to_vec())))).await
    }

    /// For the keys whose rules the client fills.
    pub async fn end_builds(&self) -> Result<(), CallError> {
        let filled = self.keys.iter().filter(|(rule, _)| rule.is_client_filled());
        if self.keys.len() > MOST_UNCHECKED && self.has_no_builds().await {
            return Ok(());
        }
        let end = async |(rule, key): &(&Arc<Rule>, Key)| {
            self.judge(store::complete(self.topology, key, EndBuild::new(Arc::clone(rule))).await)
        };
        // One key's failure must not leave the readers of the others waiting.
        join_all(filled.map(end).collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Whether one command has shown that ending the builds would change nothing, as when a whole cache is cleared.
    async fn has_no_builds(&self) -> bool {
        let Some((_, first)) = self.keys.first() else { return true };
        // A short-lived value is marked when it is written, so that it is not rebuilt without pause.
        let plain = |(rule, key): &(&Arc<Rule>, Key)| !rule.policy().refresh_ahead && key.db() == first.db();
        if self.topology.map().is_cluster() || !self.keys.iter().all(plain) {
            return false;
        }
        let mut command = redis::cmd("EXISTS");
        for (_, key) in &self.keys {
            command.arg(key.side(Side::Build)).arg(key.side(Side::Copy));
        }
        matches!(store::send(self.topology, &Call::plain(self.purpose(), first, command)).await, Ok(0))
    }

    fn deletions<'k>(&self, names: impl Iterator<Item = (&'k Key, Vec<u8>)>) -> Vec<Call> {
        // One key at a time works in a Cluster even while a slot migrates.
        let together = !self.topology.map().is_cluster();
        let mut calls: Vec<Call> = Vec::new();
        for (key, name) in names {
            match calls.iter_mut().filter(|_| together).find(|call| call.db == key.db()) {
                Some(call) => drop(call.command.arg(name)),
                None => calls.push(Call::plain(self.purpose(), key, redis::cmd("DEL").arg(name).take())),
            }
        }
        calls
    }

    async fn send_all(&self, calls: Vec<Call>) -> Result<(), CallError> {
        let send = |call: Call| async move { self.judge(store::send(self.topology, &call).await) };
        try_join_all(calls.into_iter().map(send)).await.map(drop)
    }

    /// A client's write must not queue behind the clearing of a whole rule.
    fn purpose(&self) -> Purpose {
        if self.writer == Writer::Client { Purpose::Revocation } else { Purpose::Scan }
    }

    fn judge(&self, result: Result<(), CallError>) -> Result<(), CallError> {
        let Err(error) = result else { return Ok(()) };
        match (self.writer, store_failure(&error)) {
            (Writer::Client, Some(StoreFailure::Denied)) => {
                warn!("writes cannot stop other proxies' loads; check the ACL of redis.username: {error}");
                Ok(())
            }
            (Writer::Client, Some(_)) => Ok(()),
            // A full Redis refuses the settle mark but still deletes, and the old value must go.
            (Writer::Proxy, Some(StoreFailure::Full)) => Ok(()),
            _ => Err(error),
        }
    }
}

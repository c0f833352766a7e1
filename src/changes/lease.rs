//! The right to read one origin's log, and the checkpoint that only its holder may write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::error::Error;
use super::plan::Plan;
use crate::cache::{self, Script, side_key};
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

/// How long the fleet is without a reader when one dies.
const LEASE_TTL: Duration = Duration::from_secs(3);
/// How often the holder renews the lease and the others try to take it. Several renewals may be late.
pub const LEASE_INTERVAL: Duration = Duration::from_millis(500);
/// Lets the key go when the proxy is removed. After so long a pause, clearing is cheaper than catching up.
const CHECKPOINT_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

static SCRIPT: Script = Script::new(include_str!("lease.lua"));

pub struct Lease {
    topology: Arc<Topology>,
    slot: u16,
    keys: [Vec<u8>; 2],
    /// A random number, and then the digest of each rule, with spaces between.
    token: String,
}

pub enum Attempt {
    /// With the checkpoint that the last holder left, if that can still be read.
    Taken(Option<Checkpoint>),
    /// With the holder's token.
    HeldBy(String),
}

impl Lease {
    /// Each has a token of its own, so that a late command of an earlier one changes nothing.
    pub fn new(topology: Arc<Topology>, plan: &Plan) -> Self {
        let origin = &plan.origin.name;
        let slot = slot_of(origin.as_bytes());
        let keys = ['r', 'p']
            .map(|purpose| side_key(&topology.config().key_prefix, slot, purpose, origin.as_bytes()));
        let token = format!("{:032x} {}", fastrand::u128(..), plan.digests.join(" "));
        Self { topology, slot, keys, token }
    }

    /// Whether this proxy has all of the holder's rules, and more.
    pub fn outranks(&self, holder: &str) -> bool {
        let [own, others] = [&self.token, holder].map(|token| BTreeSet::from_iter(token.split(' ').skip(1)));
        own.len() > others.len() && own.is_superset(&others)
    }

    /// Succeeds if the lease is free, or held by the `displaced` token.
    pub async fn take(&self, displaced: Option<&str>) -> Result<Attempt, CallError> {
        self.run("take", displaced, None).await
    }

    /// Also saves the checkpoint, if one is given.
    pub async fn renew(&self, checkpoint: Option<&Checkpoint>) -> Result<(), Error> {
        match self.run("renew", None, checkpoint).await? {
            Attempt::Taken(_) => Ok(()),
            Attempt::HeldBy(_) => Err(Error::LeaseLost),
        }
    }

    /// If Redis cannot be told, the lease runs out by itself and the next holder starts from an older checkpoint.
    pub async fn release(&self, checkpoint: Option<&Checkpoint>) {
        let _ = self.run("release", None, checkpoint).await;
    }

    async fn run(
        &self,
        action: &str,
        displaced: Option<&str>,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Attempt, CallError> {
        let checkpoint = checkpoint.and_then(|checkpoint| serde_json::to_string(checkpoint).ok());
        let args = (
            action,
            &self.token,
            displaced.unwrap_or_default(),
            LEASE_TTL.as_millis() as u64,
            CHECKPOINT_TTL.as_millis() as u64,
            checkpoint,
        );
        let call = SCRIPT.call(Purpose::Renewal, 0, self.slot, &[&self.keys[0], &self.keys[1]], args);
        let (holder, saved): (String, Vec<u8>) = cache::send(&self.topology, &call).await?;
        Ok(match holder == self.token {
            true => Attempt::Taken(serde_json::from_slice(&saved).ok()),
            false => Attempt::HeldBy(holder),
        })
    }
}

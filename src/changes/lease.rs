//! The right to read one origin's log, and the checkpoint that only its holder may write.

use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::error::Error;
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
    token: String,
}

pub enum Attempt {
    /// With the checkpoint that the last holder left, if that can still be read.
    Taken(Option<Checkpoint>),
    HeldByAnother,
}

impl Lease {
    /// Each has a token of its own, so that a late command of an earlier one changes nothing.
    pub fn new(topology: Arc<Topology>, origin: &str) -> Self {
        let slot = slot_of(origin.as_bytes());
        let keys = ['r', 'p']
            .map(|purpose| side_key(&topology.config().key_prefix, slot, purpose, origin.as_bytes()));
        Self { topology, slot, keys, token: format!("{:032x}", fastrand::u128(..)) }
    }

    pub async fn take(&self) -> Result<Attempt, CallError> {
        let saved = self.run("take", None).await?;
        Ok(saved.map_or(Attempt::HeldByAnother, |saved| Attempt::Taken(serde_json::from_slice(&saved).ok())))
    }

    /// Also saves the checkpoint, if one is given.
    pub async fn renew(&self, checkpoint: Option<&Checkpoint>) -> Result<(), Error> {
        self.run("renew", checkpoint).await?.map(drop).ok_or(Error::LeaseLost)
    }

    /// If Redis cannot be told, the lease runs out by itself and the next holder starts from an older checkpoint.
    pub async fn release(&self, checkpoint: Option<&Checkpoint>) {
        let _ = self.run("release", checkpoint).await;
    }

    async fn run(&self, action: &str, checkpoint: Option<&Checkpoint>) -> Result<Option<Vec<u8>>, CallError> {
        let checkpoint = checkpoint.and_then(|checkpoint| serde_json::to_string(checkpoint).ok());
        let args = (
            action,
            &self.token,
            LEASE_TTL.as_millis() as u64,
            CHECKPOINT_TTL.as_millis() as u64,
            checkpoint,
        );
        let call = SCRIPT.call(Purpose::Renewal, 0, self.slot, &[&self.keys[0], &self.keys[1]], args);
        cache::send(&self.topology, &call).await
    }
}

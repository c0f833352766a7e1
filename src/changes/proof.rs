//! The records in Redis from which every proxy learns when each rule was last proven to be followed.

use std::time::Duration;

use super::plan::Plan;
use crate::cache::{self, Script, side_key};
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

/// How long a record lives. A proof's age is read from its TTL, so that proxies need not agree on the time.
const RECORD_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How soon another proxy clears a rule, if the one that claimed that task dies. A claim is renewed at each look.
const CLAIM_TTL: Duration = Duration::from_secs(3);

static SCRIPT: Script = Script::new(include_str!("proof.lua"));

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Look,
    /// Says that every commit made before so long ago has been invalidated.
    Prove(Duration),
    /// Says that the rule has fallen back, and asks for the task of clearing it. A fresh proof prevents that.
    Claim,
    /// Says that the claimed clearing is done.
    Cleared,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Record {
    Nothing,
    /// With its age.
    Proof(Duration),
    /// The rule has been cleared, or another proxy is clearing it.
    FallenBack,
    /// The rule has fallen back, and this proxy is to clear it.
    Claimed,
}

pub struct Proofs {
    slot: u16,
    /// By rule. A name holds the digest of all the rule's entries, so a reader that has other entries proves nothing.
    keys: Vec<Vec<u8>>,
    token: String,
    max_lag: Duration,
}

impl Proofs {
    pub fn new(plan: &Plan, key_prefix: &str) -> Self {
        let slot = slot_of(plan.origin.name.as_bytes());
        let key = |digest: &String| side_key(key_prefix, slot, 'e', digest.as_bytes());
        let (keys, token) = (plan.digests.iter().map(key).collect(), format!("{:032x}", fastrand::u128(..)));
        Self { slot, keys, token, max_lag: plan.origin.changes.max_lag }
    }

    /// Takes an action for each rule, and returns each rule's record as it is afterwards.
    pub async fn update(&self, topology: &Topology, actions: &[Action]) -> Result<Vec<Record>, CallError> {
        let word = |action: &Action| match action {
            Action::Look => "look".into(),
            Action::Prove(age) => age.as_millis().to_string(),
            Action::Claim => "claim".into(),
            Action::Cleared => "cleared".into(),
        };
        let times = [CLAIM_TTL, RECORD_TTL, self.max_lag].map(|time| time.as_millis() as u64);
        let args = (&self.token, &times[..], actions.iter().map(word).collect::<Vec<_>>());
        let keys: Vec<_> = self.keys.iter().map(Vec::as_slice).collect();
        let call = SCRIPT.call(Purpose::Renewal, 0, self.slot, &keys, args);
        let record = |result: i64| match result {
            0.. => Record::Proof(Duration::from_millis(result.unsigned_abs())),
            -2 => Record::FallenBack,
            -3 => Record::Claimed,
            _ => Record::Nothing,
        };
        Ok(cache::send::<Vec<i64>>(topology, &call).await?.into_iter().map(record).collect())
    }
}

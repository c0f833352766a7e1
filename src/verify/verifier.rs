//! Fetches the two sides of a comparison. It writes nothing.

use std::sync::Arc;

use bb8_redis::redis;
use bytes::Bytes;

use super::compare::compare;
use super::difference::Difference;
use crate::cache::{Rule, epoch_millis};
use crate::origin::{LoadError, Urgency};
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error(transparent)]
    Redis(#[from] CallError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("the rule has no loader")]
    NoLoader,
    #[error("the loader's value is not text, so no envelope can hold it")]
    NotText,
}

pub struct Verifier {
    topology: Arc<Topology>,
    rule: Arc<Rule>,
    urgency: Urgency,
}

impl Verifier {
    pub fn new(topology: Arc<Topology>, rule: Arc<Rule>, urgency: Urgency) -> Self {
        Self { topology, rule, urgency }
    }

    pub async fn read(&self, key: &[u8]) -> Result<Option<Vec<u8>>, CallError> {
        let command = redis::cmd("GET").arg(key).take();
        self.topology.run(Purpose::Scan, self.rule.config.db, slot_of(key), &command).await
    }

    pub async fn still_holds(&self, key: &[u8], stored: &[u8]) -> Result<bool, CallError> {
        Ok(self.read(key).await?.is_some_and(|now| now == stored))
    }

    /// Loads the key, and tells how the result differs from `stored`.
    pub async fn differences(&self, key: &[u8], stored: &[u8]) -> Result<Vec<Difference>, VerifyError> {
        let (policy, loader) = (self.rule.policy(), self.rule.loader.as_ref().ok_or(VerifyError::NoLoader)?);
        let loaded = match loader.load(key, &self.urgency).await? {
            Some(value) => {
                Some(policy.stored(value, None, epoch_millis(), 0.0).ok_or(VerifyError::NotText)?.bytes)
            }
            None => policy.absent_as_empty.then(Bytes::new),
        };
        Ok(compare(stored, loaded.as_deref(), policy.envelope))
    }
}

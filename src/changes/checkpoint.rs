//! What one reader leaves in Redis for the next. docs/format.md describes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::log::Position;
use crate::telemetry::ClearCause;

/// Says that every change before `position` has been invalidated for these rules on these Redis servers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// `None` once the database has refused to resume from it.
    pub position: Option<Position>,
    /// The run id of each primary.
    pub redis: BTreeSet<String>,
    /// The fingerprint of each rule whose every change is in the log, by its name.
    pub rules: BTreeMap<String, String>,
    /// The same for the rules whose early writers ended before `position`. They have yet to be cleared.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outwaited: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Whether the log has every change of the rule from here on, as long as it has this fingerprint.
    pub fn vouches_for(&self, rule: &str, fingerprint: &String) -> bool {
        self.rules.get(rule).or(self.outwaited.get(rule)) == Some(fingerprint)
    }

    /// Why a rule must be cleared before this checkpoint is true, given that the `saved` one was.
    pub fn cause_to_clear(&self, saved: Option<&Self>, rule: &str) -> Option<ClearCause> {
        let Some(saved) = saved.filter(|saved| saved.rules.contains_key(rule)) else {
            return Some(ClearCause::FirstStart);
        };
        if !saved.redis.is_subset(&self.redis) {
            // A promoted replica, or a server restarted from its disk, may hold keys that were since deleted.
            Some(ClearCause::RedisFailover)
        } else if saved.position != self.position {
            Some(ClearCause::LostPosition)
        } else {
            (saved.rules.get(rule) != self.rules.get(rule)).then_some(ClearCause::SchemaChange)
        }
    }
}

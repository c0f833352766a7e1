//! Tells a load's value from the application's own, also if another proxy or `herdgate warm` loaded it.

use std::time::Duration;

use crate::cache::{self, Fingerprint, Rule, Script, fingerprint, side_key};
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

/// So many fingerprints take about 1.2 MB of Redis's memory.
pub const CAPACITY: usize = 10_000;
/// Fingerprints in one call: too few to hold Redis up.
const PAGE: usize = 500;
/// The register lives for the rule's `ttl` after its last use, but at least so long.
const SHORTEST_LIFE: Duration = Duration::from_secs(3600);

static SCRIPT: Script = Script::new(include_str!("register.lua"));

/// Registers in Redis what this process has loaded since the last call, up to `most` values. Nothing is noted before the
/// first call.
pub async fn share_loads(topology: &Topology, rule: &Rule, most: usize) -> Result<(), CallError> {
    for page in rule.loaded_values().collect(most).chunks(PAGE) {
        update(topology, rule, page, page.len()).await?;
    }
    Ok(())
}

/// Whether a load stored this value. If so, it is registered anew, so that keys that are being read stay known.
pub async fn was_loaded(
    topology: &Topology,
    rule: &Rule,
    key: &[u8],
    value: &[u8],
) -> Result<bool, CallError> {
    let fingerprint = fingerprint(key, value);
    let loaded_here = usize::from(rule.loaded_values().contains(fingerprint));
    Ok(update(topology, rule, &[fingerprint], loaded_here).await? == [true])
}

async fn update(
    topology: &Topology,
    rule: &Rule,
    fingerprints: &[Fingerprint],
    loaded: usize,
) -> Result<Vec<bool>, CallError> {
    let (slot, name) = audit_key(rule, "loaded");
    let life = rule.policy().ttl.max(SHORTEST_LIFE).as_millis() as u64;
    let call =
        SCRIPT.call(Purpose::Scan, rule.config.db, slot, &[&name], (CAPACITY, life, loaded, fingerprints));
    cache::send(topology, &call).await
}

/// The slot and the name of a key that the audit keeps for a rule.
pub(super) fn audit_key(rule: &Rule, what: &str) -> (u16, Vec<u8>) {
    let (slot, subject) = (slot_of(rule.config.name.as_bytes()), format!("{what}:{}", rule.config.name));
    (slot, side_key(rule.key_prefix(), slot, 'a', subject.as_bytes()))
}

//! The index of a rule's keys, by which a change in the database clears the rule without a scan of Redis.

use std::time::Duration;

use crate::cache::call::{Call, Script, millis};
use crate::cache::keys::Key;
use crate::cache::rules::Rule;
use crate::upstream::Purpose;

static INDEX: Script = Script::new(include_str!("index.lua"));

/// Covers the calls around a fetch, and the records that outlast a short `ttl`.
const MARGIN: Duration = Duration::from_secs(60);
/// An index that has expired costs a scan, so it is kept through a quiet night.
const KEPT_AT_LEAST: Duration = Duration::from_secs(24 * 3600);

/// The call that lists `key`, if the rule has an index.
///
/// It comes after the lease is taken and before the fetch. So a clearing that does not find the key began before the
/// fetch, and one that finds it revokes the lease.
pub fn add(rule: &Rule, key: &Key) -> Option<Call> {
    let (slot, index) = rule.index_key()?;
    let life = rule.longest_load() + rule.policy().longest_stay() + MARGIN;
    let args = (&key.name()[..], millis(life), millis(life.max(KEPT_AT_LEAST)));
    Some(INDEX.call(Purpose::Load, key.db(), slot, &[index], args))
}

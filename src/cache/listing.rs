//! Lists keys where a change in the database will look for them. docs/format.md describes the lists.
//!
//! A rule's *index* names all its keys, so that clearing it takes no scan of Redis. A *list of spellings* names the keys
//! that differ from their [folded](super::folding) form, since a changed row tells only that form.

use std::time::Duration;

use super::call::{Call, Redis, Script, millis, parse};
use super::folding::fold_key;
use super::keys::{Key, side_key};
use super::policy::FOREVER;
use super::rules::Rule;
use crate::config::InvalidatedKeys;
use crate::topology::slot_of;
use crate::upstream::{CallError, Purpose};

static SCRIPT: Script = Script::new(include_str!("listing.lua"));

/// Covers the calls around a fetch, and the records that outlast a short `ttl`.
const LOAD_MARGIN: Duration = Duration::from_secs(60);
/// In a Cluster, a key and its list expire by the clocks of two servers.
const CLOCK_MARGIN: Duration = Duration::from_secs(1);
/// An index that has expired costs a scan, so it is kept through a quiet night.
const INDEX_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A sorted set of keys, in their rule's database.
pub struct List {
    pub slot: u16,
    pub name: Vec<u8>,
    /// How long it is kept after a listing, even if it then names no key that lives.
    kept_for: Duration,
}

impl List {
    /// Only a rule that a changed row can clear, as a whole or by some captures, has an index.
    pub fn index(rule: &Rule) -> Option<Self> {
        has_index(rule).then(|| Self::new(rule, 'i', rule.config.name.as_bytes(), INDEX_KEPT_FOR))
    }

    /// The folded form of a key, and the list of the other keys that have that form. `None` if the rule has no such lists.
    pub fn spellings(rule: &Rule, key: &[u8]) -> Option<(Vec<u8>, Self)> {
        let folded = has_spellings(rule).then(|| fold_key(&rule.config.pattern, key))??;
        let list = Self::new(rule, 'v', &folded, Duration::ZERO);
        Some((folded, list))
    }

    fn new(rule: &Rule, purpose: char, subject: &[u8], kept_for: Duration) -> Self {
        let slot = slot_of(subject);
        Self { slot, name: side_key(rule.key_prefix(), slot, purpose, subject), kept_for }
    }

    fn all_for(rule: &Rule, key: &[u8]) -> impl Iterator<Item = Self> {
        let spellings = Self::spellings(rule, key).filter(|(folded, _)| folded != key);
        Self::index(rule).into_iter().chain(spellings.map(|(_, list)| list))
    }

    fn add(&self, key: &Key, stay: Duration, own_score: Option<i64>) -> Call {
        // The script's numbers are exact only for about two hundred years from now.
        let stay = millis(stay.min(FOREVER) + CLOCK_MARGIN);
        let args = (&key.name()[..], stay, self.kept_for.as_millis() as u64, own_score);
        SCRIPT.call(Purpose::Load, key.db(), self.slot, &[&self.name], args)
    }
}

fn has_index(rule: &Rule) -> bool {
    rule.config.invalidate.iter().any(|entry| match &entry.keys {
        InvalidatedKeys::All => true,
        InvalidatedKeys::Columns(columns) => columns.len() < rule.config.pattern.captures().len(),
        InvalidatedKeys::Query { .. } => false,
    })
}

/// Whether a changed row can name a whole key that has text in it. A number or a UUID has only one spelling.
fn has_spellings(rule: &Rule) -> bool {
    let captures = rule.config.pattern.captures();
    let names_keys = rule.config.invalidate.iter().any(|entry| match &entry.keys {
        InvalidatedKeys::All => false,
        InvalidatedKeys::Columns(columns) => columns.len() == captures.len(),
        InvalidatedKeys::Query { .. } => true,
    });
    names_keys && captures.iter().any(|capture| capture.kind.is_text())
}

/// Whether [`listings`] has any call for the key.
#[inline]
pub fn is_listed(rule: &Rule, key: &[u8]) -> bool {
    !rule.config.invalidate.is_empty() && (has_index(rule) || List::all_for(rule, key).next().is_some())
}

/// The calls that list a key which a client has written. `stay` is its TTL, if it has one. They never shorten a listing,
/// so they may reach Redis in any order.
pub fn listings(rule: &Rule, key: &Key, stay: Option<Duration>) -> Vec<Call> {
    List::all_for(rule, key.name()).map(|list| list.add(key, stay.unwrap_or(FOREVER), None)).collect()
}

/// Lists the key of a load, in one list after another.
pub struct Listing {
    /// Each list, with the score that this load gave the key there.
    lists: Vec<(List, Option<i64>)>,
    stay: Duration,
}

impl Listing {
    /// `None` if the key belongs in no list.
    ///
    /// It comes after the lease is taken and before the fetch. So an invalidation that does not find the key began before
    /// the fetch, and one that finds it revokes the lease.
    pub fn before_fetch(rule: &Rule, key: &Key) -> Option<Self> {
        let lists: Vec<_> = List::all_for(rule, key.name()).map(|list| (list, None)).collect();
        let stay = rule.longest_load() + rule.policy().longest_stay() + LOAD_MARGIN;
        (!lists.is_empty()).then_some(Self { lists, stay })
    }

    /// Takes back most of a finished listing, once Redis has accepted that the load leaves nothing for longer than
    /// `stay`. Otherwise a flood of keys that do not exist would fill the lists for the whole `ttl`.
    pub fn shortened(self, stay: Duration) -> Self {
        Self { stay, ..self }
    }

    pub async fn run(mut self, redis: &dyn Redis, key: &Key) -> Result<Self, CallError> {
        for (list, own_score) in &mut self.lists {
            *own_score = Some(parse(redis.call(list.add(key, self.stay, *own_score)).await)?);
        }
        Ok(self)
    }
}

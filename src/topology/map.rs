//! A snapshot of which server holds which keys.

use std::sync::{Arc, LazyLock};

pub use redis_protocol::redis_keyslot as slot_of;

use crate::command::Table;
use crate::upstream::Node;

pub const SLOTS: usize = 16384;

#[derive(Clone)]
pub struct Map {
    pub version: u64,
    /// In the order of their ids, which all proxies agree on and resharding leaves alone. Empty while Redis has not been found.
    pub primaries: Vec<Arc<Node>>,
    /// For a Cluster, each slot's index in `primaries`. Empty otherwise.
    pub(super) owners: Vec<u16>,
    /// The index of the primary on which new clients get their home connection.
    pub(super) entry: usize,
    /// For a Cluster, a digest of which nodes are primaries.
    pub roster: u8,
    pub commands: Arc<Table>,
}

impl Map {
    pub(super) fn empty(commands: Arc<Table>) -> Self {
        Self { version: 0, primaries: Vec::new(), owners: Vec::new(), entry: 0, roster: 0, commands }
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    #[inline]
    pub fn entry(&self) -> Option<&Arc<Node>> {
        self.primaries.get(self.entry)
    }

    /// A slot that no one serves goes to the entry node, which says so in Redis's words.
    #[inline]
    pub fn owner(&self, slot: u16) -> Option<&Arc<Node>> {
        self.owners
            .get(usize::from(slot))
            .and_then(|&index| self.primaries.get(usize::from(index)))
            .or(self.entry())
    }

    pub fn has(&self, node: &Node) -> bool {
        self.primaries.iter().any(|primary| primary.id == node.id)
    }

    pub(super) fn same_as(&self, other: &Self) -> bool {
        self.primaries.iter().map(|node| node.id).eq(other.primaries.iter().map(|node| node.id))
            && (self.entry, self.roster, &self.owners) == (other.entry, other.roster, &other.owners)
            && Arc::ptr_eq(&self.commands, &other.commands)
    }
}

/// The smallest number whose decimal form hashes to `slot`. Side keys are named by it, so it must never change.
pub fn tag_for(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![u32::MAX; SLOTS];
        let (mut left, mut number) = (SLOTS, 0);
        while left > 0 {
            let tag = &mut tags[usize::from(slot_of(itoa::Buffer::new().format(number).as_bytes()))];
            if *tag == u32::MAX {
                *tag = number;
                left -= 1;
            }
            number += 1;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS as u16 {
            assert_eq!(slot_of(format!("p:{{{}}}l:a{{b}}", tag_for(slot)).as_bytes()), slot);
        }
    }

    /// The slots are what `CLUSTER KEYSLOT` gives.
    #[test]
    fn odd_braces_hash_as_in_redis() {
        assert_eq!(slot_of(b"foo"), 12182);
        for key in [&b"{foo}"[..], b"a{foo}b{bar}", b"}{foo}", b"\xff{foo}"] {
            assert_eq!(slot_of(key), 12182, "{}", key.escape_ascii());
        }
        for key in [&b"{}{foo}"[..], b"{foo", b"{{foo}}", b"foo{", b""] {
            assert_ne!(slot_of(key), 12182, "{}", key.escape_ascii());
        }
    }
}

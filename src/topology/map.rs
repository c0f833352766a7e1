//! A snapshot of which server holds which keys.

use std::sync::{Arc, LazyLock};

pub use redis_protocol::redis_keyslot as slot_of;

use super::redirect::{Redirect, UNKNOWN_HOST};
use crate::command::Table;
use crate::config::Address;
use crate::upstream::Node;

pub const SLOTS: usize = 16384;

#[derive(Clone)]
pub struct Map {
    version: u64,
    primaries: Vec<Arc<Node>>,
    /// For a Cluster, each slot's index in `primaries`. It is empty otherwise.
    owners: Vec<u16>,
    /// The index of the default node in `primaries`.
    default_node: usize,
    primaries_digest: u8,
    commands: Arc<Table>,
}

impl Map {
    /// The map while Redis has not been found.
    pub fn empty() -> Self {
        let commands = Arc::new(Table::builtin());
        Self {
            version: 0,
            primaries: Vec::new(),
            owners: Vec::new(),
            default_node: 0,
            primaries_digest: 0,
            commands,
        }
    }

    #[cfg(test)]
    pub fn single(node: Arc<Node>) -> Self {
        let mut map = Self::empty();
        map.set_single(Some(node));
        map
    }

    /// `owner` gives each slot's index in `primaries`.
    #[cfg(test)]
    pub fn cluster(primaries: Vec<Arc<Node>>, owner: impl Fn(u16) -> usize) -> Self {
        let mut map = Self::empty();
        map.set_cluster(primaries, (0..SLOTS as u16).map(|slot| owner(slot) as u16).collect(), 0, None);
        map
    }

    pub fn with_version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// A number that grows with each change.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The primaries in the order of their Cluster ids, which all proxies agree on and resharding leaves alone.
    #[inline]
    pub fn primaries(&self) -> &[Arc<Node>] {
        &self.primaries
    }

    /// For a Cluster, a digest of which nodes are primaries, by which a SCAN cursor shows that they changed.
    pub fn primaries_digest(&self) -> u8 {
        self.primaries_digest
    }

    #[inline]
    pub fn commands(&self) -> &Arc<Table> {
        &self.commands
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The primary to which a new client is connected, and which gets the commands that have no keys.
    #[inline]
    pub fn default_node(&self) -> Option<&Arc<Node>> {
        self.primaries.get(self.default_node)
    }

    /// A slot that no one serves goes to the default node, which says so in Redis's words.
    #[inline]
    pub fn owner(&self, slot: u16) -> Option<&Arc<Node>> {
        self.owners
            .get(usize::from(slot))
            .and_then(|&index| self.primaries.get(usize::from(index)))
            .or(self.default_node())
    }

    pub fn has(&self, node: &Node) -> bool {
        self.primaries.iter().any(|primary| primary.id() == node.id())
    }

    /// Reads the detail of a MOVED or ASK error that came from `sender`.
    pub fn redirect(&self, code: &str, detail: &str, sender: &Address) -> Option<Redirect> {
        let mut redirect = Redirect::parse(code, detail, sender).filter(|it| usize::from(it.slot) < SLOTS)?;
        if let Address::Tcp { host, port } = &redirect.address
            && host == UNKNOWN_HOST
        {
            redirect.address = self.guess_target(&redirect, *port, sender).clone();
        }
        Some(redirect)
    }

    /// Finds the node behind a redirect that gives only its port. A wrong guess only earns another redirect, and so
    /// does asking the sender again, by when the map has been read anew.
    fn guess_target<'a>(&'a self, redirect: &Redirect, port: u16, sender: &'a Address) -> &'a Address {
        let fits = |address: &&Address| {
            *address != sender && matches!(address, Address::Tcp { port: its_port, .. } if *its_port == port)
        };
        let owner = self.owner(redirect.slot).filter(|_| !redirect.asking).map(|node| node.address());
        let candidates: Vec<_> = self.primaries.iter().map(|node| node.address()).filter(fits).collect();
        owner.filter(fits).or_else(|| fastrand::choice(candidates)).unwrap_or(sender)
    }

    pub(super) fn set_single(&mut self, primary: Option<Arc<Node>>) {
        self.set_cluster(primary.into_iter().collect(), Vec::new(), 0, None);
    }

    /// The default node is the one with the id `preferred`, or else the first.
    pub(super) fn set_cluster(
        &mut self,
        primaries: Vec<Arc<Node>>,
        owners: Vec<u16>,
        digest: u8,
        preferred: Option<u64>,
    ) {
        self.default_node = primaries.iter().position(|node| Some(node.id()) == preferred).unwrap_or(0);
        (self.primaries, self.owners, self.primaries_digest) = (primaries, owners, digest);
    }

    pub(super) fn set_commands(&mut self, commands: Table) {
        self.commands = Arc::new(commands);
    }

    pub(super) fn same_as(&self, other: &Self) -> bool {
        self.primaries.iter().map(|node| node.id()).eq(other.primaries.iter().map(|node| node.id()))
            && (self.default_node, self.primaries_digest, &self.owners)
                == (other.default_node, other.primaries_digest, &other.owners)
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

    fn target(map: &Map, code: &str, detail: &str) -> Option<String> {
        let sender = Address::Tcp { host: "sender".into(), port: 1 };
        map.redirect(code, detail, &sender).map(|redirect| redirect.address.to_string())
    }

    #[test]
    fn a_redirect_names_a_host_or_means_the_senders() {
        let map = Map::single(Node::for_test(1));
        for (detail, expected) in [("7 ::1:2\r\n", "[::1]:2"), ("7 :2", "sender:2"), ("7 b:2", "b:2")] {
            assert_eq!(target(&map, "ASK", detail).unwrap(), expected);
        }
        for (code, detail) in [("MOVED", "house"), ("ERR", "7 b:2"), ("MOVED", "16384 b:2")] {
            assert_eq!(target(&map, code, detail), None);
        }
    }

    #[test]
    fn a_redirect_to_an_unknown_host_goes_by_the_map() {
        let map = Map::cluster([1, 2, 3].map(Node::for_test).into(), |slot| usize::from(slot % 3));
        assert_eq!(target(&map, "MOVED", "1 ?:2").unwrap(), "127.0.0.1:2");
        assert_eq!(target(&map, "ASK", "1 ?:3").unwrap(), "127.0.0.1:3");
        assert_eq!(
            target(&map, "ASK", "1 ?:4").unwrap(),
            "sender:1",
            "asked again until the map knows better"
        );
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

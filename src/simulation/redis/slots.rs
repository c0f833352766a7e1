//! Which server of a Cluster has a key, and what the others say when they are asked for it.
//!
//! All servers keep their keys in one `Keyspace`, so to move a key is only to change who answers for it.

use std::collections::BTreeMap;

use super::keyspace::Keyspace;
use super::reply::Reply;
use crate::topology::slot_of;

struct Migration {
    slot: u16,
    target: usize,
    /// The keys that are still on the slot's owner.
    left: Vec<Vec<u8>>,
}

pub struct Slots {
    servers: usize,
    /// The slots that have moved since the start.
    moved: BTreeMap<u16, usize>,
    migration: Option<Migration>,
}

impl Slots {
    pub fn new(servers: usize) -> Self {
        Self { servers, moved: BTreeMap::new(), migration: None }
    }

    pub fn owner(&self, slot: u16) -> usize {
        self.moved.get(&slot).copied().unwrap_or(usize::from(slot) % self.servers)
    }

    /// The server that a key is on, or would be put on.
    pub fn holder(&self, key: &[u8]) -> usize {
        let slot = slot_of(key);
        let has_left = |it: &&Migration| it.slot == slot && it.left.iter().all(|left| left != key);
        self.migration.as_ref().filter(has_left).map_or(self.owner(slot), |migration| migration.target)
    }

    /// The error with which `server` turns away a command on these keys, if it does. A server's port is its index.
    pub fn refusal(&mut self, server: usize, keys: &[&[u8]], asking: bool, data: &Keyspace) -> Option<Reply> {
        let slot = slot_of(keys.first().filter(|_| self.servers > 1)?);
        assert!(keys.iter().all(|key| slot_of(key) == slot), "a command spans slots");
        let owner = self.owner(slot);
        let redirect = |code, port| Some(Reply::Error(format!("{code} {slot} 127.0.0.1:{port}")));
        let try_again = || Reply::Error("TRYAGAIN Multiple keys request during rehashing of slot".into());
        let Some(migration) = self.migration.as_mut().filter(|migration| migration.slot == slot) else {
            return if server == owner { None } else { redirect("MOVED", owner) };
        };
        migration.left.retain(|key| data.has(key));
        let left = keys.iter().filter(|key| migration.left.iter().any(|left| left == *key)).count();
        if server == owner {
            return if left == 0 {
                redirect("ASK", migration.target)
            } else {
                (left < keys.len()).then(try_again)
            };
        }
        if server != migration.target || !asking {
            return redirect("MOVED", owner);
        }
        let several = keys.iter().any(|key| *key != keys[0]);
        (several && (left > 0 || !keys.iter().all(|key| data.has(key)))).then(try_again)
    }

    /// Begins to move a slot, unless it has moved before: order is not promised if a slot comes back to a server.
    pub fn begin_migration(&mut self, slot: u16, data: &Keyspace) -> bool {
        if self.migration.is_some() || self.moved.contains_key(&slot) {
            return false;
        }
        let target = (self.owner(slot) + fastrand::usize(1..self.servers)) % self.servers;
        let mut left: Vec<_> = data.names().filter(|key| slot_of(key) == slot).cloned().collect();
        fastrand::shuffle(&mut left);
        self.migration = Some(Migration { slot, target, left });
        true
    }

    /// Moves one key or, if none is left, the slot itself. The result says whether the migration goes on.
    pub fn continue_migration(&mut self) -> bool {
        if let Some(done) = self.migration.take_if(|migration| migration.left.pop().is_none()) {
            self.moved.insert(done.slot, done.target);
        }
        self.migration.is_some()
    }
}

//! Gathers the client-filled keys that a worker's clients wrote in one round, so that one task ends their builds.
//!
//! Most written keys have no build, and one command to Redis shows that for all of them.

use crate::session::{ClientId, Keys};

/// A longer list gains nothing from company, and would make others' readers wait behind it.
const MOST_KEYS: usize = 32;

#[derive(Default)]
pub struct Written {
    clients: Vec<ClientId>,
    keys: Keys,
}

impl Written {
    /// Whether keys may share a task, and so its failure. With `refresh_ahead`, that would fail the write.
    pub fn takes(keys: &Keys) -> bool {
        keys.len() <= MOST_KEYS && keys.iter().all(|(rule, _)| !rule.policy().refresh_ahead)
    }

    pub fn add(&mut self, client: ClientId, keys: &Keys) {
        self.clients.push(client);
        self.keys.extend(keys.iter());
    }

    /// Takes the clients and their keys, if there are any.
    #[inline]
    pub fn take(&mut self) -> Option<(Vec<ClientId>, Keys)> {
        (!self.clients.is_empty())
            .then(|| (std::mem::take(&mut self.clients), std::mem::take(&mut self.keys)))
    }
}

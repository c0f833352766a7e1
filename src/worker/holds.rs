//! The clients whose first replies to a pipeline wait a moment for the rest. Does no I/O.
//!
//! The nodes of a Cluster answer at different times, so without the wait a client is written to once for each node.

use std::time::{Duration, Instant};

use crate::session::ClientId;

/// The longest wait. After it the replies that are ready are written, since a node may be stuck.
const PATIENCE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Holds {
    /// A client stays listed after its last reply has come. Releasing it then finds nothing to write.
    clients: Vec<ClientId>,
    until: Option<Instant>,
}

impl Holds {
    #[inline]
    pub fn add(&mut self, client: ClientId, now: Instant) {
        self.clients.push(client);
        self.until.get_or_insert(now + PATIENCE);
    }

    /// How long the worker may sleep.
    #[inline]
    pub fn timeout(&self, now: Instant) -> Option<Duration> {
        self.until.map(|until| until.saturating_duration_since(now))
    }

    /// Adds the clients that must now be written to.
    #[inline]
    pub fn release(&mut self, now: Instant, due: &mut Vec<ClientId>) {
        if self.until.take_if(|until| *until <= now).is_some() {
            due.append(&mut self.clients);
        }
    }
}

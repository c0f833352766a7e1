//! While a worker is short of memory, its clients take turns to send large requests. Small ones are always read.
//!
//! A request is held whole until it is sent, so reading all of them a little at a time would finish none.

use std::collections::VecDeque;
use std::time::Instant;

use super::arena::ClientId;

/// Fewer bytes than this are no progress, or a trickle could keep a turn for ever.
const LEAST_BYTES: usize = 64 * 1024;

struct Holder {
    client: ClientId,
    /// What it has sent since this time.
    bytes: usize,
    since: Instant,
}

#[derive(Default)]
pub struct Uploads {
    holder: Option<Holder>,
    waiting: VecDeque<ClientId>,
}

impl Uploads {
    #[inline]
    pub fn is_held_by(&self, client: ClientId) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.client == client)
    }

    /// Whether it is this client's turn. If not, [`Self::pass`] gives it one later.
    pub fn claim(&mut self, client: ClientId, now: Instant) -> bool {
        let holder = self.holder.get_or_insert(Holder { client, bytes: 0, since: now });
        self.waiting.extend((holder.client != client).then_some(client));
        holder.client == client
    }

    #[inline]
    pub fn note_input(&mut self, client: ClientId, count: usize, now: Instant) {
        if let Some(holder) = self.holder.as_mut().filter(|holder| holder.client == client) {
            holder.bytes += count;
            if holder.bytes >= LEAST_BYTES {
                (holder.bytes, holder.since) = (0, now);
            }
        }
    }

    /// The client that has the turn, if others wait for it and it has made no progress since this time.
    pub fn stalled_since(&self, time: Instant) -> Option<ClientId> {
        self.holder.as_ref().filter(|it| !self.waiting.is_empty() && it.since < time).map(|it| it.client)
    }

    /// Ends the present turn, and gives the client that has the next.
    pub fn pass(&mut self, now: Instant) -> Option<ClientId> {
        self.holder = self.waiting.pop_front().map(|client| Holder { client, bytes: 0, since: now });
        self.holder.as_ref().map(|holder| holder.client)
    }
}

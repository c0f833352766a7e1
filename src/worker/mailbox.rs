//! How other threads reach a worker.

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::session::{ClientId, ConnectionId, Event};
use crate::upstream::{DialError, Opened, Socket};

/// An accepted connection on its way to a worker.
pub struct Newcomer {
    pub socket: Socket,
    /// It is served only if Redis asks it for a password.
    pub needs_password: bool,
    /// Its place among `limits.max_clients`.
    pub permit: OwnedSemaphorePermit,
}

pub enum Message {
    Client(Box<Newcomer>),
    /// The map or the rules have changed.
    Refresh,
    Dialled(ConnectionId, Box<Result<Opened, DialError>>),
    /// It is time for housekeeping.
    Tick,
    Event(ClientId, Event),
    /// A client's socket that was being closed is gone.
    Closed,
    /// Finish what is in flight, then stop.
    Drain,
    /// Stop at once.
    Stop,
}

/// It has no bound itself, since each message answers something that has.
pub struct Mailbox {
    queue: Mutex<Vec<Message>>,
    waker: mio::Waker,
}

impl Mailbox {
    pub fn new(waker: mio::Waker) -> Self {
        Self { queue: Mutex::default(), waker }
    }

    pub fn send(&self, message: Message) {
        let first = {
            let mut queue = self.queue.lock();
            queue.push(message);
            queue.len() == 1
        };
        if first && let Err(error) = self.waker.wake() {
            tracing::error!("cannot wake a worker: {error}");
        }
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.queue.lock())
    }
}

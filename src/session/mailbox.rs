//! How other threads reach a worker.

use parking_lot::Mutex;

use super::Newcomer;
use super::arena::Id;
use crate::cache::Answer;
use crate::upstream::{DialError, Opened};

pub enum Message {
    Client(Box<Newcomer>),
    /// The map or the rules have changed.
    Refresh,
    Dialled(Id, Result<Opened, DialError>),
    /// It is time for housekeeping.
    Sweep,
    News(Id, News),
    /// Finish what is in flight, then stop.
    Drain,
}

/// The end of something that a client waited for.
pub enum News {
    Loaded {
        seq: u64,
        part: usize,
        answer: Answer,
    },
    /// Leases are revoked for so many bytes of input; or here is the error reply for the write.
    Revoked(Result<usize, Vec<u8>>),
    Surveyed,
    /// Whether the node that closed the client's home is still there.
    Checked {
        alive: bool,
    },
    RetryDue,
}

/// Not bounded itself: each message answers something that is.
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

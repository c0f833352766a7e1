//! Brings a worker the events of its sockets and the results of its tasks.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use crate::session::{ClientId, ConnectionId, Event};
use crate::simulation::network::Socket;

#[derive(Clone, Copy)]
pub enum Token {
    Client(ClientId),
    Connection(ConnectionId),
}

pub enum Message {
    Client(Socket),
    Ready(Token),
    /// The socket and the answers to the login's questions, unless Redis is down.
    Dialled(ConnectionId, Option<(Socket, Vec<Vec<u8>>)>),
    Event(ClientId, Event),
    /// The map or the rules may have changed.
    Refresh,
    Tick,
    Drain,
}

#[derive(Default)]
pub struct Mailbox {
    messages: Mutex<Vec<Message>>,
    worker: Mutex<Option<Waker>>,
}

impl Mailbox {
    pub fn register(&self, worker: Waker) {
        *self.worker.lock() = Some(worker);
    }

    pub fn send(&self, message: Message) {
        self.messages.lock().push(message);
        self.worker.lock().iter().for_each(Waker::wake_by_ref);
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock())
    }

    /// A waker that sends `Message::Ready`.
    pub fn waker(self: &Arc<Self>, token: Token) -> Waker {
        Arc::new(Readiness(self.clone(), token)).into()
    }
}

struct Readiness(Arc<Mailbox>, Token);

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.0.send(Message::Ready(self.1));
    }
}

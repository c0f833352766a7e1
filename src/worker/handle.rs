//! Starts a worker, and talks to it from other threads.

use std::io;
use std::sync::Arc;

use mio::{Poll, Waker};
use tokio::sync::oneshot;

use super::event_loop::{EventLoop, MAIL};
use super::mailbox::{Mailbox, Message, Newcomer};
use super::tasks::Shared;
use crate::session::TICK;

#[derive(Clone)]
pub struct WorkerHandle(Arc<Mailbox>);

impl WorkerHandle {
    /// The receiver tells when the worker has stopped.
    pub fn spawn(
        shared: Arc<Shared>,
        number: usize,
    ) -> io::Result<(Self, oneshot::Receiver<io::Result<()>>)> {
        let poll = Poll::new()?;
        let mailbox = Arc::new(Mailbox::new(Waker::new(poll.registry(), MAIL)?));
        // A time-out on each wait for events would cost the kernel a timer each time.
        let ticked = Arc::downgrade(&mailbox);
        shared.runtime.spawn(async move {
            while let Some(mailbox) = ticked.upgrade() {
                mailbox.send(Message::Tick);
                tokio::time::sleep(TICK).await;
            }
        });
        let ((done, stopped), own) = (oneshot::channel(), mailbox.clone());
        std::thread::Builder::new()
            .name(format!("worker-{number}"))
            .spawn(move || done.send(EventLoop::new(shared, own, poll).run()))?;
        Ok((Self(mailbox), stopped))
    }

    pub fn serve(&self, newcomer: Newcomer) {
        self.0.send(Message::Client(Box::new(newcomer)));
    }

    /// Makes it take up the current map and rules.
    pub fn refresh(&self) {
        self.0.send(Message::Refresh);
    }

    pub fn drain(&self) {
        self.0.send(Message::Drain);
    }

    /// Closes its clients, whatever they are still owed. It takes no message that is sent after this.
    pub fn stop(&self) {
        self.0.send(Message::Stop);
    }
}

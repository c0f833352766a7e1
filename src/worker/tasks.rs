//! Carries out the actions of sessions that take time, and brings their results back through the mailbox.

use std::sync::Arc;
use std::time::Duration;

use super::mailbox::{Mailbox, Message};
use crate::cache::Cache;
use crate::config;
use crate::session::{Action, Event};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::upstream::Socket;

/// How long a new client waits for Redis to be looked for.
const SEARCH_PATIENCE: Duration = Duration::from_millis(250);
/// How long a closed client is given to take its last replies while it goes on sending.
const CLOSE_PATIENCE: Duration = Duration::from_secs(30);

/// What all workers share.
pub struct Shared {
    pub server: config::Server,
    /// The file's limits, lowered to what the process has memory for.
    pub limits: config::Limits,
    pub topology: Arc<Topology>,
    pub cache: Arc<Cache>,
    pub metrics: Arc<Metrics>,
    pub runtime: tokio::runtime::Handle,
}

pub struct Tasks {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
}

impl Tasks {
    pub fn new(shared: Arc<Shared>, mailbox: Arc<Mailbox>) -> Self {
        Self { shared, mailbox }
    }

    /// Starts any action but those on sockets, which the event loop has.
    #[inline]
    pub fn start(&mut self, action: Action) {
        let Shared { cache, topology, .. } = &*self.shared;
        match action {
            Action::Cache(client, job) => {
                let mailbox = self.mailbox.clone();
                cache
                    .jobs
                    .start(job, move |report| mailbox.send(Message::Event(client, Event::Cache(report))));
            }
            Action::Dial { connection, node, login } => {
                self.spawn(
                    async move { Some(Message::Dialled(connection, Box::new(login.open(&node).await))) },
                );
            }
            Action::CheckTopology => topology.request_check(),
            Action::FindRedis(client) => {
                let topology = topology.clone();
                self.spawn(async move {
                    let _ = tokio::time::timeout(SEARCH_PATIENCE, topology.recheck()).await;
                    Some(Message::Event(client, Event::Searched))
                });
            }
            Action::CheckNode(client, node) => {
                let topology = topology.clone();
                self.spawn(async move {
                    let alive = node.is_alive().await;
                    if !alive {
                        topology.recheck().await;
                    }
                    Some(Message::Event(client, Event::NodeChecked { alive }))
                });
            }
            Action::StartTimer(client, time) => self.spawn(async move {
                tokio::time::sleep(time).await;
                Some(Message::Event(client, Event::Timer))
            }),
            Action::Disconnect(_) | Action::Close(_) => {}
        }
    }

    /// Closes a client's socket in the background, and reports `Message::Closed`. `place` is held until then.
    pub fn close_gently(&self, socket: Socket, linger: Duration, place: impl Send + 'static) {
        self.spawn(async move {
            // An error means that the client has gone, which is all that was waited for.
            let _ = tokio::time::timeout(CLOSE_PATIENCE, socket.close_gently(linger)).await;
            drop(place);
            Some(Message::Closed)
        });
    }

    fn spawn(&self, task: impl Future<Output = Option<Message>> + Send + 'static) {
        let mailbox = self.mailbox.clone();
        self.shared.runtime.spawn(async move { task.await.map(|message| mailbox.send(message)) });
    }
}

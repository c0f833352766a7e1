//! Carries out the actions of sessions that take time, and brings their results back through the mailbox.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tracing::warn;

use super::mailbox::{Mailbox, Message};
use super::written::Written;
use crate::cache::{Cache, Fill, FillWait};
use crate::config;
use crate::resp::encode;
use crate::session::{Action, ClientId, Event, Failure, FollowUp, Keys, Place, Reader};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::upstream::{CallError, Socket};

/// How long a new client waits for Redis to be looked for.
const SEARCH_PATIENCE: Duration = Duration::from_millis(250);
/// How long a closed client is given to take its last replies while it goes on sending.
const CLOSE_PATIENCE: Duration = Duration::from_secs(30);
/// So many keys of one write are handed to the cache at once, where each takes several times its own size.
const KEYS_AT_ONCE: usize = 4096;

/// What all workers share.
pub struct Shared {
    pub server: config::Server,
    pub topology: Arc<Topology>,
    pub cache: Arc<Cache>,
    pub metrics: Arc<Metrics>,
    pub runtime: tokio::runtime::Handle,
}

pub struct Tasks {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    /// The readers that wait for a client-filled key. Dropping an entry takes its reader off the cache's list.
    waits: HashMap<(ClientId, Place), FillWait>,
    written: Written,
}

impl Tasks {
    pub fn new(shared: Arc<Shared>, mailbox: Arc<Mailbox>) -> Self {
        Self { shared, mailbox, waits: HashMap::default(), written: Written::default() }
    }

    /// Starts any action but those on sockets, which the event loop has. `flush` must follow.
    #[inline]
    pub fn start(&mut self, action: Action) {
        let Shared { cache, topology, .. } = &*self.shared;
        match action {
            Action::NoteWrite { rule, key } => cache.note_write(&rule, &key),
            Action::NoteFlush => cache.note_flush(),
            Action::Refresh { rule, key, margin } => cache.refresh(&rule, &key, margin),
            Action::Load(Reader { client, place, rule, key }) => {
                let mailbox = self.mailbox.clone();
                cache.read(&rule, &key, move |answer| {
                    mailbox.send(Message::Event(client, Event::Loaded(place, answer)))
                });
            }
            Action::ReadOldValue(Reader { client, place, rule, key }) => {
                let cache = cache.clone();
                self.spawn(async move {
                    Some(Message::Event(client, Event::OldValue(place, cache.old_value(&rule, &key).await)))
                });
            }
            Action::AwaitFill(reader) => {
                let wait = cache.await_fill(&reader.rule, &reader.key, self.report_fill(&reader));
                self.waits.insert((reader.client, reader.place), wait);
            }
            Action::ClaimRefresh(reader) => {
                let wait = cache.claim_refresh(&reader.rule, &reader.key, self.report_fill(&reader));
                self.waits.insert((reader.client, reader.place), wait);
            }
            Action::StopWaiting(client, place) => drop(self.waits.remove(&(client, place))),
            Action::Revoke(client, keys) => {
                let work = write_work(cache.clone(), FollowUp::Revoke, keys);
                self.spawn(async move { Some(Message::Event(client, Event::Revoked(work.await))) });
            }
            // In a Cluster each key needs a command of its own, and one node's failure must not affect another's keys.
            Action::FollowUp(client, FollowUp::EndBuilds, keys)
                if Written::takes(&keys) && !topology.map().is_cluster() =>
            {
                self.written.add(client, &keys);
            }
            Action::FollowUp(client, work, keys) => {
                let work = write_work(cache.clone(), work, keys);
                self.spawn(async move { Some(Message::Event(client, Event::FollowedUp(work.await))) });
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

    /// Starts the work that `start` has gathered.
    #[inline]
    pub fn flush(&mut self) {
        let Some((clients, keys)) = self.written.take() else { return };
        let work = write_work(self.shared.cache.clone(), FollowUp::EndBuilds, keys);
        let mailbox = self.mailbox.clone();
        self.shared.runtime.spawn(async move {
            let result = work.await;
            for client in clients {
                mailbox.send(Message::Event(client, Event::FollowedUp(result.clone())));
            }
        });
    }

    /// Forgets a reader that has had its last answer.
    pub fn note(&mut self, client: ClientId, event: &Event) {
        if let Event::Filled(place, Fill::Build | Fill::Value(_) | Fill::Miss) = event {
            self.waits.remove(&(client, *place));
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

    fn report_fill(&self, reader: &Reader) -> impl Fn(Fill) + Send + Sync + 'static {
        let (mailbox, client, place) = (self.mailbox.clone(), reader.client, reader.place);
        move |fill| mailbox.send(Message::Event(client, Event::Filled(place, fill)))
    }

    fn spawn(&self, task: impl Future<Output = Option<Message>> + Send + 'static) {
        let mailbox = self.mailbox.clone();
        self.shared.runtime.spawn(async move { task.await.map(|message| mailbox.send(message)) });
    }
}

async fn write_work(cache: Arc<Cache>, work: FollowUp, keys: Keys) -> Result<(), Failure> {
    for start in (0..keys.len()).step_by(KEYS_AT_ONCE) {
        let batch = (start..keys.len().min(start + KEYS_AT_ONCE)).map(|index| keys.get(index));
        let batch = batch.map(|(rule, key)| (rule.clone(), Bytes::copy_from_slice(key))).collect();
        let result = match work {
            FollowUp::EndBuilds => cache.end_builds(batch).await,
            FollowUp::Revoke => cache.revoke(batch).await,
            FollowUp::Invalidate => cache.invalidate(batch).await,
        };
        result.map_err(|error| match error {
            CallError::Refused { code, detail } if code != "MOVED" && code != "ASK" => Failure::Refused(encode::error(format!("{code} {detail}"))),
            error => {
                warn!("a write fails, since Redis cannot be told to end the loads and builds of its keys: {error}");
                Failure::Unreachable
            }
        })?;
    }
    Ok(())
}

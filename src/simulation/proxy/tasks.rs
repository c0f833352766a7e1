//! Stands in for the worker's `Tasks`. It also checks how long readers wait for builds.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use super::control::Control;
use super::mailbox::{Mailbox, Message};
use crate::cache::Fill;
use crate::cache::core::{FillReply, LoadReply, Ticket};
use crate::session::{Action, ClientId, Event, Failure, FollowUp, Keys, Place, Reader};
use crate::simulation::chance::{latency, millis};
use crate::simulation::checks::Trouble;
use crate::simulation::executor::{instant, now, sleep, spawn};
use crate::simulation::redis;
use crate::simulation::scenario::FILL_TIMEOUT;
use crate::simulation::trace::{brief, note};
use crate::simulation::world::World;

/// The most by which a worker is late in taking a message, if it is not frozen.
const LATENESS: Duration = Duration::from_millis(10);

pub struct Tasks {
    world: Rc<World>,
    control: Rc<Control>,
    cache: Rc<Cache>,
    mailbox: Arc<Mailbox>,
    /// The readers of client-filled keys, and since when they wait.
    waits: BTreeMap<(ClientId, Place), (Ticket, Duration)>,
}

impl Tasks {
    pub fn new(world: Rc<World>, control: Rc<Control>, cache: Rc<Cache>, mailbox: Arc<Mailbox>) -> Self {
        Self { world, control, cache, mailbox, waits: BTreeMap::new() }
    }

    pub fn start(&mut self, action: Action) {
        let (cache, world) = (&self.cache, self.world.clone());
        match action {
            Action::NoteWrite { rule, key } => cache.flights().note_write(rule.config.db, &key),
            Action::NoteFlush => cache.flights().note_flush(),
            Action::Refresh { rule, key, margin } => {
                let admission = cache.flights().refresh(&rule, &key, margin);
                cache.admit(admission);
            }
            Action::Load(Reader { client, place, rule, key }) => {
                let mailbox = self.mailbox.clone();
                let reply = LoadReply::new(move |answer| {
                    mailbox.send(Message::Event(client, Event::Loaded(place, answer)))
                });
                let admission = cache.flights().read(&rule, &key, reply, instant());
                cache.admit(admission);
            }
            Action::ReadOldValue(Reader { client, place, rule, key }) => {
                let cache = cache.clone();
                self.spawn(async move {
                    Some(Message::Event(client, Event::OldValue(place, cache.old_value(&rule, &key).await)))
                });
            }
            Action::AwaitFill(reader) => self.wait(reader, false),
            Action::ClaimRefresh(reader) => self.wait(reader, true),
            Action::StopWaiting(client, place) => {
                self.waits.remove(&(client, place)).inspect(|wait| cache.flights().leave(&wait.0));
            }
            Action::Revoke(client, keys) => self.follow_up(FollowUp::Revoke, keys, client, Event::Revoked),
            Action::FollowUp(client, work, keys) => self.follow_up(work, keys, client, Event::FollowedUp),
            Action::Dial { connection, node, login } => self.spawn(async move {
                let server = world.redis.server_at(node.address());
                sleep(latency()).await;
                let opened = world.redis.answers(server).await.then(|| {
                    let (socket, mut replies) = redis::connect(
                        (&world.redis, server),
                        &login.commands(),
                        &world.scenario,
                        &world.checks,
                    );
                    (socket, replies.split_off(login.required()))
                });
                Some(Message::Dialled(connection, opened))
            }),
            Action::CheckTopology => self.control.request_check(),
            Action::FindRedis(client) => self.report_after(millis(1..250), client, Event::Searched),
            Action::StartTimer(client, time) => self.report_after(time, client, Event::Timer),
            Action::CheckNode(client, node) => self.spawn(async move {
                sleep(latency()).await;
                let alive = world.redis.answers(world.redis.server_at(node.address())).await;
                Some(Message::Event(client, Event::NodeChecked { alive }))
            }),
            Action::Disconnect(_) | Action::Close(_) => {}
        }
    }

    /// Forgets a reader that has had its last answer, and judges its wait.
    pub fn note(&mut self, client: ClientId, event: &Event) {
        let Event::Filled(place, fill @ (Fill::Build | Fill::Value(_) | Fill::Miss)) = event else { return };
        let Some((ticket, since)) = self.waits.remove(&(client, *place)) else { return };
        let (key, checks, waited) =
            (str::from_utf8(ticket.key()).unwrap(), &self.world.checks, now() - since);
        if *fill == Fill::Build {
            note(format_args!("{client:?} is to build {key}"));
            checks.history.borrow_mut().build_began(key, &checks.troubles);
        }
        if !checks.troubles.since(Trouble::Delay, since.saturating_sub(FILL_TIMEOUT)) {
            assert!(
                waited <= FILL_TIMEOUT + LATENESS,
                "a reader of {key} waited for {waited:?}, past its deadline"
            );
            // Careful clients store what they find missing in a fraction of this time, unless their builder is held up.
            let careless = self.world.scenario.careless_clients;
            assert!(
                careless || waited < FILL_TIMEOUT * 3 / 4,
                "readers waited for each other, one of them for {key}"
            );
        }
    }

    fn wait(&mut self, Reader { client, place, rule, key }: Reader, refreshes: bool) {
        note(format_args!("{client:?} asks who builds {}", brief(&[&key])));
        let mailbox = self.mailbox.clone();
        let reply =
            FillReply::new(move |fill| mailbox.send(Message::Event(client, Event::Filled(place, fill))));
        let (ticket, admission) = if refreshes {
            self.cache.flights().claim_refresh(&rule, &key, reply, instant())
        } else {
            self.cache.flights().await_fill(&rule, &key, reply, instant())
        };
        self.cache.admit(admission);
        self.waits.insert((client, place), (ticket, now()));
    }

    fn follow_up(
        &self,
        work: FollowUp,
        keys: Keys,
        client: ClientId,
        event: fn(Result<(), Failure>) -> Event,
    ) {
        let cache = self.cache.clone();
        self.spawn(async move {
            let result = cache.follow_up(work, keys).await.map_err(|_| Failure::Unreachable);
            Some(Message::Event(client, event(result)))
        });
    }

    fn report_after(&self, time: Duration, client: ClientId, event: Event) {
        self.spawn(async move {
            sleep(time).await;
            Some(Message::Event(client, event))
        });
    }

    fn spawn(&self, task: impl Future<Output = Option<Message>> + 'static) {
        let mailbox = self.mailbox.clone();
        spawn(async move { task.await.into_iter().for_each(|message| mailbox.send(message)) });
    }
}

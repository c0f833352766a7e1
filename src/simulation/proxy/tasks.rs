//! Carries out the actions of sessions that take time: those on Redis's servers itself, and the rest by the real cache.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::control::Control;
use super::mailbox::{Mailbox, Message};
use super::waits::Waits;
use crate::cache::Jobs;
use crate::session::{Action, ClientId, Event};
use crate::simulation::chance::{latency, millis};
use crate::simulation::executor::{sleep, spawn};
use crate::simulation::redis;
use crate::simulation::world::World;

pub struct Tasks {
    world: Rc<World>,
    control: Rc<Control>,
    jobs: Arc<Jobs>,
    mailbox: Arc<Mailbox>,
    pub waits: Waits,
}

impl Tasks {
    pub fn new(world: Rc<World>, control: Rc<Control>, jobs: Arc<Jobs>, mailbox: Arc<Mailbox>) -> Self {
        Self { waits: Waits::new(world.clone()), world, control, jobs, mailbox }
    }

    pub fn start(&mut self, action: Action) {
        let (world, mailbox) = (self.world.clone(), self.mailbox.clone());
        match action {
            Action::Cache(client, job) => {
                self.waits.note_job(&job);
                self.jobs
                    .start(job, move |report| mailbox.send(Message::Event(client, Event::Cache(report))));
            }
            Action::Dial { connection, node, login } => spawn(async move {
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
                mailbox.send(Message::Dialled(connection, opened));
            }),
            Action::CheckTopology => self.control.request_check(),
            Action::FindRedis(client) => self.report_after(millis(1..250), client, Event::Searched),
            Action::StartTimer(client, time) => self.report_after(time, client, Event::Timer),
            Action::CheckNode(client, node) => spawn(async move {
                sleep(latency()).await;
                let alive = world.redis.answers(world.redis.server_at(node.address())).await;
                mailbox.send(Message::Event(client, Event::NodeChecked { alive }));
            }),
            Action::Disconnect(_) | Action::Close(_) => {}
        }
    }

    fn report_after(&self, time: Duration, client: ClientId, event: Event) {
        let mailbox = self.mailbox.clone();
        spawn(async move {
            sleep(time).await;
            mailbox.send(Message::Event(client, event));
        });
    }
}

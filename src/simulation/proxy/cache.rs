//! Stands in for `Cache` and its driver, around the real table of flights.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::control::Control;
use crate::cache::core::{
    Action, Admission, Capacity, Context, EndBuild, Event, Exchange, FlightId, Flights, OldValue, Progress,
    Step, parse_wake_up,
};
use crate::cache::{Rule, revocation};
use crate::resp::frame;
use crate::session::{FollowUp, Keys};
use crate::simulation::chance::{latency, one_in};
use crate::simulation::executor::{self, Process, epoch_millis, instant, now, park, sleep, spawn};
use crate::simulation::scenario::CONFIG;
use crate::simulation::world::World;
use crate::upstream::CallError;

pub struct Cache {
    world: Rc<World>,
    control: Rc<Control>,
    flights: RefCell<Flights>,
}

impl Cache {
    /// It listens for wake-up messages in a task of `process`.
    pub fn start(world: Rc<World>, control: Rc<Control>, process: Process) -> Rc<Self> {
        let flights = RefCell::new(Flights::new(Capacity { refreshes: 64, fills: 64 }));
        let cache = Rc::new(Self { world, control, flights });
        let listener = Rc::downgrade(&cache);
        cache.world.redis.subscribe(move |message| {
            let Some(cache) = listener.upgrade() else { return false };
            let message = message.to_vec();
            if !(cache.world.scenario.lost_wake_ups && one_in(2)) {
                process.spawn(async move {
                    sleep(latency()).await;
                    let (db, key) = parse_wake_up(&message).expect("a wake-up message");
                    cache.flights().wake(db, key);
                });
            }
            true
        });
        cache
    }

    pub fn flights(&self) -> RefMut<'_, Flights> {
        self.flights.borrow_mut()
    }

    pub fn admit(self: &Rc<Self>, admission: Admission) {
        match admission {
            Admission::Started(id) => spawn(self.clone().drive(id)),
            Admission::NothingToDo => {}
            Admission::Refused(delivery) => delivery.send(),
        }
    }

    async fn drive(self: Rc<Self>, id: FlightId) {
        let (events, waker) = (Rc::new(RefCell::new(VecDeque::new())), executor::waker());
        let mut random = fastrand::Rng::with_seed(fastrand::u64(..));
        loop {
            let (event, mut actions) = (events.borrow_mut().pop_front(), Vec::new());
            let mut cx = Context {
                now: instant(),
                epoch_millis: epoch_millis(),
                random: &mut random,
                actions: &mut actions,
            };
            let progress = self.flights().step(&id, event, &waker, &mut cx);
            for action in actions {
                let (cache, key, events, waker) =
                    (self.clone(), id.key().clone(), events.clone(), waker.clone());
                let report = move |event| {
                    events.borrow_mut().push_back(event);
                    waker.wake();
                };
                match action {
                    Action::Call(request, call) => {
                        spawn(
                            async move { report(Event::Replied(request, cache.control.call(&call).await)) },
                        );
                    }
                    Action::Fetch(request, ..) => spawn(async move {
                        report(Event::Fetched(
                            request,
                            cache.world.fetch(str::from_utf8(&key).unwrap()).await,
                        ));
                    }),
                    // A flight must cope with a result that comes all the same.
                    Action::Cancel(_) => {}
                    Action::Answer(delivery) => delivery.send(),
                }
            }
            let Progress::Pending(time) = progress else { return };
            if events.borrow().is_empty() {
                park(time.map(|time| now() + (time - instant()))).await;
            }
        }
    }

    /// Does the proxy's own part of a client's write.
    pub async fn follow_up(&self, work: FollowUp, keys: Keys) -> Result<(), CallError> {
        if work != FollowUp::EndBuilds {
            keys.iter().for_each(|(rule, key)| self.flights().note_write(rule.config.db, key));
        }
        for (rule, key) in keys.iter() {
            match work {
                FollowUp::EndBuilds => self.end_build(rule, key).await?,
                FollowUp::Revoke => self.revoke(rule, key).await?,
                FollowUp::Invalidate => {
                    self.revoke(rule, key).await?;
                    self.control.run(&[b"DEL".into(), key.into()]).await?;
                }
            }
        }
        Ok(())
    }

    async fn revoke(&self, rule: &Rule, key: &[u8]) -> Result<(), CallError> {
        let mut commands = Vec::new();
        revocation(&CONFIG.redis.key_prefix, rule, key, &mut commands);
        for command in frame::split(&commands) {
            let args: Vec<_> = frame::elements(command).filter_map(frame::bulk).map(<[u8]>::to_vec).collect();
            self.control.run(&args).await?;
        }
        Ok(())
    }

    async fn end_build(&self, rule: &Arc<Rule>, name: &[u8]) -> Result<(), CallError> {
        self.complete(rule, name, EndBuild::new(rule.clone())).await?;
        self.flights().wake(rule.config.db, name);
        Ok(())
    }

    pub async fn old_value(&self, rule: &Rule, name: &[u8]) -> Option<Bytes> {
        self.complete(rule, name, OldValue).await.ok()?
    }

    async fn complete<E: Exchange>(
        &self,
        rule: &Rule,
        name: &[u8],
        mut exchange: E,
    ) -> Result<E::Output, CallError> {
        let key = rule.key(Bytes::copy_from_slice(name));
        loop {
            let reply = self.control.call(&exchange.call(&key)).await;
            if let Step::Done(output) = exchange.read(reply)? {
                return Ok(output);
            }
        }
    }
}

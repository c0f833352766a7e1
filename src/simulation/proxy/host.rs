//! The world as a proxy's cache sees it.
//!
//! The cache wants a host that any thread may use, and the simulated world belongs to one. So calls and fetches go through
//! a channel, to a task of the proxy's process that has the world.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use tokio::sync::{mpsc, oneshot};

use super::control::Control;
use crate::cache::{self, Call, CallResult, Jobs, Rule};
use crate::origin::{LoadError, Urgency};
use crate::simulation::chance::{latency, one_in};
use crate::simulation::executor::{self, Process, sleep, spawn};
use crate::simulation::world::World;

type Errand = Box<dyn FnOnce(Rc<World>, Rc<Control>) -> LocalBoxFuture<'static, ()> + Send>;

struct Host {
    process: Process,
    errands: mpsc::UnboundedSender<Errand>,
    is_cluster: bool,
}

/// Starts a proxy's cache, with the tasks that serve it and that pass on what proxies tell each other.
pub fn start_cache(world: &Rc<World>, control: &Rc<Control>, process: Process) -> Arc<Jobs> {
    let (errands, mut waiting) = mpsc::unbounded_channel::<Errand>();
    let jobs = Jobs::new(Arc::new(Host { process, errands, is_cluster: world.scenario.servers > 1 }));
    let (mut messages, listener, loses) =
        (world.redis.subscribe(), jobs.clone(), world.scenario.lost_wake_ups);
    let (world, control) = (world.clone(), control.clone());
    process.spawn(async move {
        while let Some(errand) = waiting.recv().await {
            spawn(errand(world.clone(), control.clone()));
        }
    });
    process.spawn(async move {
        while let Some(message) = messages.recv().await {
            if !(loses && one_in(2)) {
                sleep(latency()).await;
                listener.hear(&message);
            }
        }
    });
    jobs
}

impl Host {
    /// The work goes on even if its result is no longer wanted, as a command that is on its way to Redis does.
    fn ask<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<World>, Rc<Control>) -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let (sender, result) = oneshot::channel();
        let _ = self.errands.send(Box::new(|world, control| {
            async move { drop(sender.send(work(world, control).await)) }.boxed_local()
        }));
        result.map(|result| result.expect("a process ends with all its tasks")).boxed()
    }
}

impl cache::Redis for Host {
    fn call(&self, call: Call) -> BoxFuture<'_, CallResult> {
        self.ask(async move |_, control| control.call(&call).await)
    }
}

impl cache::Host for Host {
    fn fetch(
        &self,
        rule: Arc<Rule>,
        key: Bytes,
        _: Urgency,
    ) -> BoxFuture<'static, Result<Option<Bytes>, LoadError>> {
        self.ask(async move |world, _| world.fetch(str::from_utf8(&key).unwrap(), rule.policy().ttl).await)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.process.spawn(task);
    }

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()> {
        executor::sleep_until(executor::now() + (time - executor::instant())).boxed()
    }

    fn now(&self) -> Instant {
        executor::instant()
    }

    fn epoch_millis(&self) -> i64 {
        executor::epoch_millis()
    }

    fn seed(&self) -> u64 {
        fastrand::u64(..)
    }

    fn is_cluster(&self) -> bool {
        self.is_cluster
    }
}

//! All that the cache needs of the world: Redis, the origins, tasks and time. The simulation has a world of its own.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use bb8_redis::redis::FromRedisValue;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::action::FetchResult;
use super::call::{Call, CallResult, Redis};
use super::policy::epoch_millis;
use super::rules::Rule;
use crate::origin::{LoadError, Urgency};
use crate::topology::Topology;
use crate::upstream::CallError;

pub trait Host: Redis {
    fn fetch(&self, rule: Arc<Rule>, key: Bytes, urgency: Urgency) -> BoxFuture<'static, FetchResult>;

    fn spawn(&self, task: BoxFuture<'static, ()>);

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()>;

    fn now(&self) -> Instant;

    fn epoch_millis(&self) -> i64;

    /// A random number. No two proxies may give the same ones, even if they were started alike.
    fn seed(&self) -> u64;

    /// Whether Redis is a Cluster, where one command cannot name any two keys.
    fn is_cluster(&self) -> bool;
}

pub struct RealHost {
    topology: Arc<Topology>,
    runtime: Handle,
}

impl RealHost {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, runtime: Handle::current() }
    }
}

impl Redis for Topology {
    fn call(&self, call: Call) -> BoxFuture<'_, CallResult> {
        async move { send(self, &call).await }.boxed()
    }
}

impl Redis for RealHost {
    fn call(&self, call: Call) -> BoxFuture<'_, CallResult> {
        Redis::call(&*self.topology, call)
    }
}

impl Host for RealHost {
    fn fetch(&self, rule: Arc<Rule>, key: Bytes, urgency: Urgency) -> BoxFuture<'static, FetchResult> {
        async move { rule.loader.as_ref().ok_or(LoadError::WrongKind)?.load(&key, &urgency).await }.boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()> {
        tokio::time::sleep_until(time.into()).boxed()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn epoch_millis(&self) -> i64 {
        epoch_millis()
    }

    fn seed(&self) -> u64 {
        // The system seeds this hasher, unlike `fastrand`.
        RandomState::new().hash_one(())
    }

    fn is_cluster(&self) -> bool {
        self.topology.map().is_cluster()
    }
}

/// Follows redirects and failovers, and sends a script's source if Redis does not know its digest.
pub async fn send<T: FromRedisValue>(topology: &Topology, call: &Call) -> Result<T, CallError> {
    let result = topology.run(call.purpose, call.db, call.slot, &call.command).await;
    if result.as_ref().is_err_and(|error| error.code() == "NOSCRIPT")
        && let Some(command) = call.with_source()
    {
        return topology.run(call.purpose, call.db, call.slot, &command).await;
    }
    result
}

//! Loading: which keys have rules, when their values expire, and one origin fetch for all who wait.

mod envelope;
mod flight;
mod flights;
mod lease;
mod policy;
mod revoke;
mod rules;
mod wake;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;

pub use lease::side_key;
pub use policy::{Life, epoch_millis};
pub use rules::{Rule, Rules, RulesError};
pub use wake::channel as wake_channel;

use crate::config::Config;
use crate::near::{Feed, Near};
use crate::telemetry::{Metrics, Outcome};
use crate::topology::Topology;
use flights::{Demand, Flights};

/// What a reader that found no usable value gets in the end.
#[derive(Debug, Clone)]
pub enum Answer {
    Value {
        bytes: Bytes,
        outcome: Outcome,
        /// False if the key does not hold it, so that Redis will never announce its change.
        stored: bool,
    },
    Absent,
    /// The cause, in one line that a client may see.
    Failed(Arc<str>),
}

pub struct Cache {
    pub near: Arc<Near>,
    topology: Arc<Topology>,
    flights: Arc<Flights>,
    rules: RwLock<Arc<Rules>>,
    listeners: tokio::sync::Mutex<Listeners>,
    metrics: Arc<Metrics>,
}

/// The connections that only some rules need.
#[derive(Default)]
struct Listeners {
    wake: bool,
    feed: Option<Feed>,
}

impl Cache {
    pub async fn start(
        config: &Config,
        topology: Arc<Topology>,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, RulesError> {
        let cache = Arc::new(Self {
            near: Arc::new(Near::new(config.server.near_cache_size, metrics.clone())),
            flights: Arc::new(Flights::new(topology.clone())),
            topology,
            rules: RwLock::new(Arc::new(Rules::none())),
            listeners: tokio::sync::Mutex::default(),
            metrics,
        });
        cache.configure(config).await?;
        Ok(cache)
    }

    /// Replaces the rules and origins. Loads in flight finish under the old ones.
    pub async fn configure(&self, config: &Config) -> Result<(), RulesError> {
        let mut listeners = self.listeners.lock().await;
        let rules = Arc::new(self.rules().replaced(config, &self.metrics)?);
        if let Some(feed) = listeners.feed.take() {
            feed.stop().await;
        }
        *self.rules.write() = rules.clone();
        let near = rules.iter().filter(|rule| rule.policy().near_ttl.is_some());
        let prefixes: Vec<_> = near.map(|rule| rule.config.pattern.prefix().to_vec()).collect();
        if !prefixes.is_empty() {
            listeners.feed = Some(Feed::start(self.near.clone(), self.topology.clone(), prefixes));
        }
        if !rules.is_empty() && !std::mem::replace(&mut listeners.wake, true) {
            tokio::spawn(wake::listen(self.flights.clone()));
        }
        Ok(())
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Calls `reply` once, from another thread, with the value of a key that was just found missing or expired.
    pub fn read(&self, rule: &Arc<Rule>, key: &[u8], reply: impl FnOnce(Answer) + Send + 'static) {
        self.flights.join(rule, key, Demand::Read(Box::new(reply)));
    }

    /// Makes a key fresh. The outcome of a value is `Loaded` only if this call's own load gave it.
    pub async fn warm(&self, rule: &Arc<Rule>, key: &[u8]) -> Answer {
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.flights.join(rule, key, Demand::Warm(Box::new(move |answer| drop(reply.send(answer)))));
        answer.await.unwrap_or_else(|_| Answer::Failed("the load was cancelled".into()))
    }

    /// Reloads a key in the background, unless it turns out to be fresh for longer than `margin`.
    pub fn refresh(&self, rule: &Arc<Rule>, key: &[u8], margin: Duration) {
        self.flights.join(rule, key, Demand::Refresh(margin));
    }

    /// Notes a write that names no keys, such as FLUSHDB. It deletes the leases too, so none is revoked.
    pub fn note_sweep(&self) {
        self.near.clear();
        self.flights.note_all_written();
    }

    /// Ends every load and gives up its lease, so that another proxy need not wait for that to expire.
    pub async fn stop(&self) {
        self.flights.abandon().await;
    }
}

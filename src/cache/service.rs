//! The cache of a running proxy or command: its rules, and the connections that those need.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::answer::{Answer, Failure, Reader, Reply};
use super::follow_up::OwnUser;
use super::host::RealHost;
use super::jobs::Jobs;
use super::keys;
use super::load::Demand;
use super::pools::Pools;
use super::rules::{Rule, Rules, RulesError};
use super::wake;
use crate::config::Config;
use crate::near::{Feed, Near};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::upstream::CallError;

pub struct Cache {
    pub near: Arc<Near>,
    pub jobs: Arc<Jobs>,
    pub pools: Arc<Pools>,
    topology: Arc<Topology>,
    listeners: tokio::sync::Mutex<Listeners>,
    metrics: Arc<Metrics>,
}

/// The connections that only some rules need.
#[derive(Default)]
struct Listeners {
    wake: bool,
    feed: Option<Feed>,
}

pub fn wake_channel(topology: &Topology) -> String {
    keys::wake_channel(&topology.config().key_prefix)
}

impl Cache {
    pub async fn start(
        config: &Config,
        topology: Arc<Topology>,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, RulesError> {
        let cache = Arc::new(Self {
            near: Arc::new(Near::new(config.server.near_cache_size, metrics.clone())),
            jobs: Jobs::new(Arc::new(RealHost::new(topology.clone()))),
            pools: Arc::default(),
            topology,
            listeners: tokio::sync::Mutex::default(),
            metrics,
        });
        cache.configure(config).await?;
        Ok(cache)
    }

    /// Replaces the rules and origins. Fetches under way finish under the old ones.
    pub async fn configure(&self, config: &Config) -> Result<(), RulesError> {
        let mut listeners = self.listeners.lock().await;
        let rules = Arc::new(self.rules().replaced(config, self.topology.config(), &self.metrics)?);
        if let Some(feed) = listeners.feed.take() {
            feed.stop().await;
        }
        self.jobs.set_rules(rules.clone());
        let near = rules.iter().filter(|rule| rule.policy().near_ttl.is_some());
        let prefixes: Vec<_> = near.map(|rule| rule.config.pattern.prefix().to_vec()).collect();
        if !prefixes.is_empty() {
            listeners.feed = Some(Feed::start(self.near.clone(), self.topology.clone(), prefixes));
        }
        if !rules.is_empty() && !std::mem::replace(&mut listeners.wake, true) {
            tokio::spawn(wake::listen(self.topology.clone(), self.jobs.clone()));
        }
        Ok(())
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.jobs.rules()
    }

    /// Makes a key fresh. The outcome of a value is `Loaded` only if this call's own load gave it.
    pub async fn warm(&self, rule: &Arc<Rule>, key: &[u8]) -> Answer {
        let (sender, mut answers) = tokio::sync::mpsc::unbounded_channel();
        let reply = Reply::new(move |answer| drop(sender.send(answer)));
        self.jobs.driver().join(rule, key, Demand::Warm, Reader::alone(0, Instant::now()), reply);
        answers.recv().await.unwrap_or(Answer::Failed(Failure::Cancelled))
    }

    /// Does what a client's DEL through the proxy would. It fails if Redis refuses any part, and is safe to repeat.
    pub async fn invalidate(&self, keys: Vec<(Arc<Rule>, Bytes)>) -> Result<(), CallError> {
        let result = OwnUser::new(self.jobs.driver()).invalidate(&keys).await;
        let near = keys.iter().filter(|(rule, _)| rule.policy().near_ttl.is_some());
        near.for_each(|(_, key)| self.near.evict(key));
        result
    }

    /// Ends every flight. Loads give up their leases, so that another proxy need not wait for those to expire.
    pub async fn stop(&self) {
        self.jobs.driver().stop().await;
    }
}

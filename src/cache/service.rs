//! The cache as workers and commands use it. Its callbacks may come from any thread, or before the call returns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::answer::{Answer, Failure, Fill, FillReply, LoadReply};
use super::driver::Driver;
use super::flights::{Admission, Ticket};
use super::keys;
use super::load::OldValue;
use super::rules::{Rule, Rules, RulesError};
use super::store;
use super::wake;
use super::writes::{BATCH, Batch, Writer};
use crate::config::Config;
use crate::near::{Feed, Near};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::upstream::CallError;

/// When an origin fails, all who waited for it want their old values at once. So many are read at a time.
const MOST_OLD_READS: usize = 4;
/// This includes the wait for a turn.
const OLD_READ_PATIENCE: Duration = Duration::from_secs(6);

pub struct Cache {
    pub near: Arc<Near>,
    topology: Arc<Topology>,
    driver: Arc<Driver>,
    rules: RwLock<Arc<Rules>>,
    listeners: tokio::sync::Mutex<Listeners>,
    old_reads: Semaphore,
    metrics: Arc<Metrics>,
}

/// The connections that only some rules need.
#[derive(Default)]
struct Listeners {
    wake: bool,
    feed: Option<Feed>,
}

/// A reader's wait in a rule that the client fills. Dropping it takes the reader off the list.
#[must_use]
pub struct FillWait {
    driver: Arc<Driver>,
    ticket: Ticket,
}

impl Drop for FillWait {
    fn drop(&mut self) {
        self.driver.table(self.ticket.key()).leave(&self.ticket);
    }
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
            driver: Driver::new(topology.clone()),
            topology,
            rules: RwLock::new(Arc::new(Rules::none())),
            listeners: tokio::sync::Mutex::default(),
            old_reads: Semaphore::new(MOST_OLD_READS),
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
        *self.rules.write() = rules.clone();
        let near = rules.iter().filter(|rule| rule.policy().near_ttl.is_some());
        let prefixes: Vec<_> = near.map(|rule| rule.config.pattern.prefix().to_vec()).collect();
        if !prefixes.is_empty() {
            listeners.feed = Some(Feed::start(self.near.clone(), self.topology.clone(), prefixes));
        }
        if !rules.is_empty() && !std::mem::replace(&mut listeners.wake, true) {
            tokio::spawn(wake::listen(self.topology.clone(), self.driver.clone()));
        }
        Ok(())
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Calls `reply` once, with the value of a key that was just found missing or expired. The rule has a loader.
    pub fn read(&self, rule: &Arc<Rule>, key: &[u8], reply: impl FnOnce(Answer) + Send + 'static) {
        let (reply, now) = (LoadReply::new(reply), Instant::now());
        let admission = self.driver.table(key).read(rule, key, reply, now);
        self.driver.admit(admission);
    }

    /// What a key holds now, however old that is. It is `None` if Redis does not answer, too.
    pub async fn old_value(&self, rule: &Rule, key: &[u8]) -> Option<Bytes> {
        let key = rule.key(Bytes::copy_from_slice(key));
        let read = async {
            let _turn = self.old_reads.acquire().await.ok()?;
            store::complete(&self.topology, &key, OldValue).await.ok()?
        };
        tokio::time::timeout(OLD_READ_PATIENCE, read).await.ok()?
    }

    /// Makes a key fresh. The outcome of a value is `Loaded` only if this call's own load gave it.
    pub async fn warm(&self, rule: &Arc<Rule>, key: &[u8]) -> Answer {
        let (sender, answer) = tokio::sync::oneshot::channel();
        let reply = LoadReply::new(move |answer| drop(sender.send(answer)));
        let admission = self.driver.table(key).warm(rule, key, reply, Instant::now());
        self.driver.admit(admission);
        answer.await.unwrap_or(Answer::Failed(Failure::Cancelled))
    }

    /// Reloads a key in the background, unless it turns out to be fresh for longer than `margin`.
    pub fn refresh(&self, rule: &Arc<Rule>, key: &[u8], margin: Duration) {
        let admission = self.driver.table(key).refresh(rule, key, margin);
        self.driver.admit(admission);
    }

    /// Serves a reader to whom Redis just gave nil, in a rule that the client fills. The final answer comes within
    /// `fill_timeout`. It is `Build` after `Waiting` if the build that was waited for ended without a value.
    pub fn await_fill(
        &self,
        rule: &Arc<Rule>,
        key: &[u8],
        reply: impl Fn(Fill) + Send + Sync + 'static,
    ) -> FillWait {
        let joined = self.driver.table(key).await_fill(rule, key, FillReply::new(reply), Instant::now());
        self.fill_wait(joined)
    }

    /// Offers a reader as the builder of a value that is within [`Rule::refresh_window`]. With `Build` the value has
    /// been moved aside, and the reader must get nil. With `Miss` it keeps the value that it read.
    pub fn claim_refresh(
        &self,
        rule: &Arc<Rule>,
        key: &[u8],
        reply: impl Fn(Fill) + Send + Sync + 'static,
    ) -> FillWait {
        let joined = self.driver.table(key).claim_refresh(rule, key, FillReply::new(reply), Instant::now());
        self.fill_wait(joined)
    }

    /// The part of a revocation that stays in this proxy. It goes with the commands of [`super::revocation`].
    #[inline]
    pub fn note_write(&self, rule: &Rule, key: &[u8]) {
        if !rule.is_client_filled() {
            rule.metrics.revocations.inc();
            self.driver.table(key).note_write(rule.config.db, key);
        }
    }

    /// Notes a write that names no keys, such as FLUSHDB. It deletes the leases too, so none is revoked.
    pub fn note_flush(&self) {
        self.near.clear();
        self.driver.tables().for_each(|mut table| table.note_flush());
    }

    /// The whole of a revocation, under the proxy's own user. The write may be sent once this returns `Ok`.
    pub async fn revoke(&self, written: Vec<(Arc<Rule>, Bytes)>) -> Result<(), CallError> {
        for keys in written.chunks(BATCH) {
            keys.iter().for_each(|(rule, key)| self.note_write(rule, key));
            Batch::new(&self.topology, Writer::Client, keys).revoke().await?;
        }
        Ok(())
    }

    /// Follows Redis's reply to a write of keys that the client fills. Once this returns `Ok`, no copy of an older
    /// value is left, and the readers who wait have been woken.
    pub async fn end_builds(&self, written: Vec<(Arc<Rule>, Bytes)>) -> Result<(), CallError> {
        for keys in written.chunks(BATCH) {
            let ended = Batch::new(&self.topology, Writer::Client, keys).end_builds().await;
            self.wake(keys);
            ended?;
        }
        Ok(())
    }

    /// Does what a client's DEL through the proxy would. It fails if Redis refuses any part, and is safe to repeat.
    pub async fn invalidate(&self, keys: Vec<(Arc<Rule>, Bytes)>) -> Result<(), CallError> {
        for keys in keys.chunks(BATCH) {
            keys.iter().for_each(|(rule, key)| self.note_write(rule, key));
            let batch = Batch::new(&self.topology, Writer::Proxy, keys);
            batch.revoke().await?;
            batch.delete().await?;
            let near = keys.iter().filter(|(rule, _)| rule.policy().near_ttl.is_some());
            near.for_each(|(_, key)| self.near.evict(key));
            batch.end_builds().await?;
            self.wake(keys);
        }
        Ok(())
    }

    /// Ends every flight. Loads give up their leases, so that another proxy need not wait for those to expire.
    pub async fn stop(&self) {
        self.driver.stop().await;
    }

    fn fill_wait(&self, (ticket, admission): (Ticket, Admission)) -> FillWait {
        self.driver.admit(admission);
        FillWait { driver: self.driver.clone(), ticket }
    }

    fn wake(&self, keys: &[(Arc<Rule>, Bytes)]) {
        keys.iter().for_each(|(rule, key)| self.driver.table(key).wake(rule.config.db, key));
    }
}

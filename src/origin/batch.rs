//! Gathers the keys that miss together into one `batch_query`.
//!
//! A batch never waits in the hope of company. It waits for the rule's previous batch, and for a burst of keys that
//! is known to be on its way. So a lone miss is sent at once, and under load each query carries the keys that
//! missed while the one before it ran.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared, join};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::breaker::Subject;
use super::error::{Blame, LoadError};
use super::limits::RuleLimits;
use super::sql::{Answer, Loaded, MAX_BATCH, Queries};
use super::tally::Tally;
use super::urgency::Urgency;

/// The longest that a batch waits for the previous one, so that a slow query does not hold up other keys.
const MAX_GATHER: Duration = Duration::from_millis(50);
/// From this many keys on their way, the queries that waiting saves are worth more than the time that it costs.
const BURST: usize = 64;
/// How often a batch looks whether a burst has arrived.
const BURST_POLL: Duration = Duration::from_millis(1);
/// A burst that makes no progress for this long is not coming: its keys wait for other proxies' loads.
const BURST_PATIENCE: Duration = Duration::from_millis(15);

/// A key that is missing here has to be loaded alone.
type Answers = HashMap<String, Loaded>;
type Run = BoxFuture<'static, Arc<Answers>>;

pub struct Batcher {
    limits: Arc<RuleLimits>,
    queries: Arc<Queries>,
    /// The loads that are in a batch.
    joined: Tally,
    latest: Mutex<Option<Latest>>,
}

struct Latest {
    batch: Arc<Batch>,
    /// This is weak, so that a batch is cancelled when its last member leaves.
    run: Option<WeakShared<Run>>,
    /// Nothing is ever sent on this channel. It closes when the batch's query ends or is cancelled.
    ended: oneshot::Receiver<()>,
}

struct Batch {
    limits: Arc<RuleLimits>,
    queries: Arc<Queries>,
    joined: Tally,
    /// When the first member asked. Its deadlines are the batch's.
    asked: Instant,
    urgency: Urgency,
    full: Notify,
    members: Mutex<Members>,
}

struct Members {
    keys: BTreeSet<String>,
    /// Set before the query is sent, since a key that joined later would get a result older than its miss.
    closed: bool,
}

impl Batcher {
    pub fn new(limits: Arc<RuleLimits>, queries: Arc<Queries>) -> Self {
        Self { limits, queries, joined: Tally::default(), latest: Mutex::new(None) }
    }

    /// `None` if the key has to be loaded alone.
    pub async fn load(&self, key: &str, urgency: &Urgency, asked: Instant) -> Option<Loaded> {
        let _counted = self.joined.add();
        let (batch, mut run) = self.join(key, asked);
        let answers = tokio::select! {
            biased;
            () = urgency.raised() => {
                batch.urgency.raise();
                run.await
            }
            answers = &mut run => answers,
        };
        answers.get(key).cloned()
    }

    fn join(&self, key: &str, asked: Instant) -> (Arc<Batch>, Shared<Run>) {
        let mut latest = self.latest.lock();
        if let Some(Latest { batch, run: Some(run), .. }) = &*latest
            && let Some(run) = run.upgrade()
            && batch.add(key)
        {
            return (batch.clone(), run);
        }
        let batch = Arc::new(Batch {
            limits: self.limits.clone(),
            queries: self.queries.clone(),
            joined: self.joined.clone(),
            asked,
            urgency: Urgency::background(),
            full: Notify::new(),
            members: Mutex::new(Members { keys: [key.to_owned()].into(), closed: false }),
        });
        let (running, ended) = oneshot::channel();
        let run = batch.clone().run(latest.take().map(|previous| previous.ended), running).boxed().shared();
        *latest = Some(Latest { batch: batch.clone(), run: run.downgrade(), ended });
        (batch, run)
    }
}

impl Batch {
    fn add(&self, key: &str) -> bool {
        let mut members = self.members.lock();
        if members.closed {
            return false;
        }
        members.keys.insert(key.to_owned());
        if members.keys.len() == MAX_BATCH {
            members.closed = true;
            self.full.notify_one();
        }
        true
    }

    fn close(&self) -> Vec<String> {
        let mut members = self.members.lock();
        members.closed = true;
        members.keys.iter().cloned().collect()
    }

    async fn run(
        self: Arc<Self>,
        previous: Option<oneshot::Receiver<()>>,
        running: oneshot::Sender<()>,
    ) -> Arc<Answers> {
        self.gather(previous).await;
        // Keys go on joining while the batch is queued, so the breaker knows it by its first key.
        let subject = Subject::of(self.members.lock().keys.first());
        let query = async { self.query(&self.close()).await };
        let result = self.limits.call(subject, &self.urgency, self.asked, query).await;
        drop(running);
        Arc::new(self.distribute(self.close(), result).await)
    }

    async fn gather(&self, previous: Option<oneshot::Receiver<()>>) {
        // The wait is paid from the load's own time, so an origin with short time-outs waits less.
        let limit = self.limits.longest_load() / 4;
        let gathered = async {
            if let Some(previous) = previous {
                let _ = timeout_at(self.asked + MAX_GATHER, previous).await;
            }
            self.wait_for_burst().await;
            self.take_in_ready_keys().await;
        };
        tokio::select! {
            biased;
            () = gathered => {}
            () = self.full.notified() => {}
            () = sleep_until(self.asked + limit) => {}
        }
    }

    /// The keys of a large MGET all reserve their places at once, but join one by one as they get their leases.
    async fn wait_for_burst(&self) {
        let on_their_way = || self.limits.reserved.get().saturating_sub(self.joined.get());
        if on_their_way() < BURST {
            return;
        }
        let (whole, mut progressed) = (self.len() + on_their_way(), Instant::now());
        // Keys that miss later are waited for only briefly, or steady misses would hold every batch back.
        let expects_more = || self.len() < whole || self.asked.elapsed() < MAX_GATHER;
        while on_their_way() > 0 && expects_more() && progressed.elapsed() < BURST_PATIENCE {
            let before = self.len();
            sleep(BURST_POLL).await;
            if self.len() > before {
                progressed = Instant::now();
            }
        }
    }

    /// Loads that are ready to run get their turn first, which costs no waiting.
    async fn take_in_ready_keys(&self) {
        let mut seen = 0;
        while seen < self.len() {
            seen = self.len();
            yield_now().await;
        }
    }

    fn len(&self) -> usize {
        self.members.lock().keys.len()
    }

    async fn query(&self, keys: &[String]) -> Result<Vec<Answer<Loaded>>, LoadError> {
        match keys {
            [_] => Ok(vec![Answer::Found(Ok(Box::pin(self.queries.load(keys)).await?))]),
            _ => Box::pin(self.queries.load_many(keys)).await,
        }
    }

    async fn distribute(
        &self,
        mut keys: Vec<String>,
        result: Result<Vec<Answer<Loaded>>, LoadError>,
    ) -> Answers {
        match result {
            Ok(results) => {
                let (mut answers, mut again) = (Answers::new(), Vec::new());
                for (key, answer) in keys.into_iter().zip(results) {
                    match answer {
                        Answer::Found(loaded) => drop(answers.insert(key, loaded)),
                        Answer::AskAgain => again.push(key),
                        Answer::AskAlone => {}
                    }
                }
                answers.extend(self.ask(again).await);
                answers
            }
            // One key must not fail the others, so halve the batch until it stands alone.
            Err(error) if error.blame() == Blame::Key && keys.len() > 1 => {
                let half = keys.split_off(keys.len() / 2);
                let (first, second) = join(self.ask(keys), self.ask(half)).await;
                first.into_iter().chain(second).collect()
            }
            Err(error) => keys.into_iter().map(|key| (key, Err(error.clone()))).collect(),
        }
    }

    fn ask(&self, keys: Vec<String>) -> BoxFuture<'_, Answers> {
        Box::pin(async move {
            if keys.is_empty() {
                return Answers::new();
            }
            let result = self
                .limits
                .call(Subject::of(keys.first()), &self.urgency, self.asked, self.query(&keys))
                .await;
            self.distribute(keys, result).await
        })
    }
}

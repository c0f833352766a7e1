//! Gathers the keys that miss together into one `batch_query`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared, join};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::error::Blame;
use super::sql::{Answer, Loaded, MAX_BATCH, Queries};
use super::{LoadError, Origin, Urgency};

/// How long a lone key waits for a second one: about a round trip to Redis, where that one takes its lease.
const FIRST_PATIENCE: Duration = Duration::from_millis(2);
/// Each further key is a sign of a burst, so the batch sits out a longer pause in it, up to a few time slices.
const PATIENCE_PER_KEY: Duration = Duration::from_micros(500);
const MAX_PATIENCE: Duration = Duration::from_millis(20);
/// Ends the gathering under a steady stream of misses, in which no pause ever comes.
const MAX_GATHER: Duration = Duration::from_millis(50);

/// A key that is missing here has to be loaded alone.
type Answers = HashMap<String, Loaded>;
type Run = BoxFuture<'static, Arc<Answers>>;

pub struct Batcher {
    origin: Arc<Origin>,
    queries: Arc<Queries>,
    /// Weak, so that a batch is cancelled when its last member leaves.
    latest: Mutex<Option<(Arc<Batch>, WeakShared<Run>)>>,
}

struct Batch {
    origin: Arc<Origin>,
    queries: Arc<Queries>,
    /// When the first member asked; its deadlines are the batch's.
    asked: Instant,
    urgency: Urgency,
    full: Notify,
    members: Mutex<Members>,
}

struct Members {
    keys: BTreeSet<String>,
    last_joined: Instant,
    /// Set before the query is sent: a key that joined later would get a result older than its miss.
    closed: bool,
}

impl Batcher {
    pub fn new(origin: Arc<Origin>, queries: Arc<Queries>) -> Self {
        Self { origin, queries, latest: Mutex::new(None) }
    }

    /// `None` if the key has to be loaded alone.
    pub async fn load(&self, key: &str, urgency: &Urgency, asked: Instant) -> Option<Loaded> {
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
        if let Some((batch, run)) = &*latest
            && let Some(run) = run.upgrade()
            && batch.add(key)
        {
            return (batch.clone(), run);
        }
        let batch = Arc::new(Batch {
            origin: self.origin.clone(),
            queries: self.queries.clone(),
            asked,
            urgency: Urgency::background(),
            full: Notify::new(),
            members: Mutex::new(Members { keys: [key.to_owned()].into(), last_joined: asked, closed: false }),
        });
        let run = batch.clone().run().boxed().shared();
        *latest = run.downgrade().map(|run| (batch.clone(), run));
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
        members.last_joined = Instant::now();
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

    fn gathers_until(&self) -> Instant {
        let members = self.members.lock();
        let patience = FIRST_PATIENCE + PATIENCE_PER_KEY * (members.keys.len() as u32 - 1);
        // Gathering is paid from the load's own time, so a hurried origin gathers for less.
        let config = self.origin.config();
        let limit = MAX_GATHER.min((config.queue_timeout + config.timeout) / 4);
        (members.last_joined + patience.min(MAX_PATIENCE)).min(self.asked + limit)
    }

    async fn run(self: Arc<Self>) -> Arc<Answers> {
        while Instant::now() < self.gathers_until() {
            tokio::select! {
                () = sleep_until(self.gathers_until()) => {}
                () = self.full.notified() => break,
            }
        }
        // Keys go on joining while the batch is queued.
        let result =
            self.origin.call(&self.urgency, self.asked, async { self.query(&self.close()).await }).await;
        Arc::new(self.settle(self.close(), result).await)
    }

    async fn query(&self, keys: &[String]) -> Result<Vec<Answer>, LoadError> {
        let database = self.origin.database()?;
        match keys {
            [_] => Ok(vec![Answer::Loaded(Ok(Box::pin(self.queries.load(database, keys)).await?))]),
            _ => Box::pin(self.queries.load_many(database, keys)).await,
        }
    }

    async fn settle(&self, mut keys: Vec<String>, result: Result<Vec<Answer>, LoadError>) -> Answers {
        match result {
            Ok(results) => {
                let (mut answers, mut again) = (Answers::new(), Vec::new());
                for (key, answer) in keys.into_iter().zip(results) {
                    match answer {
                        Answer::Loaded(loaded) => drop(answers.insert(key, loaded)),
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
            let result = self.origin.call(&self.urgency, self.asked, self.query(&keys)).await;
            self.settle(keys, result).await
        })
    }
}

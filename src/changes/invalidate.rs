//! Takes transactions in batches, waits until queries see them, and deletes the keys that can be named.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::clear::Request;
use super::error::{Error, in_time};
use super::log::{Change, Log, Queued, Server};
use super::lookup;
use super::progress::Progress;
use super::source::Source;
use super::stale::{Clearing, Lookup, Stale};
use crate::origin::{LoadError, Origin};
use crate::telemetry::{ClearCause, Metrics};

/// Transactions that share one test of visibility and one round of deletions.
const MAX_BATCH: usize = 1024;
/// Enough to hide the round trips, and few enough for a database that is busy with loads.
const CONCURRENT_LOOKUPS: usize = 4;
/// A commit is usually visible within a millisecond, but a replica may lag for hours. The pause doubles between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Shorter than the idle limits of common load balancers and NATs, which drop a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub struct Invalidator<'a, L: Log> {
    source: &'a Source,
    progress: &'a Progress,
    clearer: UnboundedSender<Request>,
    loads: L::Connection,
    /// Runs the entries' queries.
    origin: Arc<Origin>,
}

impl<'a, L: Log> Invalidator<'a, L> {
    pub async fn connect(
        source: &'a Source,
        progress: &'a Progress,
        clearer: UnboundedSender<Request>,
    ) -> Result<Self, Error> {
        let config = &source.plan().origin;
        let loads = in_time(L::connect(config, Server::Loads)).await?;
        Ok(Self { source, progress, clearer, loads, origin: Origin::new(config, &Metrics::new())? })
    }

    pub async fn run(
        mut self,
        mut queue: UnboundedReceiver<Queued<'_, L::Commit>>,
    ) -> Result<Infallible, Error> {
        loop {
            let mut queued = Vec::new();
            if timeout(MAX_IDLE, queue.recv_many(&mut queued, MAX_BATCH)).await.is_err() {
                self.await_visibility(&[]).await?;
                continue;
            }
            let (transactions, _room): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
            let end = transactions.last().ok_or(Error::StreamEnded)?.end.clone();
            let changes: Vec<_> =
                transactions.into_iter().filter_map(|transaction| transaction.change).collect();
            let batch = self.progress.begin(end, changes.first().map(|change| change.time));
            let clearings = if changes.is_empty() { Vec::new() } else { self.invalidate(changes).await? };
            // The clearer is dropped only together with this.
            let _ = self.clearer.send(Request { batch, clearings });
        }
    }

    /// Returns what is left to clear in each rule.
    async fn invalidate(&mut self, changes: Vec<Change<L::Commit>>) -> Result<Vec<(usize, Clearing)>, Error> {
        let (mut stale, mut commits) = (Stale::default(), Vec::new());
        for change in changes {
            self.source.metrics().rows.inc_by(change.rows);
            stale.merge(change.stale);
            commits.push(change.commit);
        }
        self.await_visibility(&commits).await?;

        let (source, mut clearings) = (self.source, Vec::new());
        let lookups = delete_named(source, stale, &mut clearings).await?;
        let origin = &*self.origin;
        let mut results = stream::iter(lookups)
            .map(|(rule, lookup)| look_up(source, origin, rule, lookup))
            .buffer_unordered(CONCURRENT_LOOKUPS);
        while let Some(more) = results.next().await {
            clearings.extend(more?);
        }
        Ok(clearings)
    }

    /// The log runs ahead of queries. Without this wait:
    ///
    /// 1. a commit is logged, but not yet visible;
    /// 2. its key is deleted;
    /// 3. a reader misses, and its load reads the old row and stores it;
    /// 4. the commit becomes visible, and nothing deletes the key again.
    async fn await_visibility(&mut self, commits: &[L::Commit]) -> Result<(), Error> {
        let mut pause = SHORTEST_PAUSE;
        while !in_time(L::are_visible(&mut self.loads, commits)).await? {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }
}

/// Deletes the keys, adds to `clearings`, and returns the queries that are still to run.
async fn delete_named(
    source: &Source,
    stale: Stale,
    clearings: &mut Vec<(usize, Clearing)>,
) -> Result<Vec<(usize, Lookup)>, Error> {
    let mut lookups = Vec::new();
    for (rule, stale) in stale.into_rules() {
        source.invalidate(rule, stale.keys).await?;
        clearings.extend(stale.clearing.map(|clearing| (rule, clearing)));
        lookups.extend(stale.lookups.into_iter().map(|lookup| (rule, lookup)));
    }
    Ok(lookups)
}

/// Runs an entry's query and deletes the keys that it names. Returns what is left to clear.
async fn look_up(
    source: &Source,
    origin: &Origin,
    rule: usize,
    lookup: Lookup,
) -> Result<Vec<(usize, Clearing)>, Error> {
    let config = &source.plan().rules[rule];
    let stale = match lookup::run(origin, rule, &config.pattern, &lookup).await {
        Ok(stale) => stale,
        // The database is away, so the transaction must be tried again.
        Err(error @ (LoadError::Connect(_) | LoadError::Lost(_))) => return Err(Error::Lookup(error)),
        Err(error) => {
            warn!(rule = config.name, "a query in `invalidate` failed, so the rule is cleared: {error}");
            return Ok(vec![(rule, Clearing::whole(ClearCause::QueryFailed))]);
        }
    };
    let mut clearings = Vec::new();
    delete_named(source, stale, &mut clearings).await?;
    Ok(clearings)
}

//! Takes transactions in batches, waits until queries see them, and deletes the keys that can be named.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::clear;
use super::error::{Error, in_time};
use super::lists::end_every_spelling;
use super::log::{Change, Log, Queued, Server};
use super::lookup::{self, Lookups};
use super::progress::{Concerns, Progress};
use super::source::Source;
use super::stale::Stale;

/// Transactions that share one test of visibility and one round of deletions.
const MAX_BATCH: usize = 1024;
/// A commit is usually visible within a millisecond, but a replica may lag for hours. The pause doubles between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Shorter than the idle limits of common load balancers and NATs, which drop a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub struct Invalidator<'a, L: Log> {
    source: &'a Source,
    progress: &'a Progress,
    clearer: UnboundedSender<clear::Request>,
    loads: L::Connection,
}

impl<'a, L: Log> Invalidator<'a, L> {
    pub async fn connect(
        source: &'a Source,
        progress: &'a Progress,
        clearer: UnboundedSender<clear::Request>,
    ) -> Result<Self, Error> {
        let loads = in_time(L::connect(&source.plan().origin, Server::Loads)).await?;
        Ok(Self { source, progress, clearer, loads })
    }

    pub async fn run(self, queue: UnboundedReceiver<Queued<'_, L::Commit>>) -> Result<Infallible, Error> {
        let lookups = Lookups::new(self.source, self.progress, self.clearer.clone());
        let (queries, requests) = unbounded_channel();
        tokio::select! {
            failure = self.take_batches(queue, queries) => failure,
            failure = lookups.run(requests) => failure,
        }
    }

    async fn take_batches(
        mut self,
        mut queue: UnboundedReceiver<Queued<'_, L::Commit>>,
        queries: UnboundedSender<lookup::Request>,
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
            for (rule, stale) in self.once_visible(changes).await?.into_rules() {
                end_every_spelling(self.source, rule, stale.keys).await?;
                let work = || self.progress.add(&batch, Concerns::Rule(rule));
                // The receivers are dropped only together with this.
                if let Some(clearing) = stale.clearing {
                    let _ = self.clearer.send(clear::Request { rule, clearing, work: vec![work()] });
                }
                for lookup in stale.lookups {
                    let _ = queries.send(lookup::Request { rule, lookup, work: work() });
                }
            }
            self.progress.finish([batch]);
        }
    }

    /// All that the changes make stale.
    async fn once_visible(&mut self, changes: Vec<Change<L::Commit>>) -> Result<Stale, Error> {
        let (mut stale, mut commits) = (Stale::default(), Vec::new());
        for change in changes {
            self.source.metrics().rows.inc_by(change.rows);
            stale.merge(change.stale);
            commits.push(change.commit);
        }
        if !commits.is_empty() {
            self.await_visibility(&commits).await?;
        }
        Ok(stale)
    }

    /// The log runs ahead of queries. Without this wait:
    ///
    /// 1. a commit is logged, but not yet visible;
    /// 2. its key is deleted;
    /// 3. a reader misses, and its load reads the old row and stores it;
    /// 4. the commit becomes visible, and nothing deletes the key again.
    async fn await_visibility(&mut self, commits: &[L::Commit]) -> Result<(), Error> {
        let mut pause = SHORTEST_PAUSE;
        while !in_time(L::are_visible(&self.source.plan().origin, &mut self.loads, commits)).await? {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }
}

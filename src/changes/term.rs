//! One unbroken time of reading a log, from taking the lease until anything fails or changes.
//!
//! There is one way to recover from everything: the term ends, and the next begins at the saved checkpoint. It
//! compares that checkpoint with what it finds, and clears the rules for which the checkpoint no longer holds.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tracing::{info, warn};

use super::checkpoint::Checkpoint;
use super::clear::Clearer;
use super::error::Error;
use super::finding::Effect;
use super::inspect::{Inspector, run_ids};
use super::invalidate::Invalidator;
use super::lease::{LEASE_INTERVAL, Lease};
use super::log::{Change, Inspection, Log, Position, Sink, Transaction};
use super::progress::Progress;
use super::source::Source;
use super::stale::{MAX_WEIGHT, Stale};

/// How soon a change that no log shows is noticed: PostgreSQL's DDL, a changed setting, a failover of Redis.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);

/// Why a term ended without a failure.
pub enum SetupChange {
    Database,
    Redis,
}

impl fmt::Display for SetupChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => "the database's tables or settings changed",
            Self::Redis => "the Redis primaries changed",
        })
    }
}

pub struct Term<'a> {
    source: &'a Source,
    lease: &'a Lease,
    /// What the last holder of the lease left.
    inherited: Option<Checkpoint>,
    /// The checkpoint at which this term's stream began. It is true once the first batch is finished.
    first: OnceLock<Checkpoint>,
    progress: Progress,
    saved: watch::Sender<Option<Position>>,
}

impl<'a> Term<'a> {
    pub fn new(source: &'a Source, lease: &'a Lease, inherited: Option<Checkpoint>) -> Self {
        let (first, progress, saved) = Default::default();
        Self { source, lease, inherited, first, progress, saved }
    }

    pub async fn run<L: Log>(&self) -> Result<SetupChange, Error> {
        tokio::select! {
            Err(error) = self.keep_lease() => Err(error),
            ending = self.follow::<L>() => ending,
        }
    }

    /// Saves how far it got, and releases the lease.
    pub async fn end(self, error: Option<&Error>) {
        let checkpoint = match error {
            Some(Error::PositionLost(_)) => {
                let last = self.checkpoint().or_else(|| self.inherited.clone());
                last.map(|last| Checkpoint { position: None, ..last })
            }
            _ => self.checkpoint(),
        };
        let lease = self.lease;
        drop(self);
        lease.release(checkpoint.as_ref()).await;
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        Some(Checkpoint { position: Some(self.progress.finished()?), ..self.first.get()?.clone() })
    }

    async fn keep_lease(&self) -> Result<Infallible, Error> {
        loop {
            sleep(LEASE_INTERVAL).await;
            self.source.metrics().set_lag(self.progress.lag(SystemTime::now()));
            let checkpoint = self.checkpoint();
            self.lease.renew(checkpoint.as_ref()).await?;
            // Only now may the database be told. A reader that was frozen has lost the lease, and never gets here.
            self.saved.send_replace(checkpoint.and_then(|checkpoint| checkpoint.position));
        }
    }

    async fn follow<L: Log>(&self) -> Result<SetupChange, Error> {
        let plan = self.source.plan();
        let mut inspector = Inspector::<L>::connect(plan).await?;
        let inspection = inspector.inspect().await?;
        if let Some(fatal) = inspection.findings.iter().find(|finding| finding.effect() == Effect::NoReading)
        {
            return Err(Error::Unmet(fatal.clone()));
        }
        inspection.findings.iter().for_each(|finding| warn!(origin = self.source.name(), "{finding}"));
        let redis = run_ids(self.source.topology()).await?;
        let opened =
            L::open(&plan.origin, self.inherited.as_ref().and_then(|it| it.position.as_ref())).await?;
        let rules = plan.fingerprints(&inspection.table_versions).collect();
        let first =
            self.first.get_or_init(|| Checkpoint { position: Some(opened.start.clone()), redis, rules });

        // What must be cleared goes down the queue like a transaction, and so waits for visibility like one.
        let room = Semaphore::new(MAX_WEIGHT);
        let (sink, queue) = Sink::new(&room, self.saved.subscribe());
        let change = Change {
            commit: opened.latest,
            time: SystemTime::now(),
            rows: 0,
            stale: self.possibly_stale(first),
        };
        sink.send(Transaction { end: opened.start, change: Some(change) }).await;

        let (clearer, clearings) = Clearer::new(self.source, &self.progress);
        let invalidator = Invalidator::<L>::connect(self.source, &self.progress, clearings).await?;
        let sees_all = inspection.findings.iter().all(|finding| finding.effect() < Effect::MissedChanges);
        tokio::select! {
            Err(error) = L::read(opened.stream, plan, &inspection.catalog, sink) => Err(error),
            Err(error) = invalidator.run(queue) => Err(error),
            Err(error) = clearer.run() => Err(error),
            never = self.announce(sees_all) => match never {},
            ending = self.await_setup_change(inspector, &inspection, &first.redis) => ending,
        }
    }

    /// The rules whose keys may have missed an invalidation before `first`.
    fn possibly_stale(&self, first: &Checkpoint) -> Stale {
        let mut stale = Stale::default();
        for (index, rule) in self.source.plan().rules.iter().enumerate() {
            if let Some(cause) = first.cause_to_clear(self.inherited.as_ref(), &rule.name) {
                stale.clear_rule(index, cause);
            }
        }
        stale
    }

    /// Says that this proxy reads the log, once the next reader could resume from here without clearing.
    async fn announce(&self, sees_all_tables: bool) -> Infallible {
        let _ = self.saved.subscribe().wait_for(Option::is_some).await;
        info!(origin = self.source.name(), "reading the change log");
        self.source.metrics().reading.set(sees_all_tables.into());
        std::future::pending().await
    }

    async fn await_setup_change<L: Log>(
        &self,
        mut inspector: Inspector<'_, L>,
        database: &Inspection<L::Catalog>,
        redis: &BTreeSet<String>,
    ) -> Result<SetupChange, Error> {
        loop {
            sleep(INSPECTION_INTERVAL).await;
            if inspector.inspect().await? != *database {
                return Ok(SetupChange::Database);
            }
            if run_ids(self.source.topology()).await? != *redis {
                return Ok(SetupChange::Redis);
            }
        }
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.source.metrics().reading.set(0);
        self.source.metrics().set_lag(Duration::ZERO);
    }
}

//! One unbroken time of reading a log, from taking the lease until anything fails or changes.
//!
//! There is one way to recover from everything: the term ends, and the next begins at the saved checkpoint. It
//! compares that checkpoint with what it finds, and clears the rules for which the checkpoint no longer holds.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tracing::{info, warn};

use super::checkpoint::Checkpoint;
use super::clear::{Clearer, clear_whole};
use super::error::Error;
use super::inspect::{Inspector, run_ids};
use super::invalidate::Invalidator;
use super::lease::{LEASE_INTERVAL, Lease};
use super::log::{Change, Inspection, Log, Position, Sink, Transaction};
use super::progress::Progress;
use super::prover::Prover;
use super::source::Source;
use super::stale::{MAX_WEIGHT, Stale};
use crate::telemetry::ClearCause;

/// How soon a change that no log shows is noticed: PostgreSQL's DDL, a changed setting, a failover of Redis.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
/// How often the reader's progress is compared. It only delays a proof, and never an invalidation.
const PROOF_INTERVAL: Duration = Duration::from_millis(100);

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
    prover: Mutex<Prover>,
    saved: watch::Sender<Option<Position>>,
}

impl<'a> Term<'a> {
    pub fn new(source: &'a Source, lease: &'a Lease, inherited: Option<Checkpoint>) -> Self {
        let (first, progress, prover, saved) = Default::default();
        Self { source, lease, inherited, first, progress, prover, saved }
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
        let mut checkpoint =
            Checkpoint { position: Some(self.progress.finished()?), ..self.first.get()?.clone() };
        for rule in self.source.rules().filter(|&rule| !self.prover.lock().covers(rule)) {
            checkpoint.rules.remove(&self.source.plan().rules[rule].name);
        }
        Some(checkpoint)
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
        inspection.require_readable()?;
        inspection.findings.iter().for_each(|finding| warn!(origin = self.source.name(), "{finding}"));
        let redis = run_ids(self.source.topology()).await?;
        let saved = self.inherited.as_ref().and_then(|it| it.position.as_ref());
        let (stream, start) = L::open(&plan.origin, saved).await?;
        let rules = plan.fingerprints(&inspection.table_versions).collect();
        let first = self.first.get_or_init(|| Checkpoint { position: Some(start.clone()), redis, rules });

        let is_unchanged = |&rule: &usize| {
            let name = &plan.rules[rule].name;
            self.inherited.as_ref().is_some_and(|saved| saved.rules.get(name) == first.rules.get(name))
        };
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            self.source.rules().filter(|&rule| inspection.covers(plan, rule)).partition(is_unchanged);
        self.prover.lock().cover(&unchanged);
        let writers = inspector.early_writers(&inspection.catalog, &changed).await?;

        // What must be cleared goes down the queue like a transaction, and so waits for visibility like one.
        let room = Semaphore::new(MAX_WEIGHT);
        let (sink, queue) = Sink::new(&room, self.saved.subscribe());
        let (commit, stale) = (inspector.end(&start).await?.1, self.possibly_stale(first));
        let change = Change { commit, time: SystemTime::now(), rows: 0, stale };
        sink.send(Transaction { end: start.clone(), change: Some(change) }).await;

        let (clearer, clearings) = Clearer::new(self.source, &self.progress);
        let invalidator = Invalidator::<L>::connect(self.source, &self.progress, clearings).await?;
        tokio::select! {
            Err(error) = L::read(stream, plan, &inspection.catalog, sink) => {
                Err(L::clean_up_after(&plan.origin, error).await)
            }
            Err(error) = invalidator.run(queue) => Err(error),
            Err(error) = clearer.run() => Err(error),
            Err(error) = self.cover_after::<L>(&writers, &changed, &start) => Err(error),
            never = self.prove() => match never {},
            ending = self.await_setup_change(inspector, &inspection, &first.redis, &start) => ending,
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

    /// Counts the rules as covered by the log, once their early writers have ended. Otherwise:
    ///
    /// 1. a transaction updates a row, and stays open;
    /// 2. its table is added to the publication, the rule is cleared, and the old row is loaded again;
    /// 3. the transaction commits, but its update is older than the publication's entry and is not sent.
    async fn cover_after<L: Log>(
        &self,
        writers: &[L::Commit],
        rules: &[usize],
        start: &Position,
    ) -> Result<(), Error> {
        if !writers.is_empty() {
            info!(
                origin = self.source.name(),
                "waiting for transactions that wrote before their tables were followed"
            );
            Inspector::<L>::connect(self.source.plan()).await?.outwait(writers, start).await?;
            clear_whole(self.source, rules, ClearCause::FirstStart).await?;
        }
        self.prover.lock().cover(rules);
        Ok(())
    }

    /// Gives the rules their proofs. The gauge `reading` also waits until the next reader could resume from here.
    async fn prove(&self) -> Infallible {
        let reading = &self.source.metrics().reading;
        loop {
            sleep(PROOF_INTERVAL).await;
            let mut is_reading = self.saved.borrow().is_some();
            for rule in self.source.rules() {
                let finished = self.progress.finished_for(rule);
                let proven = finished.and_then(|finished| self.prover.lock().proven_at(rule, &finished));
                if let Some(at) = proven {
                    self.source.update_standing(rule, |standing| standing.prove(at));
                }
                is_reading &= proven.is_some() && self.source.proven_at(rule).is_some();
            }
            if reading.set(is_reading.into()) == 0 && is_reading {
                info!(origin = self.source.name(), "reading the change log");
            }
        }
    }

    /// Also tells the prover where the log ends, each time that nothing has changed.
    async fn await_setup_change<L: Log>(
        &self,
        mut inspector: Inspector<'_, L>,
        database: &Inspection<L::Catalog>,
        redis: &BTreeSet<String>,
        start: &Position,
    ) -> Result<SetupChange, Error> {
        let (max_lag, mut end) = (self.source.max_lag(), start.clone());
        loop {
            let asked = Instant::now();
            (end, _) = inspector.end(&end).await?;
            if inspector.inspect().await? != *database {
                return Ok(SetupChange::Database);
            }
            if run_ids(self.source.topology()).await? != *redis {
                return Ok(SetupChange::Redis);
            }
            self.prover.lock().add_end(asked, end.clone(), max_lag);
            sleep(INSPECTION_INTERVAL.min(max_lag / 8)).await;
        }
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.source.metrics().reading.set(0);
        self.source.metrics().set_lag(Duration::ZERO);
    }
}

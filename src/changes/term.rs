//! One unbroken time of reading a log, from taking the lease until anything fails or changes.
//!
//! There is one way to recover from everything: the term ends, and the next begins at the saved checkpoint. It
//! compares that checkpoint with what it finds, and clears the rules for which the checkpoint no longer holds.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tracing::{info, warn};

use super::checkpoint::Checkpoint;
use super::clear::Clearer;
use super::error::Error;
use super::inspect::{Inspector, run_ids};
use super::invalidate::Invalidator;
use super::lease::{LEASE_INTERVAL, Lease};
use super::log::{Change, Inspection, Log, Position, Sink, Transaction};
use super::progress::Progress;
use super::prover::Prover;
use super::source::Source;
use super::stale::{MAX_WEIGHT, Stale};

/// How soon a change that no log shows is noticed: PostgreSQL's DDL, a changed setting, a failover of Redis.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
/// How often the reader's progress is compared. It only delays a proof, and never an invalidation.
const PROOF_INTERVAL: Duration = Duration::from_millis(100);
/// How long a term waits for early writers at least. The last term's temporary slot holds the other name for so long.
const SHORTEST_WAIT_FOR_WRITERS: Duration = Duration::from_secs(3);

/// Why a term ended without a failure.
pub enum SetupChange {
    Database,
    Redis,
    WritersEnded,
}

impl fmt::Display for SetupChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => "the database's tables or settings changed",
            Self::Redis => "the Redis primaries changed",
            Self::WritersEnded => "the transactions that wrote before their tables were followed have ended",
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
    /// See [`Checkpoint::outwaited`].
    outwaited: OnceLock<BTreeMap<String, String>>,
    progress: Progress,
    prover: Mutex<Prover>,
    saved: watch::Sender<Option<Position>>,
}

impl<'a> Term<'a> {
    pub fn new(source: &'a Source, lease: &'a Lease, inherited: Option<Checkpoint>) -> Self {
        let (first, outwaited, progress, prover, saved) = Default::default();
        Self { source, lease, inherited, first, outwaited, progress, prover, saved }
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
        let outwaited = self.outwaited.get().cloned().unwrap_or_default();
        Some(Checkpoint { position: Some(self.progress.finished()?), outwaited, ..self.first.get()?.clone() })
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

        let (mut rules, mut changed, mut tables) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let fingerprints = plan.fingerprints(&inspection.table_versions).enumerate();
        for (rule, (name, fingerprint)) in fingerprints.filter(|(rule, _)| inspection.covers(plan, *rule)) {
            if self.inherited.as_ref().is_some_and(|saved| saved.vouches_for(&name, &fingerprint)) {
                rules.insert(name, fingerprint);
            } else {
                changed.insert(name, fingerprint);
                tables.extend(plan.tables_of(rule));
            }
        }
        let writers = inspector.early_writers(&stream, &inspection.catalog, &tables).await?;
        if writers.is_empty() {
            rules.append(&mut changed);
        }
        let first = Checkpoint { position: Some(start.clone()), redis, rules, outwaited: BTreeMap::new() };
        let first = self.first.get_or_init(|| first);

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
            ending = self.outwait::<L>(&writers, changed, &start), if !writers.is_empty() => ending,
            never = self.prove(first) => match never {},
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

    /// Leaves these rules to a term whose stream begins after their early writers, and which clears them. Otherwise:
    ///
    /// 1. a transaction updates a row, and stays open;
    /// 2. its table is added to the publication, the rule is cleared, and the old row is loaded again;
    /// 3. the transaction commits, but its update is older than the publication's entry and is not sent;
    /// 4. an older PostgreSQL remembers that the table is not published, and sends none of its changes on this stream.
    async fn outwait<L: Log>(
        &self,
        writers: &[L::Commit],
        rules: BTreeMap<String, String>,
        start: &Position,
    ) -> Result<SetupChange, Error> {
        info!(
            origin = self.source.name(),
            "waiting for transactions that wrote before their tables were followed"
        );
        sleep(SHORTEST_WAIT_FOR_WRITERS).await;
        let end = Inspector::<L>::connect(self.source.plan()).await?.end_after(writers, start).await?;
        while self.progress.finished().is_none_or(|finished| finished.is_before(&end)) {
            sleep(PROOF_INTERVAL).await;
        }
        self.outwaited.get_or_init(|| rules);
        Ok(SetupChange::WritersEnded)
    }

    /// Gives the rules their proofs. The gauge `reading` also waits until the next reader could resume from here.
    async fn prove(&self, first: &Checkpoint) -> Infallible {
        let reading = &self.source.metrics().reading;
        loop {
            sleep(PROOF_INTERVAL).await;
            let mut is_reading = self.saved.borrow().is_some();
            for rule in self.source.rules() {
                let is_covered = first.rules.contains_key(&self.source.plan().rules[rule].name);
                let finished = self.progress.finished_for(rule).filter(|_| is_covered);
                let proven = finished.and_then(|finished| self.prover.lock().proven_at(&finished));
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

//! Invalidation from the databases' change logs. docs/changes.md describes it for users.
//!
//! Each proxy runs a [`Reader`] for each origin that rules follow, and a lease in Redis lets one of them read. Its
//! transactions pass through these stages, which all run at once:
//!
//! 1. `postgres` or `mysql` decodes them into what they make stale.
//! 2. `invalidate` waits until queries see their commits, and then deletes the keys that are known by name.
//! 3. `clear` searches for the other keys, each rule apart so that a slow one holds up no other.
//! 4. `term` saves the position before which all that is done. Repeating a deletion is harmless; skipping one is not.
//!
//! Nothing relies on that going well. `prover` checks the reader's position against the server's, `proof` tells every
//! proxy, and `fallback` makes the values of a rule without proof short-lived. `audit` finds what no log shows.

mod audit;
mod check;
mod checkpoint;
mod clear;
mod decode;
mod error;
mod fallback;
mod finding;
mod inspect;
mod invalidate;
mod lease;
mod lists;
mod log;
mod lookup;
mod mysql;
mod plan;
mod postgres;
mod progress;
mod proof;
mod prover;
mod reader;
mod source;
mod stale;
mod standing;
mod standings;
mod term;
mod value;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tracing::info;

pub use audit::register;
pub use check::check;

use crate::cache::Cache;
use crate::config::{Config, OriginKind};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use plan::Plan;
use reader::Reader;
use source::Source;
use standings::Standings;

/// Enough for one command to Redis. A lease that is not released in this time runs out by itself.
const STOP_TIME: Duration = Duration::from_millis(500);

pub struct Changes {
    cache: Arc<Cache>,
    topology: Arc<Topology>,
    metrics: Arc<Metrics>,
    following: Mutex<Following>,
}

#[derive(Default)]
struct Following {
    readers: Vec<Reader>,
    standings: Arc<Standings>,
}

impl Changes {
    pub fn new(cache: Arc<Cache>, topology: Arc<Topology>, metrics: Arc<Metrics>) -> Self {
        Self { cache, topology, metrics, following: Mutex::default() }
    }

    /// Follows the logs that `config` names. The cache must have been given the same configuration.
    ///
    /// Every reader starts anew from its saved position, so only the rules whose `invalidate` changed are cleared.
    pub async fn configure(&self, config: &Config) {
        let Following { readers, standings } = &mut *self.following.lock().await;
        let plans: Vec<_> =
            (0..config.origins.len()).filter_map(|origin| Plan::new(config, origin)).collect();
        *standings = Arc::new(standings.reloaded(&plans));
        self.cache.rules().iter().for_each(|rule| standings.apply(rule));
        let names: Vec<_> = plans.iter().map(|plan| plan.origin.name.as_str()).collect();
        for old in readers.iter().map(Reader::origin) {
            if old.kind == OriginKind::Postgres && !names.contains(&old.name.as_str()) {
                let (origin, slot) = (&old.name, &old.changes.slot);
                info!(
                    origin,
                    "no rule follows the change log now, but a permanent slot {slot} keeps WAL until it is dropped"
                );
            }
        }
        stop_all(readers).await;
        self.metrics.retain_changes(&names);
        let source = |plan| {
            Source::new(plan, standings.clone(), self.cache.clone(), self.topology.clone(), &self.metrics)
        };
        readers.extend(plans.into_iter().filter_map(source).map(Reader::start));
    }

    /// Saves each position and gives up each lease, so that another proxy can go on at once.
    pub async fn stop(&self) {
        stop_all(&mut self.following.lock().await.readers).await;
    }
}

/// Whether some rule's `invalidate` names this origin, which is an index into [`Config::origins`].
pub fn is_followed(config: &Config, origin: usize) -> bool {
    Plan::new(config, origin).is_some()
}

async fn stop_all(readers: &mut Vec<Reader>) {
    join_all(readers.drain(..).map(|reader| reader.stop(STOP_TIME))).await;
}

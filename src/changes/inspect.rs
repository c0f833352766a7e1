//! Looks at what no change log shows: how the database is set up, and which servers Redis consists of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bb8_redis::redis;
use futures_util::future::{try_join, try_join_all};
use tokio::time::sleep;

use super::error::{Error, in_time};
use super::log::{Inspection, Log, Position, Server};
use super::plan::Plan;
use crate::topology::Topology;
use crate::upstream::{CallError, Node};

/// PostgreSQL's smart shutdown waits for open connections and refuses new ones. Connecting anew notices it.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(10);
const SHUTTING_DOWN: &str = "57P03";
const WRITER_PAUSE: Duration = Duration::from_millis(100);

pub struct Inspector<'a, L: Log> {
    plan: &'a Plan,
    loads: L::Connection,
    source: L::Connection,
    connected: Instant,
}

impl<'a, L: Log> Inspector<'a, L> {
    pub async fn connect(plan: &'a Plan) -> Result<Self, Error> {
        let both =
            try_join(L::connect(&plan.origin, Server::Loads), L::connect(&plan.origin, Server::Source));
        let (loads, source) = in_time(both).await?;
        Ok(Self { plan, loads, source, connected: Instant::now() })
    }

    pub async fn inspect(&mut self) -> Result<Inspection<L::Catalog>, Error> {
        if self.connected.elapsed() > MAX_CONNECTION_AGE {
            match Self::connect(self.plan).await {
                Ok(fresh) => *self = fresh,
                Err(error) if error.sqlstate() == Some(SHUTTING_DOWN) => return Err(error),
                // A server that has no room for another connection can still be followed on the old ones.
                Err(_) => self.connected = Instant::now(),
            }
        }
        in_time(L::inspect(self.plan, &mut self.loads, &mut self.source)).await
    }

    /// See [`Log::end`].
    pub async fn end(&mut self, last: &Position) -> Result<(Position, L::Commit), Error> {
        in_time(L::end(&self.plan.origin, &mut self.source, last)).await
    }

    /// See [`Log::early_writers`].
    pub async fn early_writers(
        &mut self,
        stream: &L::Stream,
        catalog: &L::Catalog,
        tables: &[usize],
    ) -> Result<Vec<L::Commit>, Error> {
        in_time(L::early_writers(stream, &mut self.source, catalog, tables)).await
    }

    /// Where the log ends once these transactions have ended.
    pub async fn end_after(mut self, writers: &[L::Commit], start: &Position) -> Result<Position, Error> {
        while !in_time(L::are_visible(&self.plan.origin, &mut self.source, writers)).await? {
            sleep(WRITER_PAUSE).await;
        }
        Ok(self.end(start).await?.0)
    }
}

/// An id for each Redis primary, which changes when it restarts or another takes its place.
pub async fn run_ids(topology: &Topology) -> Result<BTreeSet<String>, CallError> {
    Ok(try_join_all(topology.map().primaries().iter().map(run_id)).await?.into_iter().collect())
}

async fn run_id(node: &Arc<Node>) -> Result<String, CallError> {
    let info: String = match node.probe(redis::cmd("INFO").arg("server")).await {
        Err(error) if error.is_denial() => String::new(),
        info => info?,
    };
    // Where Redis does not tell, a failover still shows as a new address.
    let id = info.lines().find_map(|line| line.strip_prefix("run_id:"));
    Ok(id.map_or_else(|| node.address().to_string(), str::to_owned))
}

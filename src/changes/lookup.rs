//! Finds keys by the entries' queries, whose columns are captures. No rule waits for another's queries.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tracing::warn;

use super::clear;
use super::error::Error;
use super::lists::end_every_spelling;
use super::plan::find_column;
use super::progress::{Progress, Work};
use super::source::Source;
use super::stale::{Clearing, Lookup, Stale};
use super::value::Value;
use crate::config::Pattern;
use crate::origin::{LoadError, Origin};
use crate::telemetry::{ClearCause, Metrics};

/// Enough to hide the round trips, and few enough for a database that is busy with loads. A rule that runs none may
/// always start one.
const CONCURRENT_QUERIES: usize = 4;
/// Ten of the largest transactions. Past this, clearing the rule is quicker than catching up.
const MOST_WAITING: usize = 10_000;

/// A query to run for a commit that is visible.
pub struct Request {
    pub rule: usize,
    pub lookup: Lookup,
    pub work: Work,
}

pub struct Lookups<'a> {
    source: &'a Source,
    progress: &'a Progress,
    clearer: UnboundedSender<clear::Request>,
    /// One for each rule.
    queues: Vec<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Request>,
    /// The same queries, to find one by.
    wanted: HashSet<Lookup>,
    running: usize,
}

impl<'a> Lookups<'a> {
    pub fn new(source: &'a Source, progress: &'a Progress, clearer: UnboundedSender<clear::Request>) -> Self {
        let queues = source.plan().rules.iter().map(|_| Queue::default()).collect();
        Self { source, progress, clearer, queues }
    }

    pub async fn run(mut self, mut requests: UnboundedReceiver<Request>) -> Result<Infallible, Error> {
        // A pool of its own, so that the queries never wait behind loads.
        let origin = Origin::new(&self.source.plan().origin, &Metrics::new())?;
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(request) = requests.recv() => self.add(request),
                Some(ended) = running.next() => self.finish(ended?),
                else => return Err(Error::StreamEnded),
            }
            for queue in &mut self.queues {
                while (queue.running == 0 || running.len() < CONCURRENT_QUERIES)
                    && let Some(request) = queue.waiting.pop_front()
                {
                    queue.wanted.remove(&request.lookup);
                    queue.running += 1;
                    running.push(look_up(self.source, origin.clone(), request));
                }
            }
        }
    }

    /// A query that is running may have read the rows before this commit, so only one that waits can serve it.
    fn add(&mut self, request: Request) {
        let queue = &mut self.queues[request.rule];
        if queue.waiting.len() == MOST_WAITING {
            self.clear(request, Clearing::whole(ClearCause::LargeTransaction));
        } else if queue.wanted.insert(request.lookup.clone()) {
            queue.waiting.push_back(request);
        } else {
            self.progress.finish([request.work]);
        }
    }

    fn finish(&mut self, (request, left): (Request, Option<Clearing>)) {
        self.queues[request.rule].running -= 1;
        match left {
            Some(clearing) => self.clear(request, clearing),
            None => self.progress.finish([request.work]),
        }
    }

    /// Clearing a whole rule also serves the queries that wait, each of which might take a time-out to fail.
    fn clear(&mut self, Request { rule, work, .. }: Request, clearing: Clearing) {
        let (queue, mut work) = (&mut self.queues[rule], vec![work]);
        if clearing.only.is_none() {
            queue.wanted.clear();
            work.extend(queue.waiting.drain(..).map(|request| request.work));
        }
        // The clearer is dropped only together with this.
        let _ = self.clearer.send(clear::Request { rule, clearing, work });
    }
}

/// Runs an entry's query and deletes the keys that it names. Returns what is left to clear.
async fn look_up(
    source: &Source,
    origin: Arc<Origin>,
    request: Request,
) -> Result<(Request, Option<Clearing>), Error> {
    let config = &source.plan().rules[request.rule];
    let stale = match query(&origin, request.rule, &config.pattern, &request.lookup).await {
        Ok(stale) => stale.into_rules().next().unwrap_or_default().1,
        // The database is away, so the transaction must be tried again.
        Err(error @ (LoadError::Connect(_) | LoadError::Lost(_))) => return Err(Error::Lookup(error)),
        Err(error) => {
            warn!(rule = config.name, "a query in `invalidate` failed, so the rule is cleared: {error}");
            return Ok((request, Some(Clearing::whole(ClearCause::QueryFailed))));
        }
    };
    end_every_spelling(source, request.rule, stale.keys).await?;
    Ok((request, stale.clearing))
}

async fn query(origin: &Origin, rule: usize, pattern: &Pattern, lookup: &Lookup) -> Result<Stale, LoadError> {
    let params: Vec<_> = lookup.params.iter().map(String::as_str).collect();
    let mut stale = Stale::default();
    let table = origin.query(&lookup.query, &params).await?;
    if table.rows.is_empty() {
        return Ok(stale);
    }
    let columns = capture_columns(pattern, &table.columns)?;
    for row in table.rows {
        // A result does not tell whether its column ignores case.
        let row: Vec<_> = row.into_iter().map(|cell| cell.map_or(Value::Null, Value::AnyCase)).collect();
        stale.add_captures(rule, pattern, columns.iter().map(|column| row.get((*column)?)));
    }
    Ok(stale)
}

/// The column of each capture: the one with its name or, if no name matches, the one in its place.
pub fn capture_columns(pattern: &Pattern, columns: &[String]) -> Result<Vec<Option<usize>>, LoadError> {
    let names = || pattern.captures().iter().map(|capture| capture.name.as_str());
    let by_name: Vec<_> = names().map(|name| find_column(columns.iter().map(String::as_str), name)).collect();
    if by_name.iter().any(Option::is_some) {
        Ok(by_name)
    } else if by_name.len() == columns.len() {
        Ok((0..columns.len()).map(Some).collect())
    } else {
        let (columns, captures) = (columns.join(", "), names().collect::<Vec<_>>().join(", "));
        Err(LoadError::Columns(format!("its columns ({columns}) are not named as the captures ({captures})")))
    }
}

//! Clears the keys that must be searched for. Each rule has at most one clearing under way and one waiting.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use tracing::info;

use super::error::Error;
use super::index::{Completeness, Index};
use super::progress::{BatchNumber, Progress};
use super::source::Source;
use super::stale::{Captures, Clearing};
use crate::config::Pattern;
use crate::purge::Selection;

/// The pause between two clearings of a rule. Under constant changes it lets some loads finish and be shared.
const REST: Duration = Duration::from_millis(20);

/// What is left to do for a batch, by rule. Every batch sends one, in order, even if it is empty.
pub struct Request {
    pub batch: BatchNumber,
    pub clearings: Vec<(usize, Clearing)>,
}

pub struct Clearer<'a> {
    source: &'a Source,
    progress: &'a Progress,
    requests: UnboundedReceiver<Request>,
}

impl<'a> Clearer<'a> {
    pub fn new(source: &'a Source, progress: &'a Progress) -> (Self, UnboundedSender<Request>) {
        let (sender, requests) = unbounded_channel();
        (Self { source, progress, requests }, sender)
    }

    pub async fn run(mut self) -> Result<Infallible, Error> {
        let (mut schedule, mut running, source) = (Schedule::default(), FuturesUnordered::new(), self.source);
        loop {
            tokio::select! {
                Some(request) = self.requests.recv() => schedule.add(request),
                Some(rule) = running.next() => schedule.finish(rule?),
                else => return Err(Error::StreamEnded),
            }
            running.extend(schedule.start().into_iter().map(|(rule, clearing)| async move {
                clear(source, rule, clearing).await?;
                sleep(REST).await;
                Ok::<_, Error>(rule)
            }));
            self.progress.finish_before(schedule.first_unfinished());
        }
    }
}

/// By rule, with the first batch that each clearing serves.
#[derive(Default)]
struct Schedule {
    waiting: BTreeMap<usize, (BatchNumber, Clearing)>,
    running: BTreeMap<usize, BatchNumber>,
    next_batch: BatchNumber,
}

impl Schedule {
    /// A clearing that is under way may have passed a key already, so it cannot serve a new request.
    fn add(&mut self, request: Request) {
        self.next_batch = request.batch + 1;
        for (rule, clearing) in request.clearings {
            match self.waiting.entry(rule) {
                Entry::Occupied(mut waiting) => waiting.get_mut().1.merge(clearing),
                Entry::Vacant(place) => drop(place.insert((request.batch, clearing))),
            }
        }
    }

    fn start(&mut self) -> Vec<(usize, Clearing)> {
        let ready: Vec<_> = self.waiting.extract_if(.., |rule, _| !self.running.contains_key(rule)).collect();
        self.running.extend(ready.iter().map(|(rule, (batch, _))| (*rule, *batch)));
        ready.into_iter().map(|(rule, (_, clearing))| (rule, clearing)).collect()
    }

    fn finish(&mut self, rule: usize) {
        self.running.remove(&rule);
    }

    fn first_unfinished(&self) -> BatchNumber {
        let waiting = self.waiting.values().map(|(batch, _)| batch);
        waiting.chain(self.running.values()).copied().min().unwrap_or(self.next_batch)
    }
}

async fn clear(source: &Source, rule: usize, clearing: Clearing) -> Result<(), Error> {
    let config = &source.plan().rules[rule];
    source.metrics().cleared(clearing.cause);
    if !clearing.is_routine() {
        info!(origin = source.name(), rule = config.name, cause = clearing.cause.label(), "clearing keys");
    }
    let filter = Filter::new(&config.pattern, clearing.only.as_ref());
    let wanted = |key: &[u8]| filter.passes(key);
    let scan_for_wanted = async || source.scan(&Selection::matching(source.rule(rule).clone(), wanted)).await;
    match Index::of(source, rule) {
        Some(index) if clearing.is_routine() => match index.clear(&wanted).await? {
            Completeness::Complete => Ok(()),
            Completeness::Incomplete => index.complete_by_scan().await,
        },
        // When something has gone wrong, the index may be wrong too.
        Some(index) if clearing.only.is_none() => index.complete_by_scan().await,
        _ => Ok(scan_for_wanted().await?),
    }
}

/// Tells whether a key has one of the wanted sets of captures, in a time that does not grow with their number.
struct Filter<'a> {
    pattern: &'a Pattern,
    only: Option<&'a HashSet<Captures>>,
    /// Which captures are given, for each combination that occurs.
    masks: HashSet<Vec<bool>>,
}

impl<'a> Filter<'a> {
    fn new(pattern: &'a Pattern, only: Option<&'a HashSet<Captures>>) -> Self {
        let mask = |captures: &Captures| captures.iter().map(Option::is_some).collect();
        Self { pattern, only, masks: only.into_iter().flatten().map(mask).collect() }
    }

    fn passes(&self, key: &[u8]) -> bool {
        let Some(only) = self.only else { return true };
        let Some(values) = self.pattern.extract(key) else { return false };
        self.masks.iter().any(|mask| {
            let masked = values.iter().zip(mask).map(|(value, given)| given.then(|| value.clone()));
            only.contains(&masked.collect::<Captures>())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::ClearCause::{Truncate, WholeRule};

    #[test]
    fn a_batch_is_unfinished_until_a_clearing_that_began_after_it_has_ended() {
        let request = |batch, rule, cause| Request { batch, clearings: vec![(rule, Clearing::whole(cause))] };
        let mut schedule = Schedule::default();
        schedule.add(request(0, 0, WholeRule));
        assert_eq!(schedule.start(), [(0, Clearing::whole(WholeRule))]);
        schedule.add(request(1, 0, WholeRule));
        schedule.add(request(2, 0, Truncate));
        schedule.add(request(3, 1, WholeRule));
        assert_eq!(schedule.start(), [(1, Clearing::whole(WholeRule))]);
        schedule.finish(1);
        assert_eq!(schedule.first_unfinished(), 0);
        schedule.finish(0);
        assert_eq!(schedule.start(), [(0, Clearing::whole(Truncate))]);
        assert_eq!(schedule.first_unfinished(), 1);
        schedule.finish(0);
        assert_eq!(schedule.first_unfinished(), 4);
    }
}

//! Clears the keys that must be searched for: first by each rule's index, and then by one scan that the rules share.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::mem;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use tracing::{debug, info};

use super::error::Error;
use super::lists::Index;
use super::progress::{Concerns, Progress, Work};
use super::source::Source;
use super::stale::{Captures, Clearing};
use crate::cache::fold;
use crate::config::Pattern;
use crate::purge::Selection;
use crate::telemetry::ClearCause;

/// The pause between two clearings of a rule. Under constant changes it lets some loads finish and be shared.
const REST: Duration = Duration::from_millis(20);
/// How often each index is rid of keys that are gone.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Request {
    pub rule: usize,
    pub clearing: Clearing,
    /// What is finished once it is done.
    pub work: Vec<Work>,
}

/// Each rule has at most one clearing by its index under way and one waiting. So have all rules together of scans.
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

    pub async fn run(self) -> Result<Infallible, Error> {
        let Self { source, progress, requests } = self;
        let (scanner, scan_requests) = unbounded_channel();
        tokio::select! {
            failure = serve_by_index(source, progress, requests, scanner) => failure,
            failure = serve_by_scans(source, progress, scan_requests) => failure,
            never = tidy_indexes(source) => match never {},
        }
    }
}

/// Clears whole rules from any proxy, whether or not it reads the log.
pub async fn clear_whole(source: &Source, rules: &[usize], cause: ClearCause) -> Result<(), Error> {
    let request = |&rule| Request { rule, clearing: Clearing::whole(cause), work: Vec::new() };
    let requests: Vec<_> = rules.iter().map(request).collect();
    requests.iter().for_each(|request| report(source, request));
    try_join_all(requests.iter().map(|request| clear_by_index(source, request))).await?;
    clear_by_scan(source, &requests).await
}

/// The requests that have not begun, merged by rule. One that is under way may have passed a key already, so it cannot
/// serve a new one.
#[derive(Default)]
struct Waiting(BTreeMap<usize, Request>);

impl Waiting {
    fn add(&mut self, request: Request) {
        match self.0.entry(request.rule) {
            Entry::Occupied(mut waiting) => {
                waiting.get_mut().clearing.merge(request.clearing);
                waiting.get_mut().work.extend(request.work);
            }
            Entry::Vacant(place) => drop(place.insert(request)),
        }
    }

    fn take(&mut self, mut may_begin: impl FnMut(usize) -> bool) -> Vec<Request> {
        self.0.extract_if(.., |rule, _| may_begin(*rule)).map(|(_, request)| request).collect()
    }
}

async fn serve_by_index(
    source: &Source,
    progress: &Progress,
    mut requests: UnboundedReceiver<Request>,
    scanner: UnboundedSender<Request>,
) -> Result<Infallible, Error> {
    let scanner = &scanner;
    let serve = |mut request: Request| async move {
        let rule = request.rule;
        report(source, &request);
        match clear_by_index(source, &request).await? {
            None => progress.finish(request.work),
            Some(concerns) => {
                let rest = request.work.iter().map(|work| progress.add(work, concerns)).collect();
                progress.finish(mem::replace(&mut request.work, rest));
                // The scans are dropped only together with this.
                let _ = scanner.send(request);
            }
        }
        sleep(REST).await;
        Ok::<_, Error>(rule)
    };
    let (mut waiting, mut busy, mut running) = (Waiting::default(), BTreeSet::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(request) = requests.recv() => waiting.add(request),
            Some(rule) = running.next() => drop(busy.remove(&rule?)),
            else => return Err(Error::StreamEnded),
        }
        if requests.is_empty() {
            running.extend(waiting.take(|rule| busy.insert(rule)).into_iter().map(serve));
        }
    }
}

async fn serve_by_scans(
    source: &Source,
    progress: &Progress,
    mut requests: UnboundedReceiver<Request>,
) -> Result<Infallible, Error> {
    let serve = |requests: Vec<Request>| async move {
        clear_by_scan(source, &requests).await?;
        progress.finish(requests.into_iter().flat_map(|request| request.work));
        Ok::<_, Error>(())
    };
    let (mut waiting, mut running) = (Waiting::default(), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(request) = requests.recv() => waiting.add(request),
            Some(ended) = running.next() => ended?,
            else => return Err(Error::StreamEnded),
        }
        if running.is_empty() && !waiting.0.is_empty() {
            // The other rules that the same commit clears are a moment behind, and should not wait for the next scan.
            sleep(REST).await;
            std::iter::from_fn(|| requests.try_recv().ok()).for_each(|request| waiting.add(request));
            running.push(serve(waiting.take(|_| true)));
        }
    }
}

async fn tidy_indexes(source: &Source) -> Infallible {
    let rules = 0..source.plan().rules.len();
    let mut indexes: Vec<_> = rules.filter_map(|rule| Some((Index::of(source, rule)?, 0))).collect();
    loop {
        sleep(TIDY_INTERVAL).await;
        for (index, cursor) in &mut indexes {
            match index.tidy(*cursor).await {
                Ok(next) => *cursor = next,
                Err(error) => debug!(origin = source.name(), "an index could not be tidied: {error}"),
            }
        }
    }
}

fn report(source: &Source, Request { rule, clearing, .. }: &Request) {
    source.metrics().cleared(clearing.cause);
    if !clearing.is_routine() {
        let rule = &source.plan().rules[*rule].name;
        info!(origin = source.name(), rule, cause = clearing.cause.label(), "clearing keys");
    }
}

/// Returns which keys are left for a scan, if any.
async fn clear_by_index(source: &Source, request: &Request) -> Result<Option<Concerns>, Error> {
    let Request { rule, clearing, .. } = request;
    let Some(index) = Index::of(source, *rule) else { return Ok(Some(Concerns::Rule(*rule))) };
    let filter = Filter::new(&source.plan().rules[*rule].pattern, clearing.only.as_ref());
    let is_complete = index.clear(&|key| filter.passes(key)).await?;
    // When something has gone wrong, the index may be wrong too.
    if !is_complete || !clearing.is_routine() {
        return Ok(Some(Concerns::Rule(*rule)));
    }
    // An application that fills its own keys may also do so past the proxies.
    Ok(source.rule(*rule).is_client_filled().then_some(Concerns::UnlistedKeys))
}

async fn clear_by_scan(source: &Source, requests: &[Request]) -> Result<(), Error> {
    let (mut selections, mut markers) = (Vec::new(), Vec::new());
    for request in requests {
        let (rule, mut only) = (source.rule(request.rule), request.clearing.only.as_ref());
        if let Some(index) = Index::of(source, request.rule) {
            let is_routine = request.clearing.is_routine();
            let is_complete = index.is_complete().await?;
            // The scan that this request waited for has made the index complete.
            if is_routine
                && is_complete
                && !rule.is_client_filled()
                && clear_by_index(source, request).await?.is_none()
            {
                continue;
            }
            // Only a scan for the whole rule makes its index complete.
            if !is_complete || (!is_routine && only.is_none()) {
                only = None;
                markers.push((index.begin_scan().await?, index));
            }
        }
        let filter = Filter::new(&rule.config.pattern, only);
        selections.push(Selection::matching(rule.clone(), move |key| filter.passes(key)));
    }
    source.scan(&selections).await?;
    for (marker, index) in markers {
        index.complete(marker).await?;
    }
    Ok(())
}

/// Tells whether a key has one of the wanted sets of captures, however it spells them, in a time that does not grow with
/// their number.
struct Filter<'a> {
    pattern: &'a Pattern,
    /// Folded.
    only: Option<HashSet<Captures>>,
    /// Which captures are given, for each combination that occurs.
    masks: HashSet<Vec<bool>>,
}

impl<'a> Filter<'a> {
    fn new(pattern: &'a Pattern, only: Option<&HashSet<Captures>>) -> Self {
        let mask = |captures: &Captures| captures.iter().map(Option::is_some).collect();
        let folded = |captures: &Captures| captures.iter().map(|value| value.as_deref().map(fold)).collect();
        let masks = only.into_iter().flatten().map(mask).collect();
        Self { pattern, only: only.map(|only| only.iter().map(folded).collect()), masks }
    }

    fn passes(&self, key: &[u8]) -> bool {
        let Some(only) = &self.only else { return true };
        let Some(values) = self.pattern.extract(key) else { return false };
        self.masks.iter().any(|mask| {
            let masked = values.iter().zip(mask).map(|(value, given)| given.then(|| fold(value)));
            only.contains(&masked.collect::<Captures>())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::ClearCause::{Truncate, WholeRule};

    #[test]
    fn requests_are_merged_by_rule_until_they_may_begin() {
        let mut waiting = Waiting::default();
        for (rule, cause) in [(0, WholeRule), (0, Truncate), (1, WholeRule), (0, WholeRule)] {
            waiting.add(Request { rule, clearing: Clearing::whole(cause), work: Vec::new() });
        }
        let causes =
            |requests: Vec<Request>| Vec::from_iter(requests.iter().map(|it| (it.rule, it.clearing.cause)));
        assert_eq!(causes(waiting.take(|rule| rule != 0)), [(1, WholeRule)]);
        assert_eq!(causes(waiting.take(|_| true)), [(0, Truncate)]);
    }
}

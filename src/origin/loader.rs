//! One rule's way from a key to a value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::batch::Batcher;
use super::sql::Queries;
use super::{LoadError, Origin, Urgency};
use crate::config::{self, HttpRequest, Pattern, Request};
use crate::telemetry::{LoadResult, Metrics, RuleMetrics};

/// Each load moves the average by an eighth, as TCP smooths round-trip times.
const SMOOTHING: u64 = 8;

pub struct Loader {
    origin: Arc<Origin>,
    pattern: Pattern,
    source: Source,
    metrics: Arc<RuleMetrics>,
    typical_micros: AtomicU64,
}

enum Source {
    Http(HttpRequest),
    Sql(Arc<Queries>, Option<Batcher>),
}

impl Loader {
    pub fn new(origin: Arc<Origin>, rule: &config::Rule, request: &Request, metrics: &Metrics) -> Self {
        let source = match request {
            Request::Http(request) => Source::Http(request.clone()),
            Request::Sql(request) => {
                let queries = Arc::new(Queries::new(request, &rule.pattern, origin.config()));
                let batcher = queries.batches().then(|| Batcher::new(origin.clone(), queries.clone()));
                Source::Sql(queries, batcher)
            }
        };
        Self {
            origin,
            pattern: rule.pattern.clone(),
            source,
            metrics: metrics.rule(&rule.name),
            typical_micros: AtomicU64::new(0),
        }
    }

    /// The key's value, or `None` for absence, from a request that begins after this call.
    ///
    /// Ends within `queue_timeout + timeout`. Dropping the future frees its place and cancels its request.
    pub async fn load(&self, key: &[u8], urgency: &Urgency) -> Result<Option<Bytes>, LoadError> {
        let asked = Instant::now();
        let result = self.fetch(key, urgency, asked).await;
        let took = asked.elapsed();
        let outcome = match result {
            Ok(Some(_)) => LoadResult::Value,
            Ok(None) => LoadResult::Absent,
            Err(_) => LoadResult::Error,
        };
        self.metrics.load(outcome, took);
        if result.is_ok() {
            let (old, new) = (self.typical_micros.load(Relaxed), took.as_micros() as u64);
            let average = if old == 0 { new } else { (old * (SMOOTHING - 1) + new) / SMOOTHING };
            self.typical_micros.store(average, Relaxed);
        }
        result
    }

    /// A moving average of the loads that succeeded, their wait included. Zero before the first.
    pub fn typical_time(&self) -> Duration {
        Duration::from_micros(self.typical_micros.load(Relaxed))
    }

    /// The request that loads `key`, on several lines, with secrets hidden.
    pub fn describe(&self, key: &[u8]) -> String {
        let described = self.captures(key).and_then(|captures| match &self.source {
            Source::Http(request) => self.origin.service()?.describe(request, &captures),
            Source::Sql(queries, _) => Ok(queries.describe(&captures)),
        });
        described.unwrap_or_else(|error| format!("none: {error}"))
    }

    /// Prepares each of the rule's queries and checks its columns, without running it.
    pub async fn verify(&self) -> Result<(), LoadError> {
        let Source::Sql(queries, _) = &self.source else { return Ok(()) };
        self.origin.call(&Urgency::waiting(), Instant::now(), queries.verify(self.origin.database()?)).await
    }

    /// For each row of `warm_query`, its key or why it makes none. `None` if the rule has no such query.
    pub async fn warm_keys(&self) -> Result<Option<Vec<Result<Vec<u8>, String>>>, LoadError> {
        let Source::Sql(queries, _) = &self.source else { return Ok(None) };
        self.origin
            .call(&Urgency::waiting(), Instant::now(), queries.warm_keys(self.origin.database()?))
            .await
    }

    fn captures(&self, key: &[u8]) -> Result<Vec<String>, LoadError> {
        self.pattern.extract(key).ok_or(LoadError::NoMatch)
    }

    /// Requests are boxed only once admitted: they are kilobytes large, and thousands of loads may be queued.
    async fn fetch(&self, key: &[u8], urgency: &Urgency, asked: Instant) -> Result<Option<Bytes>, LoadError> {
        let captures = self.captures(key)?;
        match &self.source {
            Source::Http(request) => {
                let service = self.origin.service()?;
                let url = service.url(request, &captures)?;
                let fetch = async { Box::pin(service.fetch(request, url, &captures)).await };
                self.origin.call(urgency, asked, fetch).await
            }
            Source::Sql(queries, batcher) => {
                if let (Some(batcher), [capture]) = (batcher, captures.as_slice())
                    && let Some(result) = batcher.load(capture, urgency, asked).await
                {
                    return result;
                }
                let database = self.origin.database()?;
                let fetch = async { Box::pin(queries.load(database, &captures)).await };
                self.origin.call(urgency, asked, fetch).await
            }
        }
    }
}

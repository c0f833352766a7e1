//! One rule's way from a key to a value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, error_span, info, warn};

use super::admission::Unstored;
use super::backend::Origin;
use super::batch::Batcher;
use super::breaker::Subject;
use super::error::LoadError;
use super::limits::{Reservation, RuleLimits};
use super::sql::{Loaded, MAX_BATCH, Queries};
use super::trace::TraceId;
use super::urgency::Urgency;
use crate::config::{self, HttpRequest, Pattern, Request};
use crate::telemetry::{LoadResult, Metrics, RuleMetrics, logs_keys};

/// Each load moves the average by an eighth, as TCP smooths round-trip times.
const SMOOTHING: u64 = 8;
/// A load is logged as slow from this long, or from half of the origin's `timeout` if that is sooner.
const SLOW: Duration = Duration::from_secs(1);
/// A key can be megabytes long. This many bytes are enough to recognise it in the log.
const MAX_LOGGED_KEY: usize = 256;

pub struct Loader {
    rule: String,
    origin: Arc<Origin>,
    pub(super) limits: Arc<RuleLimits>,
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
        let batches = matches!(request, Request::Sql(request) if request.batch.is_some());
        let limits = Arc::new(origin.limits.for_rule(if batches { MAX_BATCH } else { 1 }));
        let source = match request {
            Request::Http(request) => Source::Http(request.clone()),
            Request::Sql(request) => {
                let queries = Arc::new(Queries::new(request, &rule.pattern, origin.clone()));
                let batcher = batches.then(|| Batcher::new(limits.clone(), queries.clone()));
                Source::Sql(queries, batcher)
            }
        };
        Self {
            rule: rule.name.clone(),
            origin,
            limits,
            pattern: rule.pattern.clone(),
            source,
            metrics: metrics.rule(&rule.name),
            typical_micros: AtomicU64::new(0),
        }
    }

    /// Takes room for one load at the origin, or refuses at once. Keep it until the load is over.
    pub fn reserve(&self, urgency: &Urgency) -> Result<Reservation, LoadError> {
        self.limits.reserve(urgency)
    }

    /// Holds further loads back if too many bytes wait for Redis. Keep it until the value of this size is stored.
    pub fn unstored(&self, size: usize) -> Unstored {
        self.limits.share.unstored(size)
    }

    /// The key's value, or `None` for absence, from a request that begins after this call.
    ///
    /// Ends within `queue_timeout + timeout`. Dropping the future frees its place and cancels its request.
    pub async fn load(&self, key: &[u8], urgency: &Urgency) -> Loaded {
        let (asked, trace) = (Instant::now(), TraceId::random());
        let shown = logs_keys().then(|| String::from_utf8_lossy(&key[..key.len().min(MAX_LOGGED_KEY)]));
        let origin = &self.origin.config().name;
        // A span is left out below its level, and a failure must show these fields at any level.
        let span = error_span!("load", rule = self.rule, origin, key = shown.as_deref(), trace_id = %trace);
        let load = async {
            let result = self.fetch(key, urgency, asked, trace).await;
            self.report(&result, asked.elapsed());
            result
        };
        load.instrument(span).await
    }

    fn report(&self, result: &Loaded, took: Duration) {
        let duration_ms = took.as_millis() as u64;
        let value = match result {
            Ok(value) => value,
            Err(cause) => {
                self.metrics.load(LoadResult::Error, took);
                return warn!(rule = self.rule, duration_ms, "a load failed: {cause}");
            }
        };
        self.metrics.load(if value.is_some() { LoadResult::Value } else { LoadResult::Absent }, took);
        if took >= SLOW.min(self.origin.config().timeout / 2) {
            info!(rule = self.rule, duration_ms, "a load was slow");
        }
        let (old, new) = (self.typical_micros.load(Relaxed), took.as_micros() as u64);
        let average = if old == 0 { new } else { (old * (SMOOTHING - 1) + new) / SMOOTHING };
        self.typical_micros.store(average, Relaxed);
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
        self.call_for_rule(queries.verify()).await
    }

    /// For each row of `warm_query`, its key or why it makes none. `None` if the rule has no such query.
    pub async fn warm_keys(&self) -> Result<Option<Vec<Result<Vec<u8>, String>>>, LoadError> {
        let Source::Sql(queries, _) = &self.source else { return Ok(None) };
        self.call_for_rule(queries.warm_keys()).await
    }

    /// Makes a request that is about no one key.
    async fn call_for_rule<T>(
        &self,
        request: impl Future<Output = Result<T, LoadError>>,
    ) -> Result<T, LoadError> {
        self.limits.call(Subject::of(&self.rule), &Urgency::waiting(), Instant::now(), request).await
    }

    fn captures(&self, key: &[u8]) -> Result<Vec<String>, LoadError> {
        self.pattern.extract(key).ok_or(LoadError::NoMatch)
    }

    /// Requests are boxed only once admitted: they are kilobytes large, and thousands of loads may be queued.
    async fn fetch(&self, key: &[u8], urgency: &Urgency, asked: Instant, trace: TraceId) -> Loaded {
        let captures = self.captures(key)?;
        match &self.source {
            Source::Http(request) => {
                let service = self.origin.service()?;
                let url = service.url(request, &captures)?;
                let fetch =
                    async { Box::pin(service.fetch(request, url, &captures, (trace, &self.limits))).await };
                self.limits.call(Subject::of(key), urgency, asked, fetch).await
            }
            Source::Sql(queries, batcher) => {
                if let (Some(batcher), [capture]) = (batcher, captures.as_slice())
                    && let Some(result) = batcher.load(capture, urgency, asked).await
                {
                    return result;
                }
                let fetch = async { Box::pin(queries.load(&captures)).await };
                self.limits.call(Subject::of(key), urgency, asked, fetch).await
            }
        }
    }
}

//! Metrics and logs.

mod exposition;
mod hot_keys;
mod latency;
mod logs;
mod metrics;
#[cfg(test)]
mod published_tests;
mod repeats;

pub use latency::Latencies;
pub use logs::{init_logs, takes_colour};
pub use metrics::{BreakerState, LoadResult, Metrics, OriginMetrics, Outcome, RuleMetrics};

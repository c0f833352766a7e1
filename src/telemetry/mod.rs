//! Metrics and logs.

mod exposition;
mod hot_keys;
mod labels;
mod latency;
mod logs;
mod metrics;
#[cfg(test)]
mod published_tests;
mod read_counts;
mod repeats;

pub use labels::{BreakerState, ClearCause, LoadResult, Outcome, StoreFailure};
pub use latency::Latencies;
pub use logs::{init_logs, logs_keys, takes_colour};
pub use metrics::{ChangeMetrics, Metrics, OriginMetrics, RuleMetrics};

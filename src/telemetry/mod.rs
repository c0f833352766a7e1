//! Metrics and logs.
#![allow(dead_code)]

mod exposition;
mod hot_keys;
mod key_sample;
mod labels;
mod latency;
mod logs;
mod metrics;
mod obstacles;
#[cfg(test)]
mod published_tests;
mod read_counts;
mod repeats;

pub use labels::{
    BreakerState, ClearCause, DuplicateCause, LoadResult, Obstacle, Outcome, StoreFailure, WaitResult,
};
pub use latency::Latencies;
pub use logs::{init_logs, logs_keys, takes_colour};
pub use metrics::{ChangeMetrics, Metrics, OriginMetrics, RuleMetrics};

//! Time limits that follow from an origin's `timeout`.

use std::time::Duration;

use crate::config;

/// How much later than ours a database's own time limit falls, so that a time-out is always reported as ours.
const SERVER_GRACE: Duration = Duration::from_millis(500);

/// A little under `timeout`, so that a host that cannot be reached is told apart from a slow answer.
pub fn connect_timeout(config: &config::Origin) -> Duration {
    config.timeout - config.timeout / 10
}

/// The limit that a database is given. It stops a query even when this process dies or cannot cancel it.
pub fn server_timeout(config: &config::Origin) -> Duration {
    // PostgreSQL and SQLite take milliseconds in an `int`.
    (config.timeout + SERVER_GRACE).min(Duration::from_millis(i32::MAX as u64))
}

//! All that lies outside the proxies and their clients: Redis, the origin, and the checks.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::chance::{millis, one_in};
use super::checks::{Checks, value};
use super::executor::sleep;
use super::redis::Redis;
use super::scenario::Scenario;
use super::trace::note;
use crate::origin::LoadError;

/// How the origin fails.
pub const ORIGIN_FAILURE: LoadError = LoadError::Status(500);

pub struct World {
    pub scenario: Scenario,
    pub redis: Rc<Redis>,
    pub checks: Rc<Checks>,
    /// The next reply to one of a proxy's own commands is lost.
    pub loses_reply: Cell<bool>,
}

impl World {
    pub fn new(scenario: Scenario, checks: Rc<Checks>) -> Self {
        Self { redis: Rc::new(Redis::new(scenario.servers)), scenario, checks, loses_reply: Cell::new(false) }
    }

    /// Asks the origin. Some fetches outlast a lease's renewal.
    pub async fn fetch(&self, key: &str) -> Result<Option<Bytes>, LoadError> {
        let takes = if one_in(8) { millis(80..160) } else { millis(1..30) };
        let result = {
            let mut history = self.checks.history.borrow_mut();
            let version = history.fetch_began(key, takes, &self.checks.troubles);
            note(format_args!("origin: fetch {version} of {key} takes {takes:?}"));
            if self.scenario.failing_origin && one_in(4) {
                history.fetch_fails(key);
                Err(ORIGIN_FAILURE)
            } else if one_in(8) {
                history.fetch_finds_nothing(key, version);
                Ok(None)
            } else {
                Ok(Some(value(key, version, self.scenario.value_size()).into()))
            }
        };
        sleep(takes).await;
        result
    }
}

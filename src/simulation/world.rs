//! All that lies outside the proxies and their clients: Redis, the origin, and the checks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::chance::{millis, one_in};
use super::checks::{Checks, Making, value};
use super::executor::{now, sleep};
use super::redis::Redis;
use super::scenario::Scenario;
use super::trace::note;
use crate::origin::LoadError;

/// How the origin fails.
pub const ORIGIN_FAILURE: LoadError = LoadError::Status(500);

/// A client-filled key that an application has found missing.
pub struct Build {
    pub key: String,
    pub making: Making,
}

pub struct World {
    pub scenario: Scenario,
    pub redis: Rc<Redis>,
    pub checks: Rc<Checks>,
    /// The next reply to one of a proxy's own commands is lost.
    pub loses_reply: Cell<bool>,
    /// A proxy has taken a connection for a shared one, where it lets a builder's other reads wait.
    pub seemed_shared: Cell<bool>,
    /// The builds of threads that take a connection only to store their value, and when each ends.
    pub pooled_builds: RefCell<Vec<(Duration, Build)>>,
}

impl World {
    pub fn new(scenario: Scenario, checks: Rc<Checks>) -> Self {
        let (redis, (loses_reply, seemed_shared, pooled_builds)) =
            (Rc::new(Redis::new(scenario.servers, checks.clone())), Default::default());
        Self { scenario, redis, checks, loses_reply, seemed_shared, pooled_builds }
    }

    /// Counts an application's build of a key that is missing. A herd costs one, two from pools, and two more for each
    /// proxy on shared connections.
    pub fn build_begins(&self, key: &str) {
        let (Self { scenario, checks, .. }, is_shared) = (self, self.scenario.most_threads > 1);
        let most = if is_shared { 2 + 2 * scenario.proxies } else { 1 + usize::from(scenario.pools) };
        if scenario.counts_builds
            && checks.contents.borrow().since(key, now()).all(|span| span.version.is_none())
        {
            checks.history.borrow_mut().build_began(key, most, &checks.troubles);
        }
    }

    /// Asks the origin, under a rule with this `ttl`. Some fetches outlast a lease's renewal.
    pub async fn fetch(&self, key: &str, ttl: Duration) -> Result<Option<Bytes>, LoadError> {
        let takes = if one_in(8) { millis(80..160) } else { millis(1..30) };
        let result = {
            let mut history = self.checks.history.borrow_mut();
            let version = history.fetch_began(key, (takes, ttl * 4), &self.checks.troubles);
            self.checks.old_values.borrow_mut().made(version, Making { asked: now(), read: now() });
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

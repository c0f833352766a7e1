//! Loaders against real databases and HTTP servers.

mod batch;
mod certificates;
mod columns;
#[path = "../../../tests/support/databases.rs"]
mod databases;
mod hosts;
mod http;
mod limits;
mod logins;
mod mysql;
mod postgres;
mod queries;
mod sessions;
mod tls;
mod web;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::databases::{Database, Engine};
use super::breaker::Subject;
use super::limits::RuleLimits;
use super::{LoadError, Loader, Origin, Urgency};
use crate::config::{self, Config};
use crate::telemetry::Metrics;

/// For what must happen, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(30);
const VALUE: &str = "shape = 'value'";

/// One rule, named `r`, on one origin, named `o`.
struct Rig {
    origin: Arc<Origin>,
    loader: Loader,
    /// For requests that a test makes up, as if they were the rule's.
    limits: Arc<RuleLimits>,
    metrics: Arc<Metrics>,
}

impl Rig {
    fn new(url: &str, pattern: &str, rule: &str) -> Self {
        Self::tuned(url, pattern, rule, |_| {})
    }

    fn tuned(url: &str, pattern: &str, rule: &str, tune: impl FnOnce(&mut config::Origin)) -> Self {
        let mut config = parse(&format!(
            "[origins.o]\nurl = '{url}'\n[[rules]]\nname = 'r'\norigin = 'o'\nttl = '1m'\npattern = '{pattern}'\n{rule}"
        ));
        let origin = &mut config.origins[0];
        (origin.timeout, origin.queue_timeout) = (PATIENCE, PATIENCE);
        tune(origin);
        Self::of(&config, 0)
    }

    fn of(config: &Config, rule: usize) -> Self {
        let metrics = Metrics::new();
        let origin = Origin::new(&config.origins[0], &metrics).unwrap();
        let rule = &config.rules[rule];
        let loader = Loader::new(origin.clone(), rule, rule.request().unwrap(), &metrics);
        Self { limits: loader.limits(), loader, origin, metrics }
    }

    async fn load(&self, key: &str) -> Result<Option<String>, LoadError> {
        let value = self.loader.load(key.as_bytes(), &Urgency::waiting()).await?;
        Ok(value.map(|value| String::from_utf8(value.into()).unwrap()))
    }

    async fn value(&self, key: &str) -> String {
        self.load(key).await.unwrap().unwrap_or_else(|| panic!("{key} is absent"))
    }

    async fn error(&self, key: &str) -> String {
        self.load(key).await.unwrap_err().to_string()
    }
}

impl Database {
    fn with(engine: Engine, script: &str) -> Self {
        let database = Self::new(engine);
        database.sql(script);
        database
    }

    /// A rule with `query`, whose `?` becomes `$1` for PostgreSQL, and `more` settings.
    fn rule(&self, query: &str, more: &str) -> String {
        let rule = format!("query = '''{query}\n'''\n{more}");
        if self.engine == Engine::Postgres { rule.replace('?', "$1") } else { rule }
    }

    fn rig(&self, pattern: &str, query: &str, more: &str) -> Rig {
        Rig::new(&self.url, pattern, &self.rule(query, more))
    }
}

/// PostgreSQL, then MariaDB or MySQL, then SQLite.
fn engines() -> [Engine; 3] {
    [Engine::Postgres, Engine::mysql_or_mariadb(), Engine::Sqlite]
}

fn new_subject() -> Subject {
    Subject::of(fastrand::u64(..))
}

fn parse(text: &str) -> Config {
    Config::parse(text, Path::new("test.toml")).unwrap_or_else(|error| panic!("{error}")).config
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE / 2, "never true: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

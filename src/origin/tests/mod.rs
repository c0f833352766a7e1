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

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::databases::{Database, Engine};
use super::breaker::Subject;
use super::{LoadError, Loader, Origin, Urgency};
use crate::config::Config;
use crate::telemetry::Metrics;

/// For what must happen, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(30);
const VALUE: &str = "shape = 'value'";

/// One rule, named `r`, on one origin, named `o`.
struct Rig {
    /// The configuration, which ends in the origin's section.
    text: String,
    origin: Arc<Origin>,
    loader: Loader,
    metrics: Arc<Metrics>,
}

impl Rig {
    fn new(url: &str, pattern: &str, rule: &str) -> Self {
        Self::of(format!(
            "[[rules]]\nname = 'r'\norigin = 'o'\nttl = '1m'\npattern = '{pattern}'\n{rule}\n[origins.o]\nurl = '{url}'"
        ))
    }

    /// The same rule on a new origin, which has these keys too.
    fn tuned(&self, settings: &str) -> Self {
        Self::of(format!("{}\n{settings}", self.text))
    }

    /// The first rule of a file. Its origin's time-outs are `PATIENCE`, unless the file sets them.
    fn of(text: String) -> Self {
        let mut file: toml::Table = text.parse().unwrap();
        for (_, origin) in file["origins"].as_table_mut().unwrap() {
            for key in ["timeout", "queue_timeout"] {
                origin.as_table_mut().unwrap().entry(key).or_insert(PATIENCE.as_secs_f64().into());
            }
        }
        let config = Config::parse(&file.to_string(), Path::new("test.toml")).unwrap().config;
        let (metrics, rule) = (Metrics::new(), &config.rules[0]);
        let origin = Origin::new(&config.origins[0], &metrics).unwrap();
        let loader = Loader::new(origin.clone(), rule, rule.request().unwrap(), &metrics);
        Self { text, loader, origin, metrics }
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

    /// A rule with `query`, whose `?` becomes `$1` for PostgreSQL, and `more` keys.
    fn rig(&self, pattern: &str, query: &str, more: &str) -> Rig {
        let rule = format!("query = '''{query}\n'''\n{more}");
        Rig::new(
            &self.url,
            pattern,
            &if self.engine == Engine::Postgres { rule.replace('?', "$1") } else { rule },
        )
    }

    /// Drives `load`, which must not end, until the server runs a statement that contains `text`.
    async fn begin(&self, load: impl Future<Output: Debug>, text: &str) {
        tokio::select! {
            result = load => panic!("{result:?}"),
            () = until("the query runs", || self.running(text) == 1) => {}
        }
    }
}

/// PostgreSQL, then MariaDB or MySQL, then SQLite.
fn engines() -> [Engine; 3] {
    [Engine::Postgres, Engine::mysql_or_mariadb(), Engine::Sqlite]
}

/// The keys of a rule whose value is the one cell of `query`.
fn value_of(query: &str) -> String {
    format!("query = {query:?}\n{VALUE}")
}

fn new_subject() -> Subject {
    Subject::of(fastrand::u64(..))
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

//! Invalidation from the change logs. No test here sends DEL.
//!
//! A test for `Engine::mysql_or_mariadb()` runs on MariaDB, or on MySQL if `MYSQL_SERVER` names one.

mod audit;
mod check;
mod clearing;
mod examples;
mod fleet;
mod history;
mod mappings;
mod mysql;
mod postgres;
mod proof;
mod slots;
mod spelling;
mod topologies;

use std::ops::Deref;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use crate::support::databases::{Database, Engine, Server};
use crate::support::*;

const TABLES: &str = "
    CREATE TABLE brand (id int PRIMARY KEY, name varchar(20));
    CREATE TABLE shop (id int PRIMARY KEY, brand_id int, name varchar(20));
    INSERT INTO brand VALUES (1, 'Leaf'), (2, 'Bean');
    INSERT INTO shop VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 1, 'c');";

/// Only users who have no database of their own are asked for a password.
const LOGINS: &str = "local all all trust
    local replication all trust
    host sameuser all 127.0.0.1/32 trust
    host all all 127.0.0.1/32 scram-sha-256";

const BY_ID: &str = "{ table = 'shop', columns = { id = 'id' } }";
/// The warning of a reader that lost a connection or its lease.
const INTERRUPTED: &str = "cannot read the change log";

/// A server whose log can be read. `options` override the usual ones.
fn logging_server(engine: Engine, options: &[&str]) -> Arc<Server> {
    let usual = match engine {
        Engine::Postgres => {
            "--wal_level=logical --max_slot_wal_keep_size=1GB --max_replication_slots=64 --max_wal_senders=64 \
             --log_statement=none"
        }
        Engine::Mysql => {
            "--log-bin=log --binlog-row-metadata=FULL --general-log=OFF --gtid-mode=ON --enforce-gtid-consistency=ON \
             --sync-binlog=0 --innodb-flush-log-at-trx-commit=0"
        }
        _ => {
            "--log-bin=log --binlog-row-metadata=FULL --general-log=OFF --server-id=1 --binlog-format=ROW \
             --innodb-flush-log-at-trx-commit=0"
        }
    };
    let server = Server::start_with(
        engine,
        true,
        &usual.split(' ').chain(options.iter().copied()).collect::<Vec<_>>(),
    );
    if engine == Engine::Postgres {
        // A SCRAM login takes a debug build a large part of a second, and a reader makes several.
        std::fs::write(server.folder.join("data/pg_hba.conf"), LOGINS).unwrap();
        server.admin("SELECT pg_reload_conf()").unwrap();
    }
    server
}

/// A database with [`TABLES`], whose user may read the log. On PostgreSQL all its tables are published.
struct Shops(Database);

impl Shops {
    /// On a server that the tests share.
    fn new(engine: Engine) -> Self {
        static SHARED: [OnceLock<Arc<Server>>; 2] = [OnceLock::new(), OnceLock::new()];
        Self::on(SHARED[usize::from(engine == Engine::Postgres)].get_or_init(|| logging_server(engine, &[])))
    }

    /// On a server of its own, for a test that changes or stops it.
    fn alone(engine: Engine) -> Self {
        Self::on(&logging_server(engine, &[]))
    }

    fn on(server: &Arc<Server>) -> Self {
        let database = server.create_database();
        let user = &database.name;
        let grant = match database.engine {
            Engine::Postgres => {
                format!("ALTER ROLE {user} REPLICATION; CREATE PUBLICATION herdgate FOR ALL TABLES;")
            }
            _ => format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};"),
        };
        database.sql(&format!("{TABLES} {grant}"));
        Self(database)
    }

    /// The origin `db` with these rules. `$1` and `$2` in them become the database's own placeholders.
    fn config(&self, rules: &str) -> String {
        let (slot, rules) = match self.engine {
            Engine::Postgres => (format!("changes.slot = '{}'", self.name), rules.to_owned()),
            _ => (String::new(), rules.replace("$1", "?").replace("$2", "?")),
        };
        format!("[origins.db]\nurl = '{}'\ntimeout = '30s'\nqueue_timeout = '30s'\n{slot}\n{rules}", self.url)
    }

    /// A new Redis and a proxy that is reading the log.
    fn follow(&self, rules: &str) -> Follower {
        let redis = Redis::start();
        let proxy = start_proxy(&redis.url(), &self.config(rules));
        await_reading(&proxy);
        Follower { proxy, redis }
    }

    /// While the result lives, a commit is logged and then waits for a standby that does not exist, unseen by queries.
    fn hold_commits(&self) -> HeldCommits<'_> {
        self.require_standby(true);
        HeldCommits(self)
    }

    fn require_standby(&self, hold: bool) {
        let (standby, switch) = if hold { ("away", "ON") } else { ("", "OFF") };
        match self.engine {
            Engine::Postgres => {
                self.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'; SELECT pg_reload_conf()"));
                // Commits learn of the setting from the checkpointer, which reads it before its next checkpoint.
                self.sql("CHECKPOINT");
            }
            Engine::Mysql => {
                let _ = self.server().admin("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
                self.sql(&format!("SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = {switch}"));
            }
            _ => drop(self.sql(&format!(
                "SET GLOBAL rpl_semi_sync_master_timeout = 600000, GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC,
                     GLOBAL rpl_semi_sync_master_enabled = {switch}"
            ))),
        }
    }

    /// Waits until a commit is being held.
    fn await_held_commit(&self) {
        let query = match self.engine {
            Engine::Postgres => "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            _ => {
                "SELECT count(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync%'"
            }
        };
        eventually("a commit is held", || self.sql(query) != "0");
    }

    /// Runs `write` on PostgreSQL, and commits it only after `meanwhile` has ended.
    fn with_open_write(&self, write: &str, meanwhile: impl FnOnce()) {
        self.sql("CREATE TABLE gate ()");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                self.sql(&format!(
                    "BEGIN; {write}; DO $$ BEGIN FOR i IN 1..3000 LOOP
                     EXIT WHEN EXISTS (SELECT FROM gate); PERFORM pg_sleep(0.02); END LOOP; END $$; COMMIT"
                ))
            });
            let writers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
            eventually("the write is open", || self.sql(writers) == "1");
            meanwhile();
            self.sql("INSERT INTO gate DEFAULT VALUES");
        });
    }

    /// Adds shops with the ids from 100 on, in one transaction.
    fn add_many(&self, count: usize) {
        self.sql(&format!(
            "{} INSERT INTO shop WITH RECURSIVE ids (id) AS (SELECT 100 UNION ALL SELECT id + 1 FROM ids WHERE id < {})
             SELECT id, id, 'old' FROM ids",
            match self.engine {
                Engine::Postgres => "",
                Engine::Mysql => "SET cte_max_recursion_depth = 1000000;",
                _ => "SET max_recursive_iterations = 1000000;",
            },
            99 + count
        ));
    }
}

struct HeldCommits<'a>(&'a Shops);

impl Drop for HeldCommits<'_> {
    fn drop(&mut self) {
        self.0.require_standby(false);
    }
}

impl Deref for Shops {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.0
    }
}

/// The proxy comes first, so that it ends before its Redis.
struct Follower {
    proxy: Proxy,
    redis: Redis,
}

impl Follower {
    #[track_caller]
    fn becomes(&self, keys: &str, values: &str) {
        becomes(&self.proxy, keys, values);
    }

    /// Asks Redis itself, so that nothing is loaded.
    #[track_caller]
    fn still_holds(&self, keys: &str, values: &str) {
        assert_eq!(read(&mut self.redis.client(), keys), values, "{keys}");
    }

    fn clearings(&self, cause: &str) -> u64 {
        self.proxy.metric(&format!("changes_clearings_total cause={cause}"))
    }
}

/// A rule on the origin `db` that is named as its keys begin, and whose values never expire during a test.
fn rule(pattern: &str, query: &str, invalidate: &str) -> String {
    let name = pattern.split(':').next().unwrap();
    format!(
        "[[rules]]\nname = '{name}'\npattern = '{pattern}'\norigin = 'db'\nquery = \"{query}\"\nshape = 'value'
         ttl = '1h'\nabsent_ttl = '1h'\nsettle = '0s'\ninvalidate = [{invalidate}]\n"
    )
}

fn shop_names() -> String {
    rule("shop:<id:int>", "SELECT name FROM shop WHERE id = $1", BY_ID)
}

/// How many shops have an id of at least `from`.
fn shop_counts() -> String {
    rule("count:<from:int>", "SELECT count(*) FROM shop WHERE id >= $1", "{ table = 'shop' }")
}

/// On a busy machine the reader's lease may run out, which costs a warning and nothing else. A load's lease must not,
/// or its value would not be stored.
fn start_proxy(redis_url: &str, config: &str) -> Proxy {
    let proxy = Proxy::start(redis_url, &with_defaults(config, &[("redis", "lease_ttl", "1m")]));
    proxy.allow(INTERRUPTED);
    proxy
}

fn is_reading(proxy: &Proxy) -> bool {
    // The series appears a moment after the proxy listens.
    proxy.http("/metrics").1.contains("herdgate_changes_reading{") && proxy.metric("changes_reading") == 1
}

#[track_caller]
fn await_reading(proxy: &Proxy) {
    eventually("the proxy reads the log", || is_reading(proxy));
}

/// How often a proxy has cleared a rule, other than at its first start or because an entry says so.
fn unplanned_clearings(proxy: &Proxy) -> u64 {
    let is_unplanned = |line: &&str| {
        line.starts_with("herdgate_changes_clearings_total")
            && !line.contains("first_start")
            && !line.contains("whole_rule")
    };
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    proxy.http("/metrics").1.lines().filter(is_unplanned).map(count).sum()
}

/// The values of keys, with spaces between them and `-` for nil.
fn read(client: &mut Client, keys: &str) -> String {
    let replies = client.pipeline(keys.split(' ').map(|key| ["GET", key]));
    let show = |reply: &Reply| match reply {
        _ if reply.is_nil() => "-".to_owned(),
        _ if reply.is_error() => reply.error(),
        _ => reply.text(),
    };
    replies.iter().map(show).collect::<Vec<_>>().join(" ")
}

/// Reads the keys through the proxy until they have these values.
#[track_caller]
fn becomes(proxy: &Proxy, keys: &str, values: &str) {
    eventually(&format!("{keys} read as {values}"), || read(&mut proxy.client(), keys) == values);
}

/// The exit status and the output of `herdgate check --connect`.
fn check(config: &str) -> (i32, String) {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, complete_config(&redis.url(), config)).unwrap();
    let output =
        Command::new(HERDGATE).args(["check", "--connect", "--config"]).arg(file.path()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

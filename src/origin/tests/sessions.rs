//! Connections: pooled, read-only, cancelled and reopened.

use super::databases::Server;
use super::*;

const ONE: &str = "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1);";

#[tokio::test]
async fn a_connection_is_reused_even_after_an_error() {
    for (engine, id) in Engine::servers().into_iter().zip(["pg_backend_pid()", "CONNECTION_ID()"]) {
        let database = Database::with(engine, &format!("{ONE} INSERT INTO t VALUES (2);"));
        let rig = database.rig("k:<n:int>", &format!("SELECT {id} + (SELECT n FROM t WHERE n <= ?)"), VALUE);
        let first = rig.value("k:1").await;
        assert_has(&rig.error("k:2").await, "more than");
        assert_eq!(rig.value("k:1").await, first);
    }
}

#[tokio::test]
async fn each_load_sees_the_latest_rows_and_columns() {
    for engine in engines() {
        let database = Database::with(engine, ONE);
        let rig = database.rig("k", "SELECT * FROM t", "");
        assert_eq!(rig.value("k").await, r#"{"n":1}"#);
        database.sql("ALTER TABLE t ADD m INTEGER; UPDATE t SET n = 2;");
        assert_eq!(rig.value("k").await, r#"{"n":2,"m":null}"#, "{engine:?}");
    }
}

#[tokio::test]
async fn a_query_cannot_write() {
    let writers = [
        ("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING n';", "SELECT wipe()"),
        ("", "DELETE FROM t"),
        ("", "DELETE FROM t RETURNING n"),
    ];
    for (engine, (setup, query)) in engines().into_iter().zip(writers) {
        let database = Database::with(engine, &format!("{ONE} {setup}"));
        let error = database.rig("k", query, VALUE).error("k").await;
        assert_has(&error.to_lowercase().replace([' ', '-'], ""), "readonly");
        assert_eq!(database.rig("k", "SELECT n FROM t", VALUE).value("k").await, "1");
    }
}

#[tokio::test]
async fn a_dropped_or_late_query_is_cancelled_at_the_server() {
    for (engine, sleep) in Engine::servers().into_iter().zip(["pg_sleep", "SLEEP"]) {
        let database = Database::new(engine);
        // This origin's own time limit is too far off to be what stops the query.
        let rig = database.rig("k:<seconds:int>", &format!("SELECT {sleep}(?) AS nap"), "");
        database.begin(rig.load("k:600"), "nap").await;
        until("the query is cancelled", || database.running("nap") == 0).await;
        rig.value("k:0").await;

        let rig = rig.tuned("timeout = '300ms'");
        assert_eq!(rig.error("k:600").await, "the origin timed out after 300ms");
        until("the query is cancelled", || database.running("nap") == 0).await;
    }
}

#[tokio::test]
async fn the_server_has_a_time_limit_of_its_own() {
    for engine in Engine::servers() {
        let (setting, expected) = match engine {
            Engine::Postgres => ("current_setting('statement_timeout')", "30500ms"),
            Engine::Mysql => ("@@max_execution_time", "30500"),
            _ => ("@@max_statement_time", "30.5"),
        };
        assert_eq!(
            Database::new(engine).rig("k", &format!("SELECT {setting}"), VALUE).value("k").await,
            expected
        );
    }
}

#[tokio::test]
async fn an_endless_sqlite_query_is_interrupted() {
    let database = Database::with(Engine::Sqlite, ONE);
    let endless = "WITH RECURSIVE s(n) AS (SELECT n FROM t UNION ALL SELECT n FROM s) SELECT count(*) FROM s";
    let rig = database.rig("k", endless, "").tuned("timeout = '200ms'");
    assert_eq!(rig.error("k").await, "the origin timed out after 200ms");
    // A query that still ran would hold its read lock, and this write would fail.
    tokio::task::spawn_blocking(move || database.sql("DELETE FROM t")).await.unwrap();
}

#[tokio::test]
async fn a_restarted_server_costs_no_load() {
    for engine in Engine::servers() {
        let database = Server::start(engine, false).create_database();
        let rig = database.rig("k", "SELECT 1", VALUE);
        let three = || futures_util::future::join_all(["k"; 3].map(|key| rig.value(key)));
        assert_eq!(three().await, ["1"; 3]);
        database.server().stop();
        database.server().resume();
        assert_eq!(three().await, ["1"; 3]);

        database.server().stop();
        assert_has(&rig.error("k").await, "cannot connect to the origin: Connection refused");
        database.server().resume();
        assert_eq!(rig.value("k").await, "1");
    }
}

#[tokio::test]
async fn a_connection_that_the_server_ended_is_replaced() {
    let ways =
        [("pg_backend_pid()", "SELECT pg_terminate_backend(ID, 9000)"), ("CONNECTION_ID()", "KILL ID")];
    for (engine, (id, kill)) in Engine::servers().into_iter().zip(ways) {
        let database = Database::new(engine);
        let rig = database.rig("k", &format!("SELECT {id}"), VALUE);
        let first = rig.value("k").await;
        database.sql(&kill.replace("ID", &first));
        assert_ne!(rig.value("k").await, first);
    }
}

#[tokio::test]
async fn a_sqlite_file_may_be_missing_or_replaced() {
    let (database, next) = (Database::with(Engine::Sqlite, ONE), Database::with(Engine::Sqlite, ONE));
    next.sql("UPDATE t SET n = 2");
    let rig = database.rig("k", "SELECT n FROM t", VALUE);
    assert_eq!(rig.value("k").await, "1");
    std::fs::rename(&next.name, &database.name).unwrap();
    assert_eq!(rig.value("k").await, "2");
    std::fs::remove_file(&database.name).unwrap();
    assert_has(&rig.error("k").await, "No such file");
    std::fs::write(&database.name, "text, and quite enough of it to be taken for a header").unwrap();
    assert_has(&rig.origin.verify().await.unwrap_err().to_string(), "not a database");
}

#[tokio::test]
async fn a_prepared_statement_follows_a_change_of_its_columns_type() {
    let database = Database::with(Engine::Postgres, ONE);
    let rig = database.rig("k:<n>", "SELECT n FROM t WHERE n = ?", VALUE);
    assert_eq!(rig.value("k:1").await, "1");
    for (column, value) in [("bigint", "3000000000"), ("text", "tea")] {
        database.sql(&format!("ALTER TABLE t ALTER n TYPE {column}; UPDATE t SET n = '{value}'"));
        assert_eq!(rig.value(&format!("k:{value}")).await, value);
    }
}

#[tokio::test]
async fn a_query_outside_any_rule_gives_text_and_any_number_of_them_can_run() {
    for engine in engines() {
        let database = Database::with(engine, ONE);
        let origin = database.rig("k", "SELECT 1", "").origin;
        let placeholder = if engine == Engine::Postgres { "$1" } else { "?" };
        // These are more than a connection keeps prepared.
        for at in 0..140 {
            let query = format!("SELECT n + {at} AS total, NULL AS blank FROM t WHERE n = {placeholder}");
            let table = origin.query(&query, &["1"]).await.unwrap();
            assert_eq!(table.rows, [[Some((at + 1).to_string()), None]]);
            assert_eq!(table.columns, ["total", "blank"]);
        }
        assert_eq!(origin.columns("SELECT * FROM t").await.unwrap(), ["n"]);
    }
}

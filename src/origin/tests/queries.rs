//! Shapes, parameters and mistakes, alike on every database.

use super::*;
use crate::telemetry::BreakerState;

const SHOPS: &str = "CREATE TABLE shop (id INTEGER PRIMARY KEY, name VARCHAR(40), kind INTEGER);
    INSERT INTO shop VALUES (1, 'it''s', 1), (2, '7', 2), (3, '07', 2), (4, '7up', 3);";

#[tokio::test]
async fn shapes() {
    for engine in engines() {
        let database = Database::with(engine, SHOPS);
        let pasted = "-- shops; by kind\r\nSELECT id /* isn't :named */ FROM shop\r\nWHERE kind = ? ORDER BY id DESC -- ok\n; -- end;";
        let shaped = |shape| database.rig("k:<kind:int>", pasted, &format!("shape = '{shape}'"));
        for (shape, one) in [("row", r#"{"id":1}"#), ("value", "1")] {
            let rig = shaped(shape).tuned("breaker_failures = 1");
            assert_eq!(rig.load("k:2").await, Err(LoadError::SeveralRows));
            assert_eq!(rig.load("k:9").await, Ok(None));
            assert_eq!(rig.value("k:1").await, one);
        }
        let rig = shaped("rows");
        assert_eq!(rig.value("k:2").await, r#"[{"id":3},{"id":2}]"#);
        assert_eq!(rig.value("k:9").await, "[]");
        assert_eq!((rig.origin.verify().await, rig.loader.verify().await), (Ok(()), Ok(())));
    }
}

#[tokio::test]
async fn a_capture_matches_only_what_it_spells() {
    for engine in engines() {
        let database = Database::with(engine, SHOPS);
        let by = |pattern, column| {
            database.rig(pattern, &format!("SELECT id FROM shop WHERE {column} = ?"), VALUE)
        };
        assert_eq!(by("k:<name>", "name").value("k:it's").await, "1");
        assert_eq!(by("k:<name>", "name").load("k:x' OR '1'='1").await, Ok(None));
        assert_eq!(by("k:<name:int>", "name").value("k:7").await, "2", "{engine:?}");
        assert_eq!(by("k:<id>", "id").value("k:1").await, "1");
        for key in ["k:1abc", "k:1'x", "k:1😀", &format!("k:1{}", "茶".repeat(200))] {
            assert_eq!(by("k:<id>", "id").load(key).await, Ok(None), "{engine:?} {key}");
        }
        for key in ["k:3000000000", "k:18446744073709551615", "k:-9223372036854775808"] {
            assert_eq!(by("k:<id:int>", "id").load(key).await, Ok(None), "{engine:?} {key}");
        }
    }
}

#[tokio::test]
async fn parameters_go_where_params_says() {
    for (engine, limit) in engines().into_iter().zip(["$1 LIMIT $2", "? LIMIT ?", "$1 LIMIT $2"]) {
        let database = Database::with(engine, SHOPS);
        let query = format!("SELECT id FROM shop WHERE name <> {limit};");
        let rig = database.rig("k:<count:int>:<name>", &query, "params = ['name', 'count']\nshape = 'rows'");
        assert_eq!(rig.value("k:2:7").await, r#"[{"id":1},{"id":3}]"#);
        assert_has(&rig.loader.describe(b"k:2:7"), "\nparameter 1 = \"7\"\nparameter 2 = 2");
    }
    let backwards = Database::new(Engine::Sqlite);
    assert_eq!(backwards.rig("k:<a>:<b>", "SELECT $2 || $1", "shape = 'value'").value("k:x:y").await, "yx");
}

#[tokio::test]
async fn mistakes_are_named_and_spare_the_other_rules() {
    let cases = [
        ("SELECT nmae FROM shop WHERE id = ?", "", "nmae"),
        ("SELECT * FROM shpo WHERE id = ?", "", "shpo"),
        ("SELECT id, kind AS id FROM shop WHERE id = ?", "", r#"two columns are named "id""#),
        ("SELECT id, kind FROM shop WHERE id = ?", "shape = 'value'", "needs one column"),
    ];
    for engine in engines() {
        let database = Database::with(engine, SHOPS);
        for (query, more, named) in cases {
            let rig = database.rig("k:<id:int>", query, more).tuned("breaker_failures = 1");
            assert_has(&rig.loader.verify().await.unwrap_err().to_string(), named);
            assert_has(&rig.error("k:1").await, named);
            assert_eq!(rig.metrics.origin("o").breaker(), BreakerState::Closed, "{engine:?} {query}");
        }
        let others = [
            ("batch_query = 'SELECT id FROM shop WHERE id IN (?)'\nbatch_key = 'id'", "no column `name`"),
            ("batch_query = 'SELECT name FROM shop WHERE id IN (?)'\nbatch_key = 'id'", "no column `id`"),
            ("batch_query = 'SELECT * FROM shpo WHERE id IN (?)'\nbatch_key = 'id'", "batch_query: "),
            ("warm_query = 'SELECT name, kind FROM shop'", "warm_query has 2 columns"),
        ];
        for (more, named) in others {
            let rig = database.rig("k:<id:int>", "SELECT name FROM shop WHERE id = ?", more);
            assert_has(&rig.loader.verify().await.unwrap_err().to_string(), named);
        }
    }
}

#[tokio::test]
async fn an_error_quotes_no_stored_value() {
    let failing =
        ["name::int", "18446744073709551615 + LENGTH(CONCAT(name, 'it'))", "json_extract('{}', name)"];
    for (engine, expression) in engines().into_iter().zip(failing) {
        let database = Database::with(engine, SHOPS);
        let query = format!("SELECT {expression} AS x FROM shop WHERE id = ?");
        let rig = database.rig("k:<id:int>", &query, "").tuned("breaker_failures = 1");
        let error = rig.error("k:1").await;
        assert!(error.starts_with("the query failed: ") && !error.contains("it'"), "{error}");
        assert_eq!(rig.error("k:1").await, error);
    }
}

#[tokio::test]
async fn warm_keys_come_from_columns_by_name_or_in_order() {
    for engine in engines() {
        let database =
            Database::with(engine, &format!("{SHOPS} INSERT INTO shop VALUES (5, NULL, 1), (6, 'a:b', 1);"));
        assert_eq!(database.rig("k", "SELECT 1", "").loader.warm_keys().await, Ok(None));
        for columns in ["id, kind, name", "name AS a, id AS b"] {
            let more =
                format!("params = []\nwarm_query = 'SELECT {columns} FROM shop WHERE kind = 1 ORDER BY id;'");
            let rig = database.rig("k:<name>:<id:int>", "SELECT 1", &more);
            let keys = rig.loader.warm_keys().await.unwrap().unwrap();
            assert_eq!(keys[0], Ok(b"k:it's:1".to_vec()));
            assert_has(keys[1].as_ref().unwrap_err(), "row 2 of warm_query has a NULL");
            assert_has(keys[2].as_ref().unwrap_err(), "row 3 of warm_query does not fit");
        }
    }
}

#[tokio::test]
async fn a_large_result_is_refused_before_its_end() {
    let endless = [
        "SELECT generate_series(1, ?::bigint) AS n",
        match Engine::mysql_or_mariadb() {
            // It computes a recursive query whole before it sends a row.
            Engine::Mysql => {
                "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < LEAST(?, 999)) SELECT n FROM s"
            }
            _ => "SELECT seq AS n FROM seq_1_to_1000000000000 WHERE seq <= ?",
        },
        "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < ?) SELECT n FROM s",
    ];
    for (engine, query) in engines().into_iter().zip(endless) {
        let database = Database::new(engine);
        let rig = database.rig("k:<n:int>", query, "shape = 'rows'").tuned("max_response_size = 17");
        assert_eq!(rig.load("k:1000000000000").await, Err(LoadError::TooLarge(17)), "{engine:?}");
        assert_eq!(rig.load("k:3").await, Err(LoadError::TooLarge(17)));
        assert_eq!(rig.value("k:2").await, r#"[{"n":1},{"n":2}]"#);
    }
}

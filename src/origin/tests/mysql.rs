//! What is particular to MySQL and MariaDB.

use super::databases::Server;
use super::*;

fn database(script: &str) -> Database {
    Database::with(Engine::mysql_or_mariadb(), script)
}

#[tokio::test]
async fn a_number_is_found_inside_a_document() {
    let database =
        database(r#"CREATE TABLE t (id INT, doc JSON); INSERT INTO t VALUES (1, '{"owner": 7}');"#);
    let mut conditions = vec![
        "JSON_EXTRACT(doc, '$.owner') = ?",
        "? = JSON_EXTRACT(doc, '$.owner')",
        "JSON_VALUE(doc, '$.owner') = ?",
    ];
    if database.engine == Engine::Mysql {
        conditions.extend([
            "doc->'$.owner' = ?",
            "doc->>'$.owner' = ?",
            "doc->'$.owner' IN (?)",
            "? MEMBER OF (doc->'$.owner')",
        ]);
        conditions.push("(SELECT owner FROM (SELECT doc->'$.owner' AS owner FROM t) inner_t) = ?");
    }
    for condition in conditions {
        let rig = database.rig("k:<owner:int>", &format!("SELECT id FROM t WHERE {condition}"), VALUE);
        assert_eq!(
            (rig.load("k:7").await, rig.load("k:8").await),
            (Ok(Some("1".into())), Ok(None)),
            "{condition}"
        );
    }
}

#[tokio::test]
async fn numbers_that_are_one_double_stay_apart() {
    let database = database("CREATE TABLE t (n DECIMAL(20)); INSERT INTO t VALUES (9007199254740993);");
    let rig = database.rig("k:<n:int>", "SELECT 1 FROM t WHERE CASE n WHEN ? THEN 1 END = 1", VALUE);
    assert_eq!(rig.load("k:9007199254740992").await, Ok(None));
    assert_eq!(rig.value("k:9007199254740993").await, "1");
}

#[tokio::test]
async fn a_mistaken_mix_of_collations_is_no_absence() {
    let database = database(
        "CREATE TABLE t (a VARCHAR(9) COLLATE utf8mb4_general_ci, b VARCHAR(9) COLLATE utf8mb4_unicode_ci);
         INSERT INTO t VALUES ('é', 'é');
         CREATE FUNCTION twins() RETURNS INT READS SQL DATA RETURN (SELECT count(*) FROM t WHERE a = b);",
    );
    for query in ["SELECT a FROM t WHERE a = b AND a = ?", "SELECT twins(), ?"] {
        assert_has(&database.rig("k:<name>", query, "").error("k:é").await, "Illegal mix of collations");
    }
}

#[tokio::test]
async fn a_procedure_gives_its_first_result() {
    let database =
        database("DELIMITER //\nCREATE PROCEDURE p(n INT) BEGIN SELECT n + 1; SELECT 'more'; END//");
    let rig = database.rig("k:<n:int>", "CALL p(?)", VALUE);
    assert_eq!([rig.value("k:1").await, rig.value("k:2").await], ["2", "3"]);
}

#[tokio::test]
async fn a_row_may_take_several_packets() {
    let database = Server::start_with(Engine::mysql_or_mariadb(), false, &["--max-allowed-packet=64M"])
        .create_database();
    let rig = database.rig("k:<n:int>", "SELECT REPEAT('x', ?)", VALUE).tuned("max_response_size = '20MiB'");
    // The middle one fills its first packet exactly, and is followed by an empty one.
    for size in [0xff_fff8, 0xff_fff9, 17 << 20] {
        assert_eq!(rig.value(&format!("k:{size}")).await.len(), size);
    }
}

#[tokio::test]
async fn a_timestamp_is_the_same_instant_in_any_zone_even_in_the_repeated_hour() {
    let database = Server::start(Engine::mysql_or_mariadb(), false).create_database();
    // New York's clocks went back at 1636264800, so the second and third instants were both 01:30.
    let instants = ["1625000000.25", "1636263000", "1636266600", "1636270200"];
    database.sql(&format!(
        "INSERT INTO mysql.time_zone VALUES (9999, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Test/York', 9999);
         INSERT INTO mysql.time_zone_transition_type VALUES (9999, 0, -18000, 0, 'EST'), (9999, 1, -14400, 1, 'EDT');
         INSERT INTO mysql.time_zone_transition VALUES (9999, 1615705200, 1), (9999, 1636264800, 0);
         CREATE TABLE t (id SERIAL, at TIMESTAMP(3)); INSERT INTO t (at) VALUES {};",
        instants.map(|instant| format!("(FROM_UNIXTIME({instant}))")).join(",")
    ));
    let style = "shape = 'rows'\njson = { times = 'epoch_millis' }";
    let expected = r#"[{"at":1625000000250},{"at":1636263000000},{"at":1636266600000},{"at":1636270200000}]"#;
    for zone in ["-05:00", "SYSTEM", "Test/York"] {
        database.sql(&format!("SET GLOBAL time_zone = '{zone}'"));
        let rig = database.rig("k", "SELECT at FROM t ORDER BY id", style);
        assert_eq!(rig.value("k").await, expected, "{zone}");
        assert_eq!(
            rig.origin.query("SELECT @@time_zone", &[]).await.unwrap().rows,
            [[Some(zone.to_owned())]]
        );
    }
}

#[tokio::test]
async fn the_shop_example_batches_and_warms() {
    let database = database(include_str!("../../../config/shop-mysql.sql"));
    let mut file: toml::Table = include_str!("../../../config/shop-mysql.toml").parse().unwrap();
    file["origins"]["shops"]["url"] = database.url.clone().into();
    let rig = Rig::of(file.to_string());
    let alone = rig.value("cache:shop:1").await;
    assert_eq!(tokio::join!(rig.value("cache:shop:1"), rig.load("cache:shop:4")), (alone, Ok(None)));
    assert_eq!(database.executed(" IN "), 1);
    let warm = [1, 2, 3].map(|id| Ok(format!("cache:shop:{id}").into_bytes()));
    assert_eq!(rig.loader.warm_keys().await, Ok(Some(warm.into())));
}

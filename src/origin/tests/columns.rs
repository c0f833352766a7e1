//! Every column type, as JSON and as a bare value.

use super::*;

const MILLIS: &str = "json = { times = 'epoch_millis', time_zone = 'Asia/Shanghai' }";

/// Each case is a column's type, a literal and the JSON expected for it. A time also has its JSON under `epoch_millis`,
/// which must change no other.
async fn check(database: &Database, others: &[(&str, &str, &str)], times: &[(&str, &str, &str, &str)]) {
    let cases: Vec<_> =
        others.iter().map(|it| (it.0, it.1, it.2, it.2)).chain(times.iter().copied()).collect();
    let list = |item: &dyn Fn(usize) -> String| (0..cases.len()).map(item).collect::<Vec<_>>().join(",");
    let columns = list(&|at| format!("c{at} {}", cases[at].0));
    let values = list(&|at| cases[at].1.to_owned());
    database.sql(&format!("CREATE TABLE t ({columns}); INSERT INTO t VALUES ({values});"));
    for more in ["", MILLIS] {
        let members =
            list(&|at| format!("\"c{at}\":{}", if more == MILLIS { cases[at].3 } else { cases[at].2 }));
        assert_eq!(database.rig("k", "SELECT * FROM t", more).value("k").await, format!("{{{members}}}"));
    }
}

#[tokio::test]
async fn postgres() {
    let database = Database::with(
        Engine::Postgres,
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN moment AS timestamp;",
    );
    let cases = [
        ("numeric", "123456789012345678901234567890.10", "123456789012345678901234567890.10"),
        ("numeric", "'NaN'", r#""NaN""#),
        ("bigint", "9007199254740993", "9007199254740993"),
        ("real", "0.1", "0.1"),
        ("boolean", "true", "true"),
        ("text", r#"E'茶🍵"\\\n'"#, r#""茶🍵\"\\\n""#),
        ("text", "'null'", r#""null""#),
        ("text", "NULL", "null"),
        ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
        ("jsonb", r#"'{"a_b":[1.50,null]}'"#, r#"{"a_b": [1.50, null]}"#),
        ("json", r#"'"2020-01-01"'"#, r#""2020-01-01""#),
        ("int[]", "'{{1,2},{3,NULL}}'", "[[1,2],[3,null]]"),
        ("bytea", r"'\x00ff'", r#""\\x00ff""#),
        ("time", "'10:00:01'", r#""10:00:01""#),
        ("interval", "'1 day'", r#""1 day""#),
        ("timestamp", "'infinity'", r#""infinity""#),
        ("mood", "'ok'", r#""ok""#),
        ("pair", "(1, 'x')", r#"{"a":1,"b":"x"}"#),
        ("text", "'2020-01-01T00:00:00'", r#""2020-01-01T00:00:00""#),
    ];
    let times = [
        ("date", "'1970-01-02'", r#""1970-01-02""#, "57600000"),
        ("timestamp", "'1970-01-01 08:00:01.5'", r#""1970-01-01T08:00:01.5""#, "1500"),
        ("moment", "'1970-01-01 08:00:02'", r#""1970-01-01T08:00:02""#, "2000"),
        ("timestamptz", "'1970-01-01 01:00:03+01'", r#""1970-01-01T00:00:03+00:00""#, "3000"),
        ("date[]", "'{1970-01-02,NULL}'", r#"["1970-01-02",null]"#, "[57600000,null]"),
    ];
    check(&database, &cases, &times).await;
}

#[tokio::test]
async fn mariadb() {
    let database = Database::new(Engine::Mariadb);
    let cases = [
        ("DECIMAL(32,2)", "-123456789012345678901234567890.10", "-123456789012345678901234567890.10"),
        ("DECIMAL(8,2) ZEROFILL", "0.5", "0.50"),
        ("DECIMAL(8,0) ZEROFILL", "0", "0"),
        ("INT(8) ZEROFILL", "42", "42"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("MEDIUMINT", "-5", "-5"),
        ("FLOAT", "0.1", "0.1"),
        ("DOUBLE", "120.149192", "120.149192"),
        ("BOOLEAN", "true", "1"),
        ("BIT(12)", "b'100000000001'", "2049"),
        ("YEAR", "2024", "2024"),
        ("VARCHAR(9)", r#"'茶🍵"\\\n'"#, r#""茶🍵\"\\\n""#),
        ("VARCHAR(9) CHARACTER SET gbk", "'茶'", r#""茶""#),
        ("TEXT", "NULL", "null"),
        ("LONGTEXT", "'[1]'", r#""[1]""#),
        ("TEXT COLLATE utf8mb4_bin", "'[1]'", r#""[1]""#),
        ("JSON", r#"'{"a_b": [1.50, null]}'"#, r#"{"a_b": [1.50, null]}"#),
        ("UUID", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
        ("ENUM('a','b')", "'b'", r#""b""#),
        ("SET('a','b')", "'a,b'", r#""a,b""#),
        ("LONGBLOB", "'[1]'", r#""WzFd""#),
        ("VARBINARY(2)", "x'00ff'", r#""AP8=""#),
        ("TIME(3)", "'-838:59:58.5'", r#""-838:59:58.5""#),
        ("TIME", "'00:00:00'", r#""00:00:00""#),
        ("TIMESTAMP", "0", r#""0000-00-00T00:00:00""#),
    ];
    let times = [
        ("DATE", "'1970-01-02'", r#""1970-01-02""#, "57600000"),
        ("DATETIME(6)", "'1970-01-01 08:00:01.5'", r#""1970-01-01T08:00:01.5""#, "1500"),
        ("DATETIME", "'1970-01-02'", r#""1970-01-02T00:00:00""#, "57600000"),
        ("TIMESTAMP", "FROM_UNIXTIME(3)", r#""1970-01-01T00:00:03""#, "3000"),
    ];
    check(&database, &cases, &times).await;
    let sorted = "SELECT c16 FROM (SELECT * FROM t UNION ALL SELECT * FROM t) u ORDER BY c1 LIMIT 1";
    assert_eq!(database.rig("k", sorted, "").value("k").await, r#"{"c16":{"a_b": [1.50, null]}}"#);
}

#[tokio::test]
async fn sqlite() {
    let database = Database::new(Engine::Sqlite);
    let cases = [
        ("INTEGER", "9007199254740993", "9007199254740993"),
        ("REAL", "120.5", "120.5"),
        ("REAL", "-9e999", r#""-Infinity""#),
        ("TEXT", r#"'茶🍵"\'"#, r#""茶🍵\"\\""#),
        ("TEXT", "'[1]'", r#""[1]""#),
        ("TEXT", "NULL", "null"),
        ("JSON", "'[1.50, null]'", "[1.50, null]"),
        ("JSON", "'[1'", r#""[1""#),
        ("BLOB", "x'00ff'", r#""AP8=""#),
        ("DATETIME", "'soon'", r#""soon""#),
    ];
    let times = [
        ("DATE", "'1970-01-02'", r#""1970-01-02""#, "57600000"),
        ("datetime", "'1970-01-01 08:00:01.5'", r#""1970-01-01 08:00:01.5""#, "1500"),
        ("TIMESTAMP", "'1970-01-01T00:00:03Z'", r#""1970-01-01T00:00:03Z""#, "3000"),
    ];
    check(&database, &cases, &times).await;
}

#[tokio::test]
async fn a_value_is_the_cell_as_it_is() {
    for engine in engines() {
        let (binary, literal) =
            if engine == Engine::Postgres { ("bytea", r"'\x00ff'") } else { ("BLOB", "x'00ff'") };
        let database = Database::with(
            engine,
            &format!(
                r#"CREATE TABLE t (t TEXT, e TEXT, n INT, j JSON, b {binary}, z TEXT);
                   INSERT INTO t VALUES ('a"茶', '', 7, '"x"', {literal}, NULL);"#
            ),
        );
        let cells: [(_, Option<&[u8]>); 6] = [
            ("t", Some("a\"茶".as_bytes())),
            ("e", Some(b"")),
            ("n", Some(b"7")),
            ("j", Some(b"\"x\"")),
            ("b", Some(b"\x00\xff")),
            ("z", None),
        ];
        for (column, expected) in cells {
            let rig = database.rig("k", &format!("SELECT {column} FROM t"), "shape = 'value'");
            let value = rig.loader.load(b"k", &Urgency::waiting()).await.unwrap();
            assert_eq!(value.as_deref(), expected, "{engine:?} {column}");
        }
    }
}

#[tokio::test]
async fn a_document_built_by_the_query_is_nested_and_left_as_it_is() {
    let builders =
        ["json_agg(json_build_object", "JSON_ARRAYAGG(JSON_OBJECT", "json_group_array(json_object"];
    for (engine, build) in engines().into_iter().zip(builders) {
        let database = Database::with(engine, "CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('[1]');");
        let query = format!(
            "SELECT trim(a) AS plain_text, NULL AS gone, (SELECT {build}('a_b', NULL)) FROM t) AS all_rows FROM t"
        );
        let value =
            database.rig("k", &query, "json = { names = 'camelCase', nulls = 'omit' }").value("k").await;
        assert_eq!(value.replace(' ', ""), r#"{"plainText":"[1]","allRows":[{"a_b":null}]}"#, "{engine:?}");
    }
}

//! A row's value leads to the key that readers use for it, whatever the column's type.

use super::*;

const UUID: &str = "6ccd780c-baba-1026-9564-5b8c656024db";
/// Ends in zeros, which the binary log leaves out.
const ROUND_UUID: &str = "0198b1f2-3c4d-7e5f-8a6b-000000000000";

/// A column's type, the kind of its capture, a value in SQL, and that value in a key.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

const COMMON: [Case<'static>; 9] = [
    ("smallint", ":int", "-32768", "-32768"),
    ("int", ":int", "-2147483648", "-2147483648"),
    ("bigint", ":int", "-9223372036854775808", "-9223372036854775808"),
    ("decimal(20, 0)", ":int", "18446744073709551615", "18446744073709551615"),
    ("decimal(14, 2)", ":int", "-1000000007", "-1000000007"),
    ("decimal(30, 11)", "", "0.00000000125", "0.00000000125"),
    ("varchar(300)", ":rest", "'茶:🍜''\"'", "茶:🍜'\""),
    ("char(100)", "", "'padded'", "padded"),
    ("date", "", "'2024-02-29'", "2024-02-29"),
];

/// One table has a column for each case, after `skipped` ones that no rule needs.
fn each_value_finds_its_key(shops: &Shops, skipped: &[(&str, &str)], cases: &[Case<'_>]) {
    let all = || skipped.iter().copied().chain(cases.iter().map(|case| (case.0, case.2)));
    let columns: Vec<_> = all().enumerate().map(|(at, (kind, _))| format!("c{at} {kind}")).collect();
    shops.sql(&format!("CREATE TABLE wide ({})", columns.join(", ")));
    if shops.engine == Engine::Postgres {
        shops.sql("ALTER TABLE wide REPLICA IDENTITY FULL");
    }
    let (mut rules, mut keys) = (String::new(), Vec::new());
    for (at, (_, kind, _, spelt)) in (skipped.len()..).zip(cases) {
        rules += &format!(
            "[[rules]]\nname = 'c{at}'\npattern = 'c{at}:<v{kind}>'\nfilled_by = 'client'
             invalidate = [{{ origin = 'db', table = 'wide', columns.v = 'C{at}' }}]\n"
        );
        keys.push(format!("c{at}:{spelt}"));
    }
    let follower = shops.follow(&rules);
    let values: Vec<_> = all().map(|(_, value)| value).collect();
    for change in [format!("INSERT INTO wide VALUES ({})", values.join(", ")), "DELETE FROM wide".into()] {
        keys.iter().for_each(|key| follower.redis.client().ok(["SET", key, "old"]));
        shops.sql(&change);
        for key in &keys {
            eventually(&format!("{key} is gone"), || follower.redis.call(["GET", key]).is_nil());
        }
    }
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
}

#[test]
fn postgres() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("CREATE DOMAIN code AS bigint; CREATE TYPE mood AS ENUM ('sad', 'glad')");
    shops.sql(&format!("ALTER DATABASE {} SET DateStyle = German", shops.name));
    let capitals = format!("'{}'", UUID.to_uppercase());
    let own = [
        ("uuid", ":uuid", &*capitals, UUID),
        ("text", ":uuid", &capitals, UUID),
        ("code", ":int", "7", "7"),
        ("mood", "", "'glad'", "glad"),
    ];
    each_value_finds_its_key(&shops, &[("jsonb", "'[1]'"), ("bytea", "NULL")], &[&COMMON[..], &own].concat());
}

#[test]
fn mysql() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let skipped = [
        ("float", "1.5"),
        ("double", "1.5"),
        ("bit(9)", "257"),
        ("bit(8)", "1"),
        ("timestamp(3) NULL", "'2024-01-01 01:02:03.456'"),
        ("datetime(6)", "'2024-01-01 01:02:03.456789'"),
        ("time(1)", "'01:02:03.4'"),
        ("json", "'{\"a\": [1]}'"),
        ("mediumblob", "'blob'"),
        ("point", "point(1, 2)"),
        ("set('a', 'b')", "'a,b'"),
        ("int", "NULL"),
    ];
    let (digits, round) =
        (format!("'{}'", UUID.replace('-', "")), format!("x'{}'", ROUND_UUID.replace('-', "")));
    let (quoted, quoted_round) = (format!("'{UUID}'"), format!("'{ROUND_UUID}'"));
    let mut own = vec![
        ("tinyint", ":int", "-128", "-128"),
        ("tinyint unsigned", ":int", "255", "255"),
        ("smallint unsigned", ":int", "65535", "65535"),
        ("mediumint", ":int", "-5", "-5"),
        ("mediumint unsigned", ":int", "16777215", "16777215"),
        ("int(10) zerofill", ":int", "4000000000", "4000000000"),
        ("bigint unsigned", ":int", "18446744073709551615", "18446744073709551615"),
        ("year", ":int", "2024", "2024"),
        ("varchar(9) CHARACTER SET latin1", "", "'é€'", "é€"),
        ("varbinary(9)", "", "'raw'", "raw"),
        ("text", "", "'Any Case'", "any case"),
        ("enum('sad', 'glad')", "", "'glad'", "glad"),
        ("char(32) CHARACTER SET ascii", ":uuid", &digits, UUID),
        ("binary(16)", ":uuid", &round, ROUND_UUID),
    ];
    own.extend_from_slice(&match shops.engine {
        Engine::Mariadb => {
            vec![("uuid", ":uuid", &*quoted, UUID), ("uuid", ":uuid", &quoted_round, ROUND_UUID)]
        }
        _ => vec![("binary(16)", ":uuid", "uuid_to_bin('6ccd780c-baba-1026-9564-5b8c656024db', 1)", UUID)],
    });
    each_value_finds_its_key(&shops, &skipped, &[&COMMON[..], &own].concat());
}

/// A column's type, the kind of its capture, the loader's condition, a value in SQL, and captures that load that row.
type Variants<'a> = (&'a str, &'a str, &'a str, &'a str, &'a [&'a str]);

/// Each case is followed by `columns`, by a `query`, and by `columns` that leave a capture out.
fn every_key_that_loaded_a_row_follows_it(shops: &Shops, cases: &[Variants<'_>]) {
    let (mut rules, mut keys) = (String::new(), Vec::new());
    for (at, (column, kind, condition, value, spellings)) in cases.iter().enumerate() {
        shops.sql(&format!(
            "CREATE TABLE t{at} (id int, k {column}, v text, PRIMARY KEY (id, k)); INSERT INTO t{at} VALUES (1, {value}, 'old')"
        ));
        let query = format!("SELECT v FROM t{at} WHERE {condition}");
        let by_column = format!("{{ table = 't{at}', columns.k = 'k' }}");
        let by_query =
            format!("{{ table = 't{at}', query = 'SELECT k FROM t{at} WHERE id = $1', params = ['id'] }}");
        rules += &rule(&format!("c{at}:<k{kind}>"), &query, &by_column);
        rules += &rule(&format!("q{at}:<k{kind}>"), &query, &by_query);
        rules += &rule(&format!("p{at}:<k{kind}>:<n:int>"), &format!("{query} AND 0 < $2"), &by_column);
        keys.extend(
            spellings
                .iter()
                .flat_map(|k| [format!("c{at}:{k}"), format!("q{at}:{k}"), format!("p{at}:{k}:1")]),
        );
    }
    let follower = shops.follow(&rules);
    let other_than = |value: &str| -> Vec<_> {
        let mut client = follower.proxy.client();
        keys.iter().filter(|key| client.call(["GET", key]) != bulk(value)).collect()
    };
    assert_eq!(other_than("old"), [""; 0]);
    shops.sql(&String::from_iter((0..cases.len()).map(|at| format!("UPDATE t{at} SET v = 'new';"))));
    eventually("every spelling follows its row", || other_than("new").is_empty());
}

#[test]
fn postgres_keys_follow_a_row_that_is_spelt_otherwise() {
    let (quoted, capitals, digits) = (format!("'{UUID}'"), UUID.to_uppercase(), UUID.replace('-', ""));
    every_key_that_loaded_a_row_follows_it(
        &Shops::new(Engine::Postgres),
        &[
            ("uuid", "", "k = $1", &quoted, &[UUID, &capitals, &digits]),
            ("numeric(4, 2)", "", "k = $1", "7", &["7", "007", "+7.0"]),
            ("text", "", "lower(k) = $1", "'Alice'", &["alice"]),
            ("char(8)", "", "k = $1", "'Pad'", &["Pad", "Pad  "]),
            ("date", ":int", "k = $1", "'2024-02-29'", &["20240229", "240229"]),
            ("date", "", "k = $1", "'2024-02-29'", &["2024-2-29", "20240229"]),
        ],
    );
}

#[test]
fn mysql_keys_follow_a_row_that_is_spelt_otherwise() {
    let ascii_uuid = "41424344-4546-4748-494a-4b4c4d4e4f50";
    let text = "varchar(30) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci";
    every_key_that_loaded_a_row_follows_it(
        &Shops::new(Engine::mysql_or_mariadb()),
        &[
            (text, "", "k = $1", "'José'", &["José", "Jose", "jOSE", "José "]),
            (text, "", "k = $1", "'Straße'", &["strase"]),
            ("int", "", "k = $1", "7", &["7", "007", "+7"]),
            // MySQL's default collation does not pad.
            ("char(8) COLLATE utf8mb4_general_ci", "", "k = $1", "'Pad'", &["Pad", "pad  "]),
            ("date", ":int", "k = $1", "'2024-02-29'", &["20240229", "240229"]),
            (
                "varbinary(16)",
                ":uuid",
                "k = unhex(replace($1, '-', ''))",
                "'ABCDEFGHIJKLMNOP'",
                &[ascii_uuid],
            ),
        ],
    );
}

#[test]
fn a_list_of_spellings_ends_with_its_keys_and_other_rows_keep_theirs() {
    let shops = Shops::new(Engine::Postgres);
    let rules = rule(
        "name:<name>",
        "SELECT id FROM shop WHERE name = lower($1)",
        "{ table = 'shop', columns.name = 'name' }",
    );
    shops.sql("ALTER TABLE shop REPLICA IDENTITY FULL");
    let follower = shops.follow(&rules.replace("absent_ttl = '1h'", "absent_ttl = '100ms'"));
    let lists = || follower.redis.call("KEYS herdgate:{*}v:*").items().len();
    follower.becomes("name:A name:B name:c name:NONE name:None", "1 2 3 - -");
    eventually("only the values that last are listed", || lists() == 2);
    shops.sql("DELETE FROM shop WHERE id = 1");
    eventually("the row's list is gone", || lists() == 1);
    follower.still_holds("name:A name:B name:c", "- 2 3");
}

#[test]
fn an_insert_ends_the_absence_of_every_spelling() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let entry = "{ table = 'shop', columns.name = 'name' }";
    let follower = shops.follow(&rule("name:<name>", "SELECT id FROM shop WHERE name = $1", entry));
    follower.becomes("name:tea name:tEa", "- -");
    shops.sql("INSERT INTO shop VALUES (4, 1, 'Tea')");
    follower.becomes("name:tea name:tEa", "4 4");
}

#[test]
fn a_query_ends_the_common_spellings_of_keys_that_are_written_past_the_proxy() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let follower = shops.follow(
        "[[rules]]\nname = 'brand'\npattern = 'brand:<name>'\nfilled_by = 'client'
         invalidate = [{ origin = 'db', table = 'shop', query = 'SELECT name FROM brand WHERE id = $1', params = ['brand_id'] }]",
    );
    follower.redis.client().ok("MSET brand:Leaf old brand:leaf old brand:LEAF old brand:Bean old");
    shops.sql("DELETE FROM shop WHERE id = 1");
    eventually("the keys are gone", || {
        follower.redis.call("EXISTS brand:Leaf brand:leaf brand:LEAF").int() == 0
    });
    follower.still_holds("brand:Bean", "old");
}

#[test]
fn a_spelling_that_the_application_stored_follows_its_row() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let follower = shops.follow(
        "[[rules]]\nname = 'brand'\npattern = 'brand:<name>'\nfilled_by = 'client'
         invalidate = [{ origin = 'db', table = 'brand', columns.name = 'name' }]",
    );
    follower.proxy.client().ok("SET brand:lÉaf old EX 3600");
    eventually("it is listed", || follower.redis.call("KEYS herdgate:{*}v:*").items().len() == 1);
    shops.sql("DELETE FROM brand WHERE id = 1");
    eventually("it is gone", || follower.redis.call("GET brand:lÉaf").is_nil());
}

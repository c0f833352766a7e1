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
    follower.proxy.allow("ignores case");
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

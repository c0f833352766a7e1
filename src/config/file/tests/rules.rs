//! Rules that the client fills, and rules that follow a change log.

use std::time::Duration;

use super::pasted::summary;
use super::*;
use crate::config::{FilledBy, InvalidatedKeys, Invalidation, SslMode};

const CLIENT: &str = r#"[origins.api]
url = "https://catalog.example"

[origins.db]
url = "postgres://app@db/shops"

[[rules]]
name = "page"
pattern = "page:<shop:int>:<id:int>"
filled_by = "client"
"#;

#[test]
fn a_client_filled_rule_needs_only_a_name_and_a_pattern() {
    let read = |lines: &str| {
        let rule = config(&with(CLIENT, lines)).rules.remove(0);
        let FilledBy::Client { fill_timeout } = rule.filled_by else { panic!("it has a loader") };
        (fill_timeout.as_millis(), rule.policy.refresh_ahead, rule.policy.near_ttl)
    };
    assert_eq!(read(""), (800, true, None));
    assert_eq!(
        read("fill_timeout = '250ms'\nrefresh_ahead = false\nnear_ttl = 2"),
        (250, false, Some(Duration::from_secs(2)))
    );
}

#[test]
fn settle_follows_commits_only_if_the_file_sets_it() {
    for base in [CLIENT, SQL] {
        for (line, expected) in [("", (2, false)), ("settle = 2", (2, true)), ("settle = '0s'", (0, true))] {
            let policy = config(&with(base, line)).rules.remove(0).policy;
            assert_eq!((policy.settle.as_secs(), policy.settle_follows_commits), expected);
        }
    }
}

#[test]
fn the_bounds_on_a_change_log_reach_the_model() {
    let base = "[origins.o]\nurl = 'postgres://db'";
    for (line, expected) in [
        ("", (30, 1.0)),
        ("changes = { max_lag = '1m', audit_rate = 0 }", (60, 0.0)),
        ("changes.audit_rate = 0.5", (30, 0.5)),
    ] {
        let changes = config(&with(base, line)).origins.remove(0).changes;
        assert_eq!((changes.max_lag.as_secs(), changes.audit_rate), expected);
    }
    refuses(
        base,
        &[("changes.max_lag = 0", "longer than zero"), ("changes.audit_rate = -1", "must be 0, or")],
    );
}

#[test]
fn a_key_of_the_other_kind_of_rule_is_refused_with_the_reason() {
    for (reason, lines) in [
        (
            "the application builds the value",
            "origin = 'db'\nquery = 'q'\npath = '/'\nshape = 'row'\non_error = 'nil'",
        ),
        ("the application sets the expiry", "ttl = 1\njitter = 0"),
        ("no value outlives", "strategy = 'mutex'\nstale_for = 1"),
        ("only the application knows", "absent = 'nil'\nabsent_ttl = 1"),
        ("the value is kept exactly", "format = 'raw'\njson = {}"),
    ] {
        for line in lines.lines() {
            let (key, error) = (line.split(' ').next().unwrap(), error(&with(CLIENT, line)));
            let message = format!(":11: `{key}` does not apply to a rule that the client fills: {reason}");
            assert!(error.contains(&message), "{error}");
        }
    }
    refuses(
        CLIENT,
        &[("fill_timeout = 0", "longer than zero"), ("filled_by = 'clients'", "`loader` or `client`")],
    );
    refuses(SQL, &[("fill_timeout = 1", "only to a rule with filled_by = \"client\"")]);
    assert!(error(&CLIENT.replace("filled_by", "#")).contains("filled_by = \"client\""));
}

#[test]
fn each_form_of_invalidate_reaches_the_model() {
    let entries = r#"invalidate = [
  { origin = "db", table = "sales.page", columns = { id = "page_id", shop = "shop_id" } },
  { origin = "db", table = "shop", columns = { shop = "id" } },
  { origin = "db", table = "brand", query = "SELECT shop, id FROM page WHERE brand = $1", params = "id" },
  { origin = "db", table = "settings" },
]"#;
    let query = "SELECT shop, id FROM page WHERE brand = $1".to_owned();
    let expected = [
        ("sales.page", InvalidatedKeys::Columns(vec![(0, "shop_id".into()), (1, "page_id".into())])),
        ("shop", InvalidatedKeys::Columns(vec![(0, "id".into())])),
        ("brand", InvalidatedKeys::Query { query, params: vec!["id".into()] }),
        ("settings", InvalidatedKeys::All),
    ];
    let expected = expected.map(|(table, keys)| Invalidation { origin: 1, table: table.into(), keys });
    assert_eq!(config(&format!("{CLIENT}{entries}")).rules[0].invalidate, expected);
    let own_origin = config(&format!("{SQL}[[rules.invalidate]]\ntable = 'shop'")).rules.remove(0);
    assert_eq!(
        own_origin.invalidate,
        [Invalidation { origin: 0, table: "shop".into(), keys: InvalidatedKeys::All }]
    );
}

#[test]
fn mistakes_in_invalidate() {
    for (entry, cause) in [
        ("columns = { idd = 'id' }", "did you mean `id`?"),
        ("columns = { shop_id = 'id' }", "the capture comes first and its column second"),
        ("columns = {}", "names no capture"),
        ("columns = { id = '' }", "`id` is empty"),
        ("columns = ['id']", "must be a table: `{ key = value }`"),
        ("colums = {}", "did you mean `columns`?"),
        ("columns = { id = 'id' }, query = 'SELECT 1'", "cannot be used with `query`"),
        ("params = ['id']", "`params` needs `query`"),
        ("query = 'SELECT ?'", "1 placeholder but `params` names 0 columns"),
        ("query = 'SELECT $1', params = ['id']", "placeholder is `?`"),
        ("query = 'SELECT 1; SELECT 2'", "a single statement"),
        ("origin = 'bd'", "the name of an `[origins.NAME]`"),
    ] {
        refuses(SQL, &[(&format!("invalidate = [{{ table = 't', {entry} }}]"), cause)]);
    }
    let entry = "invalidate = [{ table = 't' }]";
    refuses(
        SQL,
        &[
            ("invalidate = [{}]", ":10: `invalidate` needs `table`"),
            ("invalidate = ['shop']", "must be a table"),
            ("invalidate = { table = 'shop' }", "must be a list"),
            (&format!("url = 'sqlite://a.db'\n{entry}"), "the SQLite origin `db` has none"),
        ],
    );
    refuses(HTTP, &[(entry, "the HTTP origin `api` has none")]);
    refuses(
        CLIENT,
        &[(entry, "`origin` is missing"), ("invalidate = [{ table = 't', origin = 'api' }]", "HTTP origin")],
    );
}

#[test]
fn the_change_log_is_read_as_the_origin_is_unless_changes_says_otherwise() {
    let base = "[origins.o]\nurl = 'postgres://app:p@pooler/d?sslmode=verify-full'";
    for (changes, expected, mode) in [
        ("{}", "app:p pooler:5432 d", SslMode::VerifyFull),
        ("{ username = 'r', password_file = 'f' }", "r:example pooler:5432 d", SslMode::VerifyFull),
        ("{ url = 'postgres://primary' }", "app:p primary:5432 d", SslMode::VerifyFull),
        (
            "{ url = 'jdbc:postgresql://primary/e?user=r&sslmode=require' }",
            "r: primary:5432 e",
            SslMode::Require,
        ),
    ] {
        let changes = config(&format!("{base}\nchanges = {changes}")).origins.remove(0).changes;
        let database = changes.database.unwrap();
        assert_eq!((&*summary(&database), database.ssl_mode), (expected, mode));
        assert_eq!([changes.slot, changes.publication], ["herdgate"; 2]);
    }
    refuses(
        base,
        &[
            ("changes.slot = 'Shop-1'", "lower-case letters, digits and underscores"),
            ("changes.url = 'mysql://h/d'", "the same kind of database"),
            ("url = 'sqlite://a'\nchanges = {}", "only to PostgreSQL and MySQL"),
        ],
    );
}

#[test]
fn two_followed_origins_cannot_share_a_slot() {
    let text = |second: &str| {
        let entries = "invalidate = [{ origin = 'db', table = 't' }, { origin = 'other', table = 't' }]";
        format!("{CLIENT}{entries}\n[origins.other]\n{second}")
    };
    assert!(error(&text("url = 'postgres://db/orders'")).contains("the same replication slot"));
    config(&text("url = 'postgres://db/orders'\nchanges.slot = 'orders'"));
    config(&text("url = 'postgres://db:5433/orders'"));
}

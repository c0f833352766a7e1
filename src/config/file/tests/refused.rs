//! Each mistake is refused, with its cause.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn an_error_shows_the_file_the_line_and_what_was_expected() {
    let windows = format!("\u{feff}{HTTP}strategy = 'logicl' # old\n").replace('\n', "\r\n");
    let expected = "/etc/hg/herdgate.toml:10: `strategy` is \"logicl\", but must be `mutex` or `logical`";
    assert_eq!(error(&windows), expected);
}

#[test]
fn syntax() {
    refuses(
        HTTP,
        &[
            ("ttl = 30m", ":9: invalid TOML: string values must be quoted"),
            ("ttl = \"30m", ":9: invalid TOML"),
            ("ttl = “30m”", "curly quotes"),
            ("ttl =\u{a0}\"30m\"", "invisible character"),
            ("ttl ＝ \"30m\"", "full-width"),
            (r#"path = "C:\shops""#, "backslash"),
            ("db = 1\ndb = 2", ":11: invalid TOML: duplicate key"),
        ],
    );
    assert!(error(&format!("```toml\n{HTTP}```\n")).contains("Markdown code fence"));
    assert!(error("w\0o\0").contains("UTF-16"));
    assert!(error(&HTTP.replace('\n', "\r")).contains("lone carriage return"));
}

#[test]
fn structure() {
    for (old, new, cause) in [
        ("ttl", "tll", ":9: `tll` is an unknown key; did you mean `ttl`?"),
        ("ttl", "staleFor", "did you mean `stale_for`?"),
        ("ttl", "zzz", "expected `name`, `pattern`,"),
        ("ttl", "workers", "belongs at the top of the file"),
        ("ttl", "timeout", "belongs in `[origins.NAME]`"),
        ("ttl", "#", ":4: `ttl` is missing"),
        ("ttl", "json", ":9: `json` must be a table"),
        ("\"30m\"", "[1]", ":9: `ttl` must be a single value"),
        ("path", "#", ":4: `path` is missing"),
        ("[origins.api]", "[[redis]]", ":1: `redis` must be a table"),
        ("[origins.api]", "[origins]", "such as `[origins.NAME]`"),
        ("[[rules]]", "[rules]", "double brackets"),
        ("[[rules]]", "[[rule]]", ":4: `rule` is an unknown key; did you mean `rules`?"),
        ("\n\n", "\n[[rules]]\nname='shop'\npattern='a'\nfilled_by='client'\n", ":8: two rules are named"),
    ] {
        refuses(&HTTP.replace(old, new), &[("", cause)]);
    }
}

#[test]
fn values() {
    refuses(
        HTTP,
        &[
            ("ttl = 'soon'", "must be a duration"),
            ("ttl = '1 5m'", "must be a duration"),
            ("ttl = -1", "must be a duration"),
            ("ttl = nan", "must be a duration"),
            ("ttl = 0", "longer than zero"),
            ("ttl = '10us'", "at least 1ms"),
            ("ttl = '30M'", "minutes or months"),
            ("ttl = 9223372036854775807", "at most 100 years"),
            ("ttl = '99999999999999999999999h'", "at most 100 years"),
            ("ttl = '${EMPTY}'", "`ttl` is empty"),
            ("ttl = '${NESTED}'", "`ttl` must expand to a duration"),
            ("ttl = '${UNSET}'", "`UNSET` is not set"),
            ("ttl = '${N'", "expected `${NAME}`"),
            ("ttl = '${file:missing}'", "cannot read /etc/hg/missing"),
            ("jitter = 10", "from 0 to below 1"),
            ("jitter = nan", "from 0 to below 1"),
            ("db = -1", "a whole number from 0"),
            ("refresh_ahead = 'maybe'", "`true` or `false`"),
            ("json = { time_zone = 'Mars/Base' }", "a zone such as"),
        ],
    );
}

#[test]
fn rules() {
    refuses(
        HTTP,
        &[
            ("name = \"a\\nb\"", "control character"),
            ("origin = 'apj'", "did you mean `api`?"),
            ("pattern = 'shop:<id:number>'", "unknown capture type"),
            ("pattern = 'herdgate:<id>'", "the proxy's own"),
            ("strategy = 'logical'", "needs `stale_for`"),
            ("strategy = 'logical'\nstale_for = 0", "longer than zero"),
            ("query = 'SELECT 1'", "`query` applies only to SQL origins"),
            ("json = { nulls = 'omit' }", "`nulls` applies only to SQL origins"),
            ("path = '/shops/<idd>'", "did you mean `id`?"),
            ("path = '/shops/<id:int>'", "write `<id>` here"),
            ("path = '/shops/{id}'", "as `<id>`"),
            ("path = '/shops/:id'", "as `<id>`"),
            ("path = 'https://h/<id>'", "only the part"),
            ("path = '/<id>#a'", "%23"),
            ("body = '{}'", "needs method"),
            ("method = 'post'\npattern = 'k:<id>'\nbody = '{\"id\": <id>}'", "inside quotes"),
            ("json_pointer = 'data.id'", "a JSON Pointer"),
        ],
    );
    refuses(
        SQL,
        &[
            ("path = '/'", "`path` applies only to HTTP origins"),
            ("query = 'SELECT ?, ?'", "2 placeholders but the pattern has 1 capture"),
            ("query = \"SELECT '?', $1, <id>\"", "placeholder is `?`"),
            ("url = 'postgres://h'", "placeholders are `$1`"),
            ("url = 'postgres://h'\nquery = 'SELECT $2'", "numbered from 1"),
            ("params = ['id', 'id']", "1 placeholder but `params` names 2"),
            ("params = ['ID']", "did you mean `id`?"),
            ("query = 'SELECT ?; SELECT 1'", "a single statement"),
            ("query = \"SELECT ?, 'a\"", "never closed"),
            ("query = '-- later'", "a SQL statement"),
            ("batch_query = 'SELECT ?'", "needs `batch_key`"),
            ("batch_key = 'id'", "needs `batch_query`"),
            ("batch_query = 'SELECT 1'\nbatch_key = 'id'", "`WHERE id IN (?)`"),
            (
                "pattern = '<a>:<id>'\nparams = 'id'\nbatch_query = 'SELECT ?'\nbatch_key = 'id'",
                "exactly one capture",
            ),
            ("warm_query = 'SELECT ?'", "free of placeholders"),
        ],
    );
}

#[test]
fn origins() {
    refuses(
        "[origins.o]\nurl = 'http://h'",
        &[
            ("url = 'h:80'", "begins http://"),
            ("url = 'http:///a'", "no host"),
            ("url = 'http://h/<id>'", "belong in a rule's `path`"),
            ("url = 'mysql://h:99999/d'", "up to 65535"),
            ("url = 'mysql://u:a/b@h/d'", "%2F"),
            ("url = 'postgres://u:12#b@h/d'", "%23"),
            ("url = 'sqlite://:memory:'", "path of a database file"),
            ("url = 'sqlite://a'\npassword = 'p'", "does not apply to SQLite"),
            ("url = 'mysql://h'\nheaders = {}", "only to HTTP origins"),
            ("tls.ca_file = 'ca'", "not https://"),
            ("url = 'https://h'\ntls.cert_file = 'c'", "needs `key_file`"),
            ("url = 'https://h'\ntls.ca_file = 'missing'", "cannot read /etc/hg/missing"),
            ("headers = { 'A: b' = 'c' }", "no colon or space"),
            ("headers = { A = \"b\\r\\nC: d\" }", "line break"),
            ("headers = { A = 'b', a = 'c' }", "given twice"),
            ("headers = { Content-Length = 1 }", "set by the proxy"),
            ("proxy = 'socks5://h'", "begins http://"),
            ("max_concurrency = 0", "from 1 to"),
            ("rate_limit = 0", "requests a second"),
            ("max_response_size = '1 parsec'", "a size such as"),
            ("max_response_size = '99999999999TiB'", "can address"),
        ],
    );
}

#[test]
fn redis_and_listeners() {
    refuses(
        "[redis]",
        &[
            ("url = []", "at least one address"),
            ("url = 'http://h'", "expected redis://"),
            ("url = 'redis://a:1,b:2'", "its own URL"),
            ("url = 'redis://::1'", "in brackets"),
            ("url = ['redis://a', 'rediss://b']", "every URL"),
            ("url = ['redis://:a@a', 'redis://:b@b']", "different credentials"),
            ("url = 'redis://pw@h'", "redis://:PASSWORD@HOST"),
            ("url = 'redis://localhost:6380'", "forward to itself"),
            ("password = 'a'\npassword_file = 'b'", "not both"),
            ("sentinel_password = 'a'", "needs `sentinel_master`"),
            ("tls.ca_file = 'ca'", "not rediss://"),
            ("url = 'rediss://h'\ntls.server_name = 'h:1'", "without a port"),
            ("key_prefix = '{hg}'", "braces"),
            ("key_prefix = ''", "is empty"),
            ("lease_ttl = '2ms'", "at least 50ms"),
        ],
    );
    refuses(
        "",
        &[
            ("listen = []", "at least one address"),
            ("listen = ':6380'", "no host"),
            ("listen = '127.0.0.1'", "no port"),
            ("listen = '/run/h.sock'", "unix:PATH"),
            ("listen = [\n7000,\n'127.0.0.1:7000',\n]", ":3: 127.0.0.1:7000 is listened on twice"),
            ("admin.listen = 6380", "twice"),
            ("announce = 'h'", "with a port"),
            ("workers = 0", "from 1 to 1024"),
            ("tls.cert_file = 'c'", ":1: `tls` needs `key_file`"),
            ("limits.max_bulk_size = '2GiB'", "no more than `max_request_size`"),
            ("near_cache.max_size = 0", "more than zero"),
        ],
    );
}

const FOLLOWING: &str = r#"redis.url = ["rediss://:p@a/1?ssl_cert_reqs=none"]
origins.db = { url = "jdbc:postgresql://a:1,b/d?user=u&ssl=true", changes = { url = "postgres:///d?host=/run" } }
[[rules]]
name = "page"
pattern = "page:<id:int>"
filled_by = "client"
invalidate = [{ origin = "db", table = "t", columns = { id = "id" } }]
"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_damage_gives_a_configuration_or_an_error_with_a_line(
        base in prop::sample::select(vec![HTTP, SQL, FOLLOWING]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[\\[\\]{}<>\"'=#$:@?/.\\\\ \n\ré商“a0]{0,3}"), 1..4),
    ) {
        let mut text: Vec<char> = base.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + removed), inserted.chars());
        }
        if let Err(error) = parse(&String::from_iter(text)) {
            prop_assert!(error.to_string().starts_with("/etc/hg/herdgate.toml:"), "{error}");
        }
    }
}

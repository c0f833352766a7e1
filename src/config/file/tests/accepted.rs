//! What good files mean.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::*;
use crate::config::{Address, Listen, OriginKind, Redis, Request, Shape, SqlRequest, StaleFor, Strategy};

fn redis(lines: &str) -> Redis {
    config(&format!("[redis]\n{lines}")).redis
}

fn sql(text: &str) -> SqlRequest {
    let Some(Request::Sql(request)) = config(text).rules[0].request().cloned() else { panic!("not SQL") };
    request
}

#[test]
fn no_file_means_pass_through() {
    let Config { server, redis, log, origins, rules, .. } = Config::default();
    assert_eq!(server.listen, [Listen::Tcp("127.0.0.1:6380".parse().unwrap())]);
    assert_eq!(redis.addresses, [Address::Tcp { host: "127.0.0.1".into(), port: 6379 }]);
    assert_eq!((server.admin, server.workers, log.keys, origins.len(), rules.len()), (None, 1, true, 0, 0));
    assert_eq!((server.limits.max_bulk_size, server.limits.max_request_size), (512 << 20, 1 << 30));
    assert_eq!(
        (redis.lease_ttl.as_secs(), &*redis.key_prefix, redis.share_connections),
        (2, "herdgate:", true)
    );
}

#[test]
fn each_rule_key_reaches_the_model() {
    let plain = config(SQL).rules.remove(0).policy;
    assert_eq!((plain.strategy, plain.jitter, plain.absent_ttl.as_secs()), (Strategy::Mutex, 0.1, 30));
    assert_eq!([plain.refresh_ahead, plain.absent_as_empty, plain.envelope, plain.nil_on_error], [false; 4]);
    let text = with(
        SQL,
        r#"db = 3
strategy = "logical"
stale_for = "forever"
jitter = 0
refresh_ahead = true
absent_ttl = "0s"
absent = "empty"
format = "envelope"
on_error = "nil"
settle = "400ms"
near_ttl = "2s"
shape = "rows"
json = { names = "camelCase", nulls = "omit", times = "epoch_millis", time_zone = "Asia/Shanghai" }
batch_query = "SELECT * FROM shop WHERE id IN (?);"
batch_key = "id"
warm_query = "SELECT id FROM shop""#,
    );
    let (rule, request) = (config(&text).rules.remove(0), sql(&text));
    let (policy, json) = (rule.policy, request.json);
    assert_eq!((rule.db, policy.strategy, policy.stale_for), (3, Strategy::Logical, Some(StaleFor::Forever)));
    assert_eq!(
        [policy.refresh_ahead, policy.absent_as_empty, policy.envelope, policy.nil_on_error],
        [true; 4]
    );
    let times = [policy.ttl, policy.absent_ttl, policy.settle, policy.near_ttl.unwrap()];
    assert_eq!((times.map(|time| time.as_millis()), policy.jitter), ([1_800_000, 0, 400, 2000], 0.0));
    assert_eq!(policy.time_zone.iana_name(), Some("Asia/Shanghai"));
    assert_eq!([json.camel_case, json.omit_nulls, json.epoch_millis], [true; 3]);
    assert_eq!((request.shape, &*request.batch.unwrap().key), (Shape::Rows, "id"));
    assert_eq!(request.warm_query.unwrap(), "SELECT id FROM shop");
}

#[test]
fn a_file_as_people_save_it_means_the_same_as_a_clean_one() {
    let clean =
        SQL.replace("\"SELECT * FROM shop WHERE id = ?\"", "'''\nSELECT *\nFROM shop WHERE id = ?\n'''");
    let clean = with(&clean, "db = 0");
    let meaning = |text: &str| format!("{:?}", config(text));
    let mut variants = vec![format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.trim_end().to_owned()];
    let ttls =
        ["1800", "1800.0", "1_800", "\"1800\"", "\"30 min\"", "\" 30 Minutes \"", "\"0.5h\"", "\"29m 60s\""];
    variants.extend(ttls.map(|ttl| with(&clean, &format!("ttl = {ttl}"))));
    variants.push(with(
        &clean,
        "ttl = \"30\u{a0}min\"\nstrategy = \"Mutex\"\nrefresh_ahead = \"No\"\ndb = \"0\"",
    ));
    variants.push(with(&clean, "near_ttl = \"off\"\nstale_for = 0\njitter = \"0.1\"\nparams = \"<id>\""));
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(&clean), "{variant}");
    }
}

#[test]
fn variables_expand_once_inside_any_value() {
    assert_eq!(config("workers = \"${N}\"").server.workers, 8);
    assert_eq!(config("workers = \"${UNSET:-2}${EMPTY:-0}\"").server.workers, 20);
    let password =
        |text: &str| Some(redis(&format!("password = {text}")).credentials?.password.expose().to_owned());
    assert_eq!(password("' $${N} $N ${NESTED}${N}$'").unwrap(), " ${N} $N ${N}8$");
    assert_eq!(password("1_234").unwrap(), "1_234");
    assert_eq!(password("'${UNSET:-}'"), None);
}

#[test]
fn files_are_found_beside_the_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &[u8]| fs::write(folder.path().join(name), text).unwrap();
    write("secret", b"\xef\xbb\xbf s3 \r\n");
    write("a.db", b"");
    write(
        "herdgate.toml",
        b"redis.password_file = 'secret'\norigins.a.url = 'sqlite://a.db'\norigins.b.url = 'mysql://u:${file:secret}@h'",
    );
    let Loaded { config, warnings, .. } = Config::load(&folder.path().join("herdgate.toml")).unwrap();
    assert_eq!((config.redis.credentials.unwrap().password.expose(), warnings.len()), (" s3 ", 0));
    assert_eq!(Path::new(config.origins[0].url.expose()), folder.path().join("a.db"));
    assert_eq!(super::pasted::summary(config.origins[1].database.as_ref().unwrap()), "u: s3  h:3306 ");

    write("utf16.toml", b"\xff\xfew\0");
    let error = |name: &str| Config::load(&folder.path().join(name)).unwrap_err().to_string();
    assert!(error("utf16.toml").contains(":1: the file is not UTF-8"));
    assert!(error("none.toml").contains("none.toml"));
}

#[test]
fn a_secret_can_come_from_a_pipe() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"s3\n").unwrap();
    drop(writer);
    let text = format!("redis.password = '${{file:/dev/fd/{}}}'", reader.as_raw_fd());
    let redis = Config::parse(&text, Path::new("")).unwrap().config.redis;
    assert_eq!(redis.credentials.unwrap().password.expose(), "s3");
}

#[test]
fn every_secret_and_certificate_file_is_listed_once() {
    let text = r#"tls = { cert_file = "a", key_file = "b", client_ca_file = "c" }
redis = { url = "rediss://h?ssl_ca_certs=d", password_file = "e", tls = { cert_file = "a", key_file = "b" } }
origins.api = { url = "https://h", headers.Authorization = "Bearer ${file:f}", tls.ca_file = "g" }
origins.db = { url = "postgres://h?sslrootcert=/etc/hg/h", changes.password_file = "i" }
origins.file.url = "sqlite://not-watched.db""#;
    let expected: Vec<_> = ('a'..='i').map(|name| PathBuf::from(format!("/etc/hg/{name}"))).collect();
    assert_eq!(parse(text).unwrap().files, expected);
}

#[test]
fn an_origin_changes_with_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let origin = |certificate: &str| {
        fs::write(folder.path().join("ca.pem"), certificate).unwrap();
        let text = "origins.api = { url = 'https://h', tls.ca_file = 'ca.pem' }";
        Config::parse(text, &folder.path().join("herdgate.toml")).unwrap().config.origins.remove(0)
    };
    assert_eq!(origin("old"), origin("old"));
    assert_ne!(origin("old"), origin("new"));
}

#[test]
fn redis_urls() {
    for (lines, address, tls) in [
        ("url = 'redis://cache'", "cache:6379", false),
        ("url = 'REDIS://cache_1:7000/0'", "cache_1:7000", false),
        ("url = 'cache:7000'", "cache:7000", false),
        ("url = ['rediss://[::1]/']", "[::1]:6379", true),
        ("url = 'redis://watch'\nsentinel_master = 'main'", "watch:26379", false),
        ("url = 'unix:///run/a%20b.sock'", "unix:/run/a b.sock", false),
        ("url = 'unix://:pw@/run/r.sock'", "unix:/run/r.sock", false),
        ("url = 'unix:r.sock'", "unix:/etc/hg/r.sock", false),
    ] {
        let redis = redis(lines);
        assert_eq!((&*redis.addresses[0].to_string(), redis.tls.is_some()), (address, tls));
    }
}

#[test]
fn credentials_come_from_keys_and_else_from_the_url() {
    let show = |login: Option<crate::config::Credentials>| {
        login.map_or("-".into(), |login| {
            format!("{}/{}", login.username.unwrap_or_default(), login.password.expose())
        })
    };
    for (lines, data, sentinel) in [
        ("url = 'redis://a%3Ab:p%40w@h'", "a:b/p@w", "-"),
        ("url = 'redis://:p@w@h'", "/p@w", "-"),
        ("url = 'redis://u:${SECRET}@h'", "u/hunter2 @/?#\"\\:%é", "-"),
        ("url = 'redis://${N}:${ENCODED}@h'", "8/a@b", "-"),
        ("url = 'redis://u@h'\npassword = 'p'", "u/p", "-"),
        ("url = ['redis://:p@a', 'redis://b']", "/p", "-"),
        ("url = 'redis://:p@h'\nsentinel_master = 'm'", "/p", "/p"),
        ("url = 'redis://s:p@h'\nsentinel_master = 'm'\npassword = 'd'", "/d", "s/p"),
        ("sentinel_master = 'm'\npassword = 'd'", "/d", "-"),
        ("sentinel_master = 'm'\nsentinel_password = 's'", "-", "/s"),
    ] {
        let redis = redis(lines);
        let found = (show(redis.credentials), show(redis.sentinel.and_then(|sentinel| sentinel.credentials)));
        assert_eq!(found, (data.to_owned(), sentinel.to_owned()), "{lines}");
    }
}

#[test]
fn http_urls() {
    for (lines, url) in [
        ("url = 'HTTPS://h/v1?k=${ENCODED}'", "https://h/v1?k=a%40b"),
        ("url = 'http://h:${N}/@me'", "http://h:8/@me"),
        ("url = 'http://u@h'\npassword = '%41'", "http://u:%2541@h"),
    ] {
        let origin = config(&format!("[origins.o]\n{lines}")).origins.remove(0);
        assert_eq!((origin.kind, origin.url.expose()), (OriginKind::Http, url));
    }
}

#[test]
fn listeners() {
    let server =
        config("listen = ['localhost:0', '127.0.0.1:0', '[::]:1', 7000, 'unix:h.sock']\n[admin]").server;
    let listen: Vec<_> = server.listen.iter().map(Listen::to_string).collect();
    assert_eq!(listen, ["127.0.0.1:0", "127.0.0.1:0", "[::]:1", "127.0.0.1:7000", "unix:/etc/hg/h.sock"]);
    assert_eq!(server.admin.unwrap().to_string(), "127.0.0.1:9380");
}

#[test]
fn params_follow_the_placeholders_numbers() {
    let params = |url: &str, lines: &str| {
        sql(&with(SQL, &format!("url = '{url}'\npattern = 'k:<a>:<b>'\n{lines}"))).params
    };
    assert_eq!(params("postgres://h", "query = 'SELECT $2, $1, $2, j ? 1'"), [0, 1]);
    assert_eq!(params("sqlite://a", "query = 'SELECT ?1, ?, ?1'"), [0, 1]);
    assert_eq!(params("mysql://h", "query = 'SELECT ?, ?, ?; -- ?'\nparams = ['b', 'a', 'b']"), [1, 0, 1]);
    assert_eq!(params("mysql://h", "query = 'SELECT 1'\nparams = []"), [0; 0]);
}

#[test]
fn a_rule_is_shadowed_only_if_an_earlier_one_takes_all_its_keys() {
    let rule = |name: &str, pattern: &str, db: u32| {
        format!("[[rules]]\nname='{name}'\npattern='{pattern}'\ndb={db}\norigin='o'\npath='/'\nttl=1\n")
    };
    let warnings = |first: &str, second: &str, db| {
        load(&format!("origins.o.url='http://h'\n{}{}", rule("a", first, 0), rule("b", second, db))).warnings
    };
    let shadowed =
        "/etc/hg/herdgate.toml:11: rule `b` is shadowed: the earlier rule `a` matches all its keys";
    for (wide, narrow) in [
        ("k:<a>", "k:<a:int>"),
        ("k:<a>", "k:<a:uuid>"),
        ("k:<a:rest>", "k:<a>"),
        ("k:<a:rest>", "k:<a>:<b:int>"),
        ("k:<a:int>", "k:0"),
        ("k:<a>", "k:p<a:int>_<b>"),
    ] {
        assert_eq!(warnings(wide, narrow, 0), [shadowed], "{wide} {narrow}");
        assert_eq!(warnings(wide, wide, 0), [shadowed]);
        assert_eq!(
            (warnings(narrow, wide, 0).len(), warnings(wide, narrow, 1).len()),
            (0, 0),
            "{wide} {narrow}"
        );
    }
}

#[test]
fn likely_slips_are_warned_of() {
    let huge = parse("limits.max_request_size = '8GiB'").unwrap();
    assert_eq!((huge.config.server.limits.max_request_size, huge.warnings.len()), (4095 << 20, 1));
    assert!(parse("\n").unwrap().warnings.concat().contains(":1: the file sets nothing"));
    for (line, warning) in [
        ("pattern = 'shop:<id:int> '", ":6: the pattern begins or ends with a space"),
        ("pattern = 'shop:*:<id>'", ":6: a `*` in a pattern is no wildcard"),
        ("query = '/* a */ Delete FROM t WHERE id = ?'", ":8: this statement writes"),
        ("url = 'sqlite://missing'", ":2: cannot read /etc/hg/missing"),
    ] {
        assert!(parse(&with(SQL, line)).unwrap().warnings.concat().contains(warning), "{line}");
    }
}

#[test]
fn flags_replace_addresses_and_keep_the_rest() {
    let mut config = config("[redis]\nurl = 'rediss://a'\npassword = 'p'\ntls.ca_file = 'ca'");
    let before = config.redis.clone();
    config.set_listen(&[]).unwrap();
    config.set_redis("rediss://b:1").unwrap();
    assert_eq!(config.server, Config::default().server);
    assert_eq!(config.redis, Redis { addresses: vec![Address::Tcp { host: "b".into(), port: 1 }], ..before });

    config.set_redis("redis://:q@localhost:7000").unwrap();
    config.check_flags().unwrap();
    assert_eq!(
        (config.redis.credentials.as_ref().unwrap().password.expose(), &config.redis.tls),
        ("q", &None)
    );
    config.set_listen(&["0.0.0.0:7000".to_owned()]).unwrap();
    assert!(config.check_flags().unwrap_err().to_string().contains("forward to itself"));
    let portless = config.set_listen(&["6x".to_owned()]).unwrap_err();
    assert!(portless.to_string().starts_with("--listen: the address has no port"));
    assert_eq!(
        config.set_redis("redis://:hunter2@h:x").unwrap_err().to_string(),
        "--redis: the port must be a number up to 65535"
    );
}

#[test]
fn what_a_reload_cannot_apply_is_named() {
    let old = Config::default();
    assert_eq!(old.restart_needed(&config(HTTP)), [""; 0]);
    let new = config("workers = 2\ndrain_timeout = 0\nlog.level = 'WARNING'\nredis.lease_ttl = '5s'");
    assert_eq!(old.restart_needed(&new), ["workers", "drain_timeout", "log", "redis"]);
    assert_eq!((new.server.drain_timeout, new.log.level), (Duration::ZERO, tracing::Level::WARN));

    let secured = config("redis.url = 'rediss://:a@h'\ntls = { cert_file = 'a', key_file = 'b' }");
    let renewed = "redis.url = 'rediss://u:b@h/1?ssl_ca_certs=ca'\ntls = { cert_file = 'c', key_file = 'd' }";
    assert_eq!(secured.restart_needed(&config(renewed)), [""; 0]);
    let other = "redis.url = 'redis://:a@h'\ntls = { cert_file = 'a', key_file = 'b', client_ca_file = 'c' }";
    assert_eq!(secured.restart_needed(&config(other)), ["tls", "redis"]);
}

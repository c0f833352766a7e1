//! URLs as frameworks and hosting providers write them.

use std::time::Duration;

use super::*;
use crate::config::SslMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
use crate::config::{ChannelBinding, Database, Target};

fn origin(url: &str, more: &str) -> String {
    format!("[origins.o]\nurl = '{url}'\n{more}")
}

/// The database of a URL that gives no warning.
#[track_caller]
fn quiet(url: &str) -> Database {
    config(&origin(url, "")).origins.remove(0).database.unwrap()
}

#[track_caller]
fn database(url: &str, more: &str) -> Database {
    load(&origin(url, more)).config.origins.remove(0).database.unwrap()
}

/// `user:password hosts name`, with nothing encoded.
pub fn summary(database: &Database) -> String {
    let hosts: Vec<_> = database.hosts.iter().map(ToString::to_string).collect();
    let password = database.password.as_ref().map_or("", |password| password.expose());
    let [user, name] = [&database.username, &database.name].map(|text| text.as_deref().unwrap_or(""));
    format!("{user}:{password} {} {name}", hosts.join(","))
}

#[test]
fn a_database_url_gives_its_login_hosts_and_name() {
    for (url, expected) in [
        ("jdbc:mysql://h:3307/d?user=u&password=p%26", "u:p& h:3307 d"),
        ("jdbc:mariadb://a,b:1/d?user=u&amp;password=p@", "u:p@ a:3306,b:1 d"),
        ("JDBC:PostgreSQL://a:1,b/d?user=u&password=${SECRET}", "u:hunter2 @/?#\"\\:%é a:1,b:5432 d"),
        ("r2dbc:postgresql://u:p@h/d", "u:p h:5432 d"),
        ("mysql+pymysql://u:p@h/d", "u:p h:3306 d"),
        ("mysql+pymysql://u:p@/d?unix_socket=/cloudsql/a:b", "u:p unix:/cloudsql/a:b d"),
        ("mysql2://u:p@h/d", "u:p h:3306 d"),
        ("trilogy://u@[::1]/d", "u: [::1]:3306 d"),
        ("mysql://u@localhost/d?socket=/run/m.sock", "u: unix:/run/m.sock d"),
        ("mariadb://u:${SECRET}@h", "u:hunter2 @/?#\"\\:%é h:3306 "),
        ("postgresql+asyncpg://u:p@h/my%20shop", "u:p h:5432 my shop"),
        ("postgresql+psycopg2://u:p@/d?host=a:1&host=b:2", "u:p a:1,b:2 d"),
        ("postgis://u%40server:p@h/d", "u@server:p h:5432 d"),
        ("postgres:///d?host=/run/pg&user=a@b", "a@b: unix:/run/pg/.s.PGSQL.5432 d"),
        ("postgres://u@localhost:6/d?host=/run/pg", "u: unix:/run/pg/.s.PGSQL.6 d"),
        ("postgres://u@:6/d?host=/run/pg", "u: unix:/run/pg/.s.PGSQL.6 d"),
        ("postgres://u@%2Frun%2Fpg/d", "u: unix:/run/pg/.s.PGSQL.5432 d"),
        ("postgres://?host=a,::1&port=1,2&dbname=d", ": a:1,[::1]:2 d"),
        ("postgres://a,b/d?port=7", ": a:7,b:7 d"),
        ("postgres://x:y@h/d?user=u&password=p", "u:p h:5432 d"),
        ("postgres://h/d?user=Yes&password=-*", "Yes:-* h:5432 d"),
        ("postgres://h:7/d?hostaddr=10.0.0.1", ": 10.0.0.1:7 d"),
    ] {
        assert_eq!(summary(&quiet(url)), expected, "{url}");
    }
    assert_eq!(
        summary(&database("jdbc:mysql://h/d?user=u&password=p", "password = '%41'")),
        "u:%41 h:3306 d"
    );
    assert_eq!(database("postgres://h/d?hostaddr=10.0.0.1", "").tls.server_name.unwrap(), "h");
}

#[test]
fn tls_is_at_least_as_strict_as_in_the_driver_that_the_url_was_written_for() {
    let (mysql, mariadb, postgres) = ("jdbc:mysql://h/d", "jdbc:mariadb://h/d", "postgres://h/d");
    let non_validating = "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory";
    for (base, query, mode) in [
        (mysql, "", Prefer),
        (mysql, "useSSL=false", Disable),
        (mysql, "useSSL=false&verifyServerCertificate=true", Disable),
        (mysql, "useSSL=true", Require),
        (mysql, "requireSSL=true", Require),
        (mysql, "useSSL=true&verifyServerCertificate=true", VerifyCa),
        (mysql, "useSSL=false&sslMode=VERIFY_IDENTITY", VerifyFull),
        (mysql, "ssl-mode=REQUIRED", Require),
        (mysql, "ssl_mode=verify_ca", VerifyCa),
        (mysql, "sslaccept=strict", VerifyFull),
        (mysql, "sslaccept=accept_invalid_certs", Require),
        (mysql, r#"ssl={"rejectUnauthorized":true}"#, VerifyFull),
        (mysql, "ssl_ca=/ca.pem", VerifyFull),
        (mysql, "ssl_verify_cert=true&ssl_verify_identity=true", VerifyFull),
        (mysql, "ssl_disabled=True", Disable),
        (mysql, "tls=skip-verify", Require),
        (mysql, "tls=true", VerifyFull),
        (mysql, "require_ssl=true", VerifyFull),
        (mariadb, "useSsl=true", VerifyFull),
        (mariadb, "useSsl=true&trustServerCertificate=true", Require),
        (mariadb, "sslMode=trust", Require),
        (postgres, "ssl", VerifyFull),
        (postgres, "ssl=true", VerifyFull),
        (postgres, "ssl=false", Prefer),
        (postgres, "ssl=require", Require),
        (postgres, "ssl=true&sslmode=require", Require),
        (postgres, non_validating, Require),
        (postgres, "sslmode=no-verify", Require),
        (postgres, "sslmode=require&sslaccept=strict", VerifyFull),
        (postgres, "sslmode=require&sslrootcert=/ca.pem", VerifyCa),
        (postgres, "sslrootcert=system", VerifyFull),
    ] {
        assert_eq!(quiet(&format!("{base}?{query}")).ssl_mode, mode, "{base}?{query}");
    }
    assert_eq!(database(postgres, "tls.ca_file = 'ca'").ssl_mode, VerifyFull);
    assert_eq!(database(postgres, "tls.verify = false").ssl_mode, Require);
}

#[test]
fn certificates_come_from_the_url_or_from_keys() {
    let files = |query: &str, more: &str| {
        let tls = database(&format!("postgres://h/d?{query}"), more).tls;
        (tls.ca_file, tls.identity)
    };
    assert_eq!(
        files("sslrootcert=/a&sslcert=/c&sslkey=/k", ""),
        (Some("/a".into()), Some(("/c".into(), "/k".into())))
    );
    assert_eq!(files("sslcert=/prisma-ca", ""), (Some("/prisma-ca".into()), None));
    assert_eq!(files("sslrootcert=system", ""), (None, None));
    assert_eq!(files("sslcert=/c&sslkey=/k", "tls.ca_file = '/a'").0, Some("/a".into()));
}

#[test]
fn postgres_parameters_that_have_a_meaning_are_applied() {
    let with = |query: &str| quiet(&format!("postgres://h/d?{query}"));
    let prisma = with("schema=My%22Shop&pgbouncer=true&connect_timeout=7");
    assert_eq!(prisma.schema.unwrap(), r#""My""Shop""#);
    assert_eq!((prisma.pooler, prisma.connect_timeout), (true, Some(Duration::from_secs(7))));
    let jdbc = with(
        "currentSchema=a,b&targetServerType=preferSecondary&loadBalanceHosts=true&prepareThreshold=0&ApplicationName=x",
    );
    assert_eq!(
        (&*jdbc.schema.unwrap(), jdbc.target, jdbc.shuffle_hosts, jdbc.pooler),
        ("a,b", Target::PreferStandby, true, true)
    );
    assert_eq!(jdbc.settings, [("application_name".to_owned(), "x".to_owned())]);
    let libpq = with(
        "sslmode=require&sslnegotiation=direct&channel_binding=require&target_session_attrs=standby&options=-c%20a%3Db",
    );
    assert_eq!(
        (libpq.direct_tls, libpq.channel_binding, libpq.target),
        (true, ChannelBinding::Require, Target::Standby)
    );
    assert_eq!((libpq.pooler, &*libpq.settings[0].1), (false, "-c a=b"));
    assert!(database("jdbc:mysql://h/d?allowCleartextPasswords=true", "").cleartext_password);
}

#[test]
fn what_is_ignored_is_named_without_its_value() {
    let ignored = "/etc/hg/herdgate.toml:2: these parameters of the URL are ignored:";
    for (text, names) in [
        (
            origin("jdbc:mysql://h/d?useSSL=false&serverTimezone=UTC&characterEncoding=utf8&password=p", ""),
            "`serverTimezone`, `characterEncoding`",
        ),
        (origin("mysql://h/d?schema=a&enabledTLSProtocols=TLSv1.2", ""), "`schema`, `enabledTLSProtocols`"),
        (
            origin("postgres://h/d?connection_limit=1&gssencmode=disable", ""),
            "`connection_limit`, `gssencmode`",
        ),
        (origin("postgres://h/d?targetServerType=preferPrimary", ""), "`targetServerType`"),
        (origin("file:./dev.db?connection_limit=1", ""), "`connection_limit`"),
        ("[redis]\nurl = 'redis://h/1?socket_timeout=5&family=0'".to_owned(), "`socket_timeout`, `family`"),
        ("[redis]\nurl = 'rediss://h?ssl_check_hostname=false'".to_owned(), "`ssl_check_hostname`"),
    ] {
        assert_eq!(load(&text).warnings, [format!("{ignored} {names}")], "{text}");
    }
}

#[test]
fn weaker_tls_is_never_silent() {
    for (text, warning) in [
        (origin("https://h", "tls.verify = false"), ":3: `verify` is false"),
        (origin("mysql://h/d?useSSL=false", "tls.ca_file = 'ca'"), ":2: a CA is named, but"),
        ("[redis]\nurl = 'rediss://h'\ntls.verify = false".to_owned(), ":3: `verify` is false"),
        ("[redis]\nurl = 'rediss://h?ssl_cert_reqs=CERT_NONE'".to_owned(), "is not checked"),
    ] {
        assert!(load(&text).warnings.concat().contains(warning), "{text}");
    }
}

#[test]
fn what_stays_refused_shows_the_right_spelling() {
    let database = "postgres://USER:PASSWORD@HOST:5432/DATABASE";
    for (url, more, cause) in [
        ("host=db user=u password=hunter2", "", database),
        ("Server=db;Database=d;User Id=u;Password=hunter2;", "", database),
        ("u:hunter2@tcp(db:3306)/d", "", database),
        ("jdbc:mysql:loadbalance://a,b/d", "", database),
        ("prisma+postgres://h/?api_key=hunter2", "", database),
        ("jdbc:postgresql://h/d;password=hunter2", "", "follow a `?`"),
        ("mysql://u:hunter2@tcp(db:3306)/d", "", "mysql://USER:PASSWORD@HOST:3306/DATABASE"),
        ("postgres:///d", "", "?host=/run/postgresql"),
        ("postgres://u:12/hunter2@h/d", "", "%2F"),
        ("postgres://a,b,c/d?port=1,2", "", "one for each"),
        ("postgres://h/d?password=a&hunter2", "", "%26"),
        ("postgres://h/d?sslmode=hunter2", "", "`sslmode` must be `disable`, "),
        ("postgres://h/d?target_session_attrs=x", "", "`prefer-standby`"),
        ("postgres://h/d?sslnegotiation=direct", "", "needs sslmode=require"),
        ("postgres://h/d?sslkey=/k", "", "given together"),
        ("postgres://h/d?sslidentity=a.p12&sslpassword=hunter2", "", "`sslidentity` cannot be applied"),
        ("postgres://h/d?sslcrl=/revoked", "", "`sslcrl` cannot be applied"),
        ("postgres://h/d?gssencmode=require", "", "`gssencmode` cannot be applied"),
        ("postgres://h/d?ssl_min_protocol_version=TLSv1.3", "", "cannot be applied"),
        ("postgres://h/d?sslfactory=com.example.Mine", "", "`sslfactory` must be"),
        ("jdbc:mysql://h/d?trustCertificateKeyStoreUrl=file:a.jks", "", "`tls.ca_file`"),
        ("postgres://h/d?sslmode=verify-full", "tls.verify = false", "contradict"),
        ("mysql://h/d?useSSL=false", "tls.verify = false", "contradict"),
        ("https://h", "tls = { verify = false, ca_file = 'ca' }", "`ca_file` would have no effect"),
        ("https://h", "tls.server_name = 'a'", "only to Redis"),
    ] {
        refuses(&origin(url, more), &[("", cause)]);
    }
    for (lines, cause) in [
        ("url = 'a.redis.cache.windows.net:6380,password=hunter2/=,ssl=True'", "as rediss://HOST:6380"),
        ("url = 'redis-sentinel://:hunter2@a,b/0#main'", "sentinel_master ="),
        ("url = 'redis-cli -u redis://:hunter2@h'", "expected redis://HOST:PORT"),
        ("url = 'redis://h/cache'", "database must be a whole number"),
        ("url = ['redis://a/1', 'redis://b/2']", "different databases"),
        ("url = 'redis://h?ssl_ca_certs=ca'", "needs rediss://"),
        ("url = 'redis://h?ssl_check_hostname=true'", "needs rediss://"),
        ("url = 'rediss://h?ssl_ca_certs=missing'", "cannot read /etc/hg/missing"),
        ("url = 'rediss://h?ssl_cert_reqs=none'\ntls.ca_file = 'ca'", "a CA is named"),
        ("url = 'rediss://h?ssl_cert_reqs=none'\ntls.verify = true", "`verify` is true, and yet"),
    ] {
        refuses("[redis]", &[(lines, cause)]);
    }
}

#[test]
fn sqlite_paths() {
    for (url, path) in [
        ("sqlite://data/a b.db", "/etc/hg/data/a b.db"),
        ("sqlite:///var/a.db", "/var/a.db"),
        ("jdbc:sqlite:a.db", "/etc/hg/a.db"),
        ("sqlite3:db/a.sqlite3", "/etc/hg/db/a.sqlite3"),
        ("file:./a.db", "/etc/hg/a.db"),
        ("sqlite+aiosqlite:///a.db", "/etc/hg/a.db"),
        ("sqlite+pysqlite:////var/a.db", "/var/a.db"),
        ("sqlite:////var/a.db", "/var/a.db"),
    ] {
        assert_eq!(Path::new(config(&origin(url, "")).origins[0].url.expose()), Path::new(path), "{url}");
    }
    assert!(load(&origin("sqlite:///missing", "")).warnings.concat().contains("follows two slashes"));
}

#[test]
fn a_redis_url_gives_credentials_and_tls_in_its_parameters() {
    let redis = |url: &str| load(&format!("redis.url = '{url}'")).config.redis;
    let python = redis("unix:///run/r.sock?db=3&username=u&password=p");
    let login = python.credentials.unwrap();
    assert_eq!((python.db, &*login.username.unwrap(), login.password.expose()), (3, "u", "p"));
    let tls = redis("rediss://h?ssl_cert_reqs=required&ssl_ca_certs=ca&ssl_certfile=/both.pem").tls.unwrap();
    assert_eq!((tls.verify, tls.ca_file), (true, Some("/etc/hg/ca".into())));
    assert_eq!(tls.identity, Some(("/both.pem".into(), "/both.pem".into())));
    assert!(redis("redis://h?ssl=true").tls.unwrap().verify);
    for query in ["ssl_cert_reqs=none", "skip_verify=true", "verifyPeer=NONE"] {
        assert!(!redis(&format!("rediss://h?{query}")).tls.unwrap().verify, "{query}");
    }
}

#[test]
fn the_database_of_the_redis_url_is_the_default_of_rules() {
    let rules = "[[rules]]\nname = 'a'\npattern = 'a'\nfilled_by = 'client'\n\
                 [[rules]]\nname = 'b'\npattern = 'b'\nfilled_by = 'client'\ndb = 0";
    let databases = |config: &Config| [config.redis.db, config.rules[0].db, config.rules[1].db];
    let mut config = config(&format!("redis.url = 'redis://h/1'\n{rules}"));
    assert_eq!(databases(&config), [1, 1, 0]);
    assert_eq!(config.set_redis("redis://other").unwrap(), [""; 0]);
    assert_eq!(databases(&config), [1, 1, 0]);
    let warnings = config.set_redis("redis://other/2?protocol=3").unwrap();
    assert_eq!(warnings, ["--redis: these parameters of the URL are ignored: `protocol`"]);
    assert_eq!(databases(&config), [2, 2, 0]);
}

//! Reads a database URL as an application or a hosting provider writes it.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::database_hosts;
use super::database_tls::{self, Dialect};
use super::parameters::Parameters;
use super::spelling::{boolean, squash};
use super::url::{Login, Url};
use crate::config::{ChannelBinding, ClientTls, Database, OriginKind, Secret, SslMode, Target};

pub const SPELLING: &str = "a database is written postgres://USER:PASSWORD@HOST:5432/DATABASE or mysql://USER:PASSWORD@HOST:3306/DATABASE";

/// The beginning of an origin's URL.
pub struct Scheme<'a> {
    pub kind: OriginKind,
    /// Whether it has SQLAlchemy's `+driver`.
    pub names_driver: bool,
    is_mariadb: bool,
    /// What follows its colon.
    pub rest: &'a str,
}

impl<'a> Scheme<'a> {
    pub fn of(url: &'a str) -> Option<Self> {
        let (mut scheme, mut rest) = url.split_once(':')?;
        if matches!(scheme.to_lowercase().as_str(), "jdbc" | "r2dbc") {
            (scheme, rest) = rest.split_once(':')?;
        }
        let name = scheme.split('+').next()?.to_lowercase();
        let kind = match (name.as_str(), rest.starts_with("//")) {
            ("http" | "https", true) if url.to_lowercase().starts_with(&format!("{name}:")) => {
                OriginKind::Http
            }
            ("postgres" | "postgresql" | "pgsql" | "postgis", true) => OriginKind::Postgres,
            ("mysql" | "mysql2" | "trilogy" | "mariadb", true) => OriginKind::Mysql,
            ("sqlite" | "sqlite3" | "file", _) => OriginKind::Sqlite,
            _ => return None,
        };
        Some(Self { kind, names_driver: scheme.contains('+'), is_mariadb: name == "mariadb", rest })
    }
}

/// What the URL of a PostgreSQL or MySQL server says.
pub struct Parsed {
    pub database: Database,
    /// Whether the mode of TLS was chosen, and is not merely the default.
    pub chose_tls: bool,
    /// Names the parameters that were ignored.
    pub warning: Option<String>,
}

/// `tls` is the origin's own section.
pub fn parse(scheme: &Scheme, tls: &ClientTls) -> Result<Parsed, String> {
    let text = format!("database:{}", scheme.rest);
    let url = Url::split(&text)?;
    let (path, query) = url.rest.split_once('?').unwrap_or((url.rest, ""));
    if [url.authority, path].iter().any(|part| part.contains(';') && part.contains('=')) {
        return Err(format!("a URL's parameters follow a `?` and are joined by `&`; {SPELLING}"));
    }
    if path.contains('@') {
        return Err(
            "in a URL's password write `/` as %2F, and in a database's name write `@` as %40".to_owned()
        );
    }
    let parameters = &mut Parameters::parse(query)?;
    let (dialect, hosts) = match (scheme.kind, scheme.is_mariadb) {
        (OriginKind::Postgres, _) => {
            (Dialect::Postgres, database_hosts::postgres(url.authority, parameters)?)
        }
        (_, true) => (Dialect::Mariadb, database_hosts::mysql(url.authority, parameters)?),
        (_, false) => (Dialect::Mysql, database_hosts::mysql(url.authority, parameters)?),
    };
    let (ssl_mode, tls) = database_tls::take(parameters, dialect, tls)?;
    let Login { username, password } = parameters.take_login().or(url.login);
    let name = percent_decode_str(path.trim_matches('/')).decode_utf8_lossy();
    let mut database = Database {
        hosts: hosts.addresses,
        username,
        password: password.map(Secret::new),
        name: parameters
            .take_value(&["dbname", "database"])
            .or((!name.is_empty()).then(|| name.into_owned())),
        ssl_mode: ssl_mode.unwrap_or(SslMode::Prefer),
        tls: ClientTls { server_name: hosts.server_name, ..tls },
        connect_timeout: None,
        shuffle_hosts: false,
        settings: Vec::new(),
        schema: None,
        target: Target::Any,
        channel_binding: ChannelBinding::Prefer,
        direct_tls: false,
        pooler: false,
        cleartext_password: false,
    };
    if dialect == Dialect::Postgres {
        take_postgres(parameters, &mut database)?;
    } else {
        let names = ["enable_cleartext_plugin", "allowCleartextPasswords"];
        database.cleartext_password = parameters.take_flag(&names)? == Some(true);
    }
    Ok(Parsed { database, chose_tls: ssl_mode.is_some(), warning: parameters.ignore_rest()? })
}

fn take_postgres(parameters: &mut Parameters, database: &mut Database) -> Result<(), String> {
    for name in ["options", "application_name"] {
        database.settings.extend(parameters.take_value(&[name]).map(|value| (name.to_owned(), value)));
    }
    // Prisma's `schema` is one name whose case counts. The others are already in the syntax of `search_path`.
    let schema = parameters.take_value(&["schema"]).map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
    database.schema =
        parameters.take_value(&["currentSchema", "search_path", "schema_search_path"]).or(schema);
    if let Some(timeout) = parameters.take(&["connect_timeout"]) {
        let seconds: i32 =
            timeout.value.parse().map_err(|_| timeout.expected("a whole number of seconds"))?;
        database.connect_timeout = (seconds > 0).then(|| Duration::from_secs(seconds as u64));
    }
    if let Some(order) = parameters.take(&["load_balance_hosts"]) {
        database.shuffle_hosts = boolean(&order.value)
            .map_or_else(|| order.choice(&[("disable", false), ("random", true)]), Ok)?;
    }
    if let Some(binding) = parameters.take(&["channel_binding"]) {
        database.channel_binding = binding.choice(&[
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ])?;
    }
    if let Some(negotiation) = parameters.take(&["sslnegotiation"]) {
        database.direct_tls = negotiation.choice(&[("postgres", false), ("direct", true)])?;
        if database.direct_tls && database.ssl_mode < SslMode::Require {
            return Err("sslnegotiation=direct needs sslmode=require or a stricter mode".to_owned());
        }
    }
    database.target = take_target(parameters)?;
    // How Prisma, JDBC, Rails and asyncpg are each told not to keep prepared statements.
    let signs = [
        ("pgbouncer", true),
        ("preparethreshold", false),
        ("preparedstatements", false),
        ("statementcachesize", false),
    ];
    let found = parameters.take_all(|it| {
        signs.iter().any(|sign| sign.0 == squash(&it.name) && Some(sign.1) == boolean(&it.value))
    });
    database.pooler = !found.is_empty();
    Ok(())
}

fn take_target(parameters: &mut Parameters) -> Result<Target, String> {
    if let Some(target) = parameters.take(&["target_session_attrs"]) {
        return target.choice(&[
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ]);
    }
    // JDBC's `preferPrimary` has no counterpart, and so is left to be named among the ignored.
    let jdbc = parameters.take_all(|it| it.name == "targetServerType" && it.value != "preferPrimary").pop();
    jdbc.map_or(Ok(Target::Any), |target| {
        target.choice(&[
            ("any", Target::Any),
            ("primary", Target::ReadWrite),
            ("master", Target::ReadWrite),
            ("secondary", Target::ReadOnly),
            ("slave", Target::ReadOnly),
            ("preferSecondary", Target::PreferStandby),
            ("preferSlave", Target::PreferStandby),
        ])
    })
}

//! Reads a database URL as an application or a hosting provider writes it.

use std::net::Ipv6Addr;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::database_parameters::{COMMON, MYSQL, MYSQL_AND_MARIADB, POSTGRES, Parameters};
use super::parameters;
use super::place::Place;
use super::url::{Url, host_and_port};
use crate::config::{Address, ClientTls, Database, OriginKind, Secret, SslMode};

const POSTGRES_PORT: u16 = 5432;
const MYSQL_PORT: u16 = 3306;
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

/// Gives the server, and whether its mode of TLS was chosen and is not merely the default. `tls` is the origin's own
/// section, and warnings go to `place`.
pub fn parse(scheme: &Scheme, tls: &ClientTls, place: Place) -> Result<(Database, bool), String> {
    let text = format!("database:{}", scheme.rest);
    let Url { login, authority, path, query, .. } = Url::split(&text)?;
    if [authority, path].iter().any(|part| part.contains(';') && part.contains('=')) {
        return Err(format!("a URL's parameters follow a `?` and are joined by `&`; {SPELLING}"));
    }
    if path.contains('@') {
        return Err("in a URL's password write `/` as %2F, and in a database's name write `@` as %40".into());
    }
    let is_postgres = scheme.kind == OriginKind::Postgres;
    let (given, warning) = match (is_postgres, scheme.is_mariadb) {
        (true, _) => parameters::read(query, &[POSTGRES, COMMON])?,
        (false, true) => parameters::read(query, &[MYSQL_AND_MARIADB, COMMON])?,
        (false, false) => parameters::read(query, &[MYSQL, MYSQL_AND_MARIADB, COMMON])?,
    };
    let (hosts, server_name) = if is_postgres {
        postgres_hosts(authority, &given)?
    } else {
        (mysql_hosts(authority, &given)?, None)
    };
    let (mode, tls) = given.tls(tls)?;
    let is_required = mode >= Some(SslMode::Require);
    if given.db.direct_tls && !is_required {
        return Err("sslnegotiation=direct needs sslmode=require or a stricter mode".into());
    }
    let seconds = given.connect_timeout.map_or(Ok(0), |seconds| seconds.parse::<i32>());
    let seconds =
        seconds.map_err(|_| "the URL's parameter `connect_timeout` must be a whole number of seconds")?;
    warning.into_iter().for_each(|warning| place.warn(warning));
    let unchecked = "a CA is named, but the URL's mode of TLS checks no certificate; use sslmode=verify-full";
    place.warn_if(tls.ca_file.is_some() && !is_required, unchecked);
    let name = percent_decode_str(path.trim_matches('/')).decode_utf8_lossy();
    let database = Database {
        hosts,
        username: given.db.username.or(login.username),
        password: given.db.password.or(login.password.map(Secret::new)),
        name: given.db.name.or((!name.is_empty()).then(|| name.into_owned())),
        ssl_mode: mode.unwrap_or_default(),
        tls: ClientTls { server_name, ..tls },
        connect_timeout: (seconds > 0).then(|| Duration::from_secs(seconds as u64)),
        ..given.db
    };
    Ok((database, mode.is_some()))
}

/// As in libpq, the parameters `host` and `port` are lists that replace those before the path. Where `hostaddr` gives
/// other addresses to dial, this also gives the name to expect in the certificate.
fn postgres_hosts(authority: &str, given: &Parameters) -> Result<(Vec<Address>, Option<String>), String> {
    // libpq allows a port with no host before it, for a socket.
    let (authority, lone_port) =
        authority.strip_prefix(':').map_or((authority, None), |port| ("", Some(port)));
    let mut hosts = split_hosts(authority)?;
    let mut ports: Vec<_> = hosts.iter().map(|(_, port)| *port).collect();
    if !given.hosts.is_empty() {
        hosts = given.hosts.iter().map(|host| parameter_host(host)).collect::<Result<_, _>>()?;
    }
    let listed = given.ports.iter().map(String::as_str).chain(lone_port.filter(|_| given.ports.is_empty()));
    let listed: Result<Vec<_>, _> = listed.map(|port| port.parse().map(Some)).collect();
    let listed = listed.map_err(|_| "the port must be a number up to 65535")?;
    if !listed.is_empty() {
        ports = listed;
        hosts.iter_mut().for_each(|(_, port)| *port = None);
    }
    let mut server_name = None;
    if !given.host_addresses.is_empty() {
        server_name = hosts.first().map(|(host, _)| host.clone());
        if hosts.iter().any(|(host, _)| Some(host) != server_name.as_ref()) {
            return Err(
                "with `hostaddr`, every server must have the same `host`; name them in `host` alone".into()
            );
        }
        hosts = given.host_addresses.iter().map(|address| (address.clone(), None)).collect();
    }
    if hosts.is_empty() {
        return Err(
            "the URL has no host; a socket is written postgres:///DATABASE?host=/run/postgresql".into()
        );
    }
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err("the URL must have one port for all its hosts, or one for each".into());
    }
    let addresses = hosts.into_iter().enumerate().map(|(index, (host, port))| {
        match port.or(ports.get(index).or(ports.first()).copied().flatten()).unwrap_or(POSTGRES_PORT) {
            port if host.starts_with('/') => Address::Unix(Path::new(&host).join(format!(".s.PGSQL.{port}"))),
            port => Address::Tcp { host, port },
        }
    });
    Ok((addresses.collect(), server_name))
}

fn mysql_hosts(authority: &str, given: &Parameters) -> Result<Vec<Address>, String> {
    if let Some(path) = &given.socket {
        return Ok(vec![Address::Unix(path.clone())]);
    }
    if authority.is_empty() || authority.contains('(') {
        return Err(
            "expected mysql://USER:PASSWORD@HOST:3306/DATABASE, or mysql:///DATABASE?socket=PATH".into()
        );
    }
    let addresses =
        split_hosts(authority)?.into_iter().map(|(host, port)| match port.unwrap_or(MYSQL_PORT) {
            _ if host.starts_with('/') => Address::Unix(host.into()),
            port => Address::Tcp { host, port },
        });
    Ok(addresses.collect())
}

/// A host may be a percent-encoded path.
fn split_hosts(authority: &str) -> Result<Vec<(String, Option<u16>)>, String> {
    let decode = |(host, port)| (percent_decode_str(host).decode_utf8_lossy().into_owned(), port);
    authority.split_terminator(',').map(|host| host_and_port(host).map(decode)).collect()
}

/// A socket's folder, a bare IPv6 address, or SQLAlchemy's `host:port`.
fn parameter_host(text: &str) -> Result<(String, Option<u16>), String> {
    if text.starts_with('/') || text.parse::<Ipv6Addr>().is_ok() {
        return Ok((text.to_owned(), None));
    }
    host_and_port(text).map(|(host, port)| (host.to_owned(), port))
}

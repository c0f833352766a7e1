//! `[origins.NAME]`.

use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use toml::Spanned;

use super::context::Context;
use super::database_url::{self, Parsed, Scheme};
use super::fault::{Fault, Located, forbid};
use super::keys;
use super::parameters::Parameters;
use super::scalar::{Name, Scalar};
use super::setting::Setting;
use super::url::{Login, Url, host_and_port};
use crate::config::{Changes, ClientTls, Database, Origin, OriginKind, Secret, SslMode};

/// PostgreSQL's limit for any name, a slot's included.
const MAX_SLOT_LENGTH: usize = 63;

/// The index of the origin with this name.
pub fn find(name: &Setting<String>, origins: &[Origin]) -> Result<usize, Fault> {
    origins.iter().position(|origin| origin.name == **name).ok_or_else(|| {
        name.expected("the name of an origin")
            .help("define one in a section headed `[origins.NAME]`")
            .suggest(name, origins.iter().map(|origin| origin.name.as_str()))
    })
}

pub fn read(name: &Spanned<String>, origin: &keys::Origin, context: &Context) -> Result<Origin, Fault> {
    let Name(name) =
        Name::parse(name.get_ref()).map_err(|expected| name.fault(format!("expected {expected}")))?;
    let scheme = read_scheme(&origin.url)?;
    forbid_unused(origin, scheme.kind)?;
    let tls = context.client_tls(&origin.tls)?;
    let login = context.login(&origin.username, &origin.password, &origin.password_file)?;
    let (url, database) = match scheme.kind {
        OriginKind::Http => (read_http(&origin.url, login)?, None),
        OriginKind::Sqlite => (read_sqlite(&origin.url, &scheme, context)?, None),
        OriginKind::Postgres | OriginKind::Mysql => {
            let database = with_login(read_database(&origin.url, &tls, context)?.database, login);
            (origin.url.to_string(), Some(database))
        }
    };
    let changes = read_changes(origin, database.as_ref(), &tls, context)?;
    let all_tls = database.iter().chain(&changes.database).map(|database| &database.tls).chain([&tls]);
    let certificates: Vec<_> =
        all_tls.flat_map(ClientTls::files).map(|path| context.environment.watch(path)).collect();
    Ok(Origin {
        name,
        kind: scheme.kind,
        url: Secret::new(url),
        headers: read_headers(origin)?,
        proxy: origin.proxy.as_ref().map(read_proxy).transpose()?,
        follow_redirects: *origin.follow_redirects,
        tls,
        certificates_digest: context.environment.digest(&certificates),
        database,
        timeout: origin.timeout.0,
        max_response_size: origin.max_response_size.0,
        max_concurrency: origin.max_concurrency.0 as usize,
        max_queue: origin.max_queue.0 as usize,
        queue_timeout: origin.queue_timeout.0,
        rate_limit: origin.rate_limit.as_ref().map(|rate| rate.0),
        breaker_failures: origin.breaker_failures.0,
        breaker_cooldown: origin.breaker_cooldown.0,
        changes,
    })
}

fn read_scheme(url: &Setting<String>) -> Result<Scheme<'_>, Fault> {
    Scheme::of(url).ok_or_else(|| {
        url.expected("a URL that begins http://, https://, postgres://, mysql:// or sqlite://")
            .help(database_url::SPELLING)
    })
}

fn forbid_unused(origin: &keys::Origin, kind: OriginKind) -> Result<(), Fault> {
    forbid(&[&origin.tls.server_name], "applies only to Redis")?;
    if kind != OriginKind::Http {
        forbid(&[&origin.headers, &origin.proxy, &origin.follow_redirects], "applies only to HTTP origins")?;
    }
    if matches!(kind, OriginKind::Http | OriginKind::Sqlite) {
        forbid(&[&origin.changes], "applies only to PostgreSQL and MySQL, which have a change log")?;
    }
    if kind == OriginKind::Sqlite {
        let keys: [&dyn Located; _] =
            [&origin.username, &origin.password, &origin.password_file, &origin.tls];
        forbid(&keys, "does not apply to SQLite")?;
    }
    let may_reach_https = origin.proxy.is_written() || origin.follow_redirects.is_written();
    if origin.url.to_lowercase().starts_with("http://") && !may_reach_https {
        forbid(&[&origin.tls], "would have no effect, since `url` is not https://")?;
    }
    Ok(())
}

fn read_http(value: &Setting<String>, login: Login) -> Result<String, Fault> {
    let mut url = Url::split(value).map_err(|cause| value.fault(cause))?;
    if [url.authority, url.rest].concat().contains('<') {
        return Err(value.fault("an origin's URL has no captures; they belong in a rule's `path`"));
    }
    host_and_port(url.authority).map_err(|cause| value.fault(cause))?;
    url.login = login.or(url.login);
    ::url::Url::parse(&url.join()).map_err(|cause| value.fault(format!("the URL is not valid: {cause}")))?;
    Ok(url.join())
}

fn read_database(value: &Setting<String>, tls: &ClientTls, context: &Context) -> Result<Parsed, Fault> {
    let parsed = database_url::parse(&read_scheme(value)?, tls).map_err(|cause| value.fault(cause))?;
    parsed.warning.iter().for_each(|warning| context.warn(value.fault(warning)));
    if parsed.database.tls.ca_file.is_some() && parsed.database.ssl_mode < SslMode::Require {
        context.warn(value.fault(
            "a CA is named, but the URL's mode of TLS checks no certificate; use sslmode=verify-full",
        ));
    }
    Ok(parsed)
}

fn with_login(database: Database, login: Login) -> Database {
    Database {
        username: login.username.or(database.username),
        password: login.password.map(Secret::new).or(database.password),
        ..database
    }
}

fn read_sqlite(value: &Setting<String>, scheme: &Scheme, context: &Context) -> Result<String, Fault> {
    let (path, query) = scheme.rest.split_once('?').unwrap_or((scheme.rest, ""));
    // SQLAlchemy, which alone names a driver, writes a relative path after three slashes.
    let slashes = if scheme.names_driver { "///" } else { "//" };
    let path = path.strip_prefix(slashes).unwrap_or(path);
    if path.is_empty() || path.ends_with(":memory:") || query.contains("mode=memory") {
        return Err(value.expected("the path of a database file, as in sqlite://shops.db"));
    }
    if let Some(warning) = Parameters::parse(query)
        .and_then(|parameters| parameters.ignore_rest())
        .map_err(|cause| value.fault(cause))?
    {
        context.warn(value.fault(warning));
    }
    let environment = context.environment;
    let file = environment.folder().join(path);
    // Only a warning: the application may create its database after the proxy has started.
    if let Err(error) = environment.check_file(&file) {
        let hint = if path.starts_with('/') {
            "; a relative path follows two slashes, as in sqlite://shops.db"
        } else {
            ""
        };
        context.warn(value.fault(format!("{error}{hint}")));
    }
    file.into_os_string().into_string().map_err(|_| value.expected("a path that is UTF-8, folders included"))
}

/// The server of `changes.url`. Where that URL has no user or no TLS of its own, it has those of the origin.
fn read_primary(
    value: &Setting<String>,
    origin: &keys::Origin,
    loads: &Database,
    tls: &ClientTls,
    context: &Context,
) -> Result<Database, Fault> {
    if read_scheme(value)?.kind != read_scheme(&origin.url)?.kind {
        return Err(value.expected("a URL of the same kind of database as the origin's"));
    }
    let Parsed { mut database, chose_tls, .. } = read_database(value, tls, context)?;
    if database.username.is_none() || database.username == loads.username {
        database.username.clone_from(&loads.username);
        database.password = database.password.or(loads.password.clone());
    }
    if !chose_tls {
        database.ssl_mode = loads.ssl_mode;
        database.tls.ca_file.clone_from(&loads.tls.ca_file);
        database.tls.identity = database.tls.identity.or(loads.tls.identity.clone());
    }
    database.name = database.name.or(loads.name.clone());
    database.schema = database.schema.or(loads.schema.clone());
    Ok(database)
}

fn read_changes(
    origin: &keys::Origin,
    loads: Option<&Database>,
    tls: &ClientTls,
    context: &Context,
) -> Result<Changes, Fault> {
    let changes = &origin.changes;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if changes.slot.len() > MAX_SLOT_LENGTH || !changes.slot.chars().all(allowed) {
        let expected = format!("at most {MAX_SLOT_LENGTH} lower-case letters, digits and underscores");
        return Err(changes.slot.expected(&expected));
    }
    let login = context.login(&changes.username, &changes.password, &changes.password_file)?;
    let database = match (&changes.url, loads) {
        (Some(url), Some(loads)) => Some(read_primary(url, origin, loads, tls, context)?),
        _ => loads.cloned(),
    };
    Ok(Changes {
        database: database.map(|database| with_login(database, login)),
        slot: changes.slot.to_string(),
        publication: changes.publication.to_string(),
        max_lag: changes.max_lag.0,
        audit_rate: changes.audit_rate.0,
    })
}

fn read_headers(origin: &keys::Origin) -> Result<Vec<(String, Secret)>, Fault> {
    let mut headers = Vec::<(String, Secret)>::new();
    for (label, value) in origin.headers.entries() {
        let (written, text) = (label.get_ref().trim(), value.expose().trim());
        let name = HeaderName::try_from(written).map_err(|_| {
            label.fault("a header's name has only letters, digits and `-`, with no colon or space")
        })?;
        if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(label.fault(format!("the header `{name}` is set by the proxy itself")));
        }
        if headers.iter().any(|(other, _)| other.eq_ignore_ascii_case(written)) {
            return Err(label.fault(format!("the header `{name}` is given twice")));
        }
        if HeaderValue::try_from(text).is_err() {
            return Err(
                value.fault(format!("the header `{name}` holds a line break or another control character"))
            );
        }
        headers.push((written.to_owned(), Secret::new(text)));
    }
    Ok(headers)
}

fn read_proxy(value: &Setting<String>) -> Result<Secret, Fault> {
    let url = Url::split(value).map_err(|cause| value.fault(cause))?;
    if !matches!(url.scheme.as_str(), "http" | "https") {
        return Err(value.expected("a URL that begins http:// or https://"));
    }
    host_and_port(url.authority).map_err(|cause| value.fault(cause))?;
    Ok(Secret::new(url.join()))
}

//! `[origins.NAME]`.

use std::collections::BTreeMap;

use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};

use super::database_url::{self, SPELLING, Scheme};
use super::place::{At, Place};
use super::scalar::{self, RATES, Verbatim};
use super::spelling::suggestion;
use super::url::{Login, Url, host_and_port};
use super::{Result, keys, parameters, tls};
use crate::config::{Changes, ClientTls, Database, Origin, OriginKind, Secret};

/// PostgreSQL's limit for any name, a slot's included.
const MAX_SLOT_LENGTH: usize = 63;

/// The index of the origin with this name.
pub fn find(name: &str, origins: &[Origin], place: Place) -> Result<usize> {
    let names = || origins.iter().map(|origin| origin.name.as_str());
    let unknown = || place.must_be(format!("the name of an `[origins.NAME]`{}", suggestion(name, names())));
    names().position(|known| known == name).ok_or_else(unknown)
}

pub fn read_all(origins: &BTreeMap<String, keys::Origin>, place: Place) -> Result<Vec<Origin>> {
    place.children().into_iter().map(|place| read(&origins[place.name], place)).collect()
}

fn read(origin: &keys::Origin, place: Place) -> Result<Origin> {
    let url_place = place.key("url");
    let url = url_place.require(&origin.url, "it says where the origin's values come from")?;
    let scheme = read_scheme(url, url_place)?;
    forbid_unused(scheme.kind, url, place)?;
    let tls = tls::read_client(&origin.tls, place.key("tls"))?;
    let login =
        Login::read(&origin.username, &origin.password, &origin.password_file, place.key("password_file"))?;
    let (url, database) = match scheme.kind {
        OriginKind::Http => (read_http(url, login).at(url_place)?, None),
        OriginKind::Sqlite => (read_sqlite(&scheme, url_place)?, None),
        OriginKind::Postgres | OriginKind::Mysql => {
            let (database, _) = database_url::parse(&scheme, &tls, url_place).at(url_place)?;
            (url.clone(), Some(with_login(database, login)))
        }
    };
    let changes = read_changes(&origin.changes, place.key("changes"), scheme.kind, database.as_ref(), &tls)?;
    let all_tls = database.iter().chain(&changes.database).map(|database| &database.tls).chain([&tls]);
    let is_rate = origin.rate_limit.is_none_or(|rate| RATES.contains(&rate));
    place.key("rate_limit").expect(is_rate, "a number of requests a second, 0.001 or more")?;
    Ok(Origin {
        name: scalar::name(place.name, place)?,
        kind: scheme.kind,
        url: Secret::new(url),
        headers: read_headers(&origin.headers, place.key("headers"))?,
        proxy: origin.proxy.as_deref().map(read_proxy).transpose().at(place.key("proxy"))?,
        follow_redirects: origin.follow_redirects,
        certificates_digest: place.environment().digest(all_tls.flat_map(ClientTls::files).collect()),
        tls,
        database,
        timeout: origin.timeout.0,
        max_response_size: origin.max_response_size.0,
        max_concurrency: origin.max_concurrency.0 as usize,
        max_queue: origin.max_queue.0 as usize,
        queue_timeout: origin.queue_timeout.0,
        rate_limit: origin.rate_limit,
        breaker_failures: origin.breaker_failures.0,
        breaker_cooldown: origin.breaker_cooldown.0,
        changes,
    })
}

fn read_scheme<'a>(url: &'a str, place: Place) -> Result<Scheme<'a>> {
    let schemes = "http://, https://, postgres://, mysql:// or sqlite://";
    Scheme::of(url).ok_or_else(|| place.must_be(format_args!("a URL that begins {schemes}; {SPELLING}")))
}

fn forbid_unused(kind: OriginKind, url: &str, origin: Place) -> Result<()> {
    origin.key("tls").forbid(&["server_name"], "applies only to Redis")?;
    if kind != OriginKind::Http {
        origin.forbid(&["headers", "proxy", "follow_redirects"], "applies only to HTTP origins")?;
    }
    if matches!(kind, OriginKind::Http | OriginKind::Sqlite) {
        origin.forbid(&["changes"], "applies only to PostgreSQL and MySQL, which have a change log")?;
    }
    if kind == OriginKind::Sqlite {
        origin.forbid(&["username", "password", "password_file", "tls"], "does not apply to SQLite")?;
    }
    let may_reach_https = origin.key("proxy").is_set() || origin.key("follow_redirects").is_set();
    if url.to_lowercase().starts_with("http://") && !may_reach_https {
        origin.forbid(&["tls"], "would have no effect, since `url` is not https://")?;
    }
    Ok(())
}

fn read_http(text: &str, login: Login) -> Result<String, String> {
    let mut url = Url::split(text)?;
    if [url.authority, url.path, url.query].concat().contains('<') {
        return Err("an origin's URL has no captures; they belong in a rule's `path`".to_owned());
    }
    host_and_port(url.authority)?;
    url.login = login.or(url.login);
    ::url::Url::parse(&url.join()).map_err(|cause| format!("the URL is not valid: {cause}"))?;
    Ok(url.join())
}

fn with_login(database: Database, login: Login) -> Database {
    let password = login.password.map(Secret::new).or(database.password);
    Database { username: login.username.or(database.username), password, ..database }
}

fn read_sqlite(scheme: &Scheme, place: Place) -> Result<String> {
    let (path, query) = scheme.rest.split_once('?').unwrap_or((scheme.rest, ""));
    // SQLAlchemy, which alone names a driver, writes a relative path after three slashes.
    let path = path.strip_prefix(if scheme.names_driver { "///" } else { "//" }).unwrap_or(path);
    let in_memory = path.is_empty() || path.ends_with(":memory:") || query.contains("mode=memory");
    place.expect(!in_memory, "the path of a database file, as in sqlite://shops.db")?;
    let ((), ignored) = parameters::read(query, &[]).at(place)?;
    ignored.into_iter().for_each(|warning| place.warn(warning));
    let file = place.environment().folder().join(path);
    // Only a warning: the application may create its database after the proxy has started.
    if let Err(error) = place.environment().check_file(&file) {
        let hint = "; a relative path follows two slashes, as in sqlite://shops.db";
        place.warn(error + if path.starts_with('/') { hint } else { "" });
    }
    file.into_os_string().into_string().map_err(|_| place.must_be("a path that is UTF-8, folders included"))
}

/// The server of `changes.url`. Where that URL has no user or no TLS of its own, it has those of the origin.
fn read_primary(scheme: &Scheme, origin: &Database, tls: &ClientTls, place: Place) -> Result<Database> {
    let (mut database, chose_tls) = database_url::parse(scheme, tls, place).at(place)?;
    if database.username.is_none() || database.username == origin.username {
        database.username.clone_from(&origin.username);
        database.password = database.password.or(origin.password.clone());
    }
    if !chose_tls {
        database.ssl_mode = origin.ssl_mode;
        database.tls.ca_file.clone_from(&origin.tls.ca_file);
        database.tls.identity = database.tls.identity.or(origin.tls.identity.clone());
    }
    database.name = database.name.or(origin.name.clone());
    database.schema = database.schema.or(origin.schema.clone());
    Ok(database)
}

fn read_changes(
    changes: &keys::Changes,
    place: Place,
    kind: OriginKind,
    origin: Option<&Database>,
    tls: &ClientTls,
) -> Result<Changes> {
    let keys::Changes { url, username, password, password_file, slot, audit_rate, .. } = changes;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let slot_name = format!("at most {MAX_SLOT_LENGTH} lower-case letters, digits and underscores");
    place.key("slot").expect(slot.len() <= MAX_SLOT_LENGTH && slot.chars().all(allowed), slot_name)?;
    let is_rate = *audit_rate == 0.0 || RATES.contains(audit_rate);
    place.key("audit_rate").expect(is_rate, "0, or a number of audits a second from 0.001 up")?;
    let login = Login::read(username, password, password_file, place.key("password_file"))?;
    let database = if let (Some(url), Some(origin)) = (url, origin) {
        let scheme = read_scheme(url, place.key("url"))?;
        place.key("url").expect(scheme.kind == kind, "a URL of the same kind of database as the origin's")?;
        Some(read_primary(&scheme, origin, tls, place.key("url"))?)
    } else {
        origin.cloned()
    };
    Ok(Changes {
        database: database.map(|database| with_login(database, login)),
        slot: slot.clone(),
        publication: changes.publication.clone(),
        max_lag: changes.max_lag.0,
        audit_rate: *audit_rate,
    })
}

fn read_headers(values: &BTreeMap<String, Verbatim>, place: Place) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for place in place.children() {
        let name = HeaderName::try_from(place.name.trim()).map_err(|_| {
            place.error("a header's name has only letters, digits and `-`, with no colon or space")
        })?;
        if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(place.refuse("is set by the proxy itself"));
        }
        let mut value = HeaderValue::try_from(values[place.name].0.trim())
            .map_err(|_| place.refuse("holds a line break or a control character"))?;
        value.set_sensitive(true);
        if headers.insert(name, value).is_some() {
            return Err(place.refuse("is given twice"));
        }
    }
    Ok(headers)
}

fn read_proxy(text: &str) -> Result<Secret, String> {
    let url = Url::split(text)?;
    if !matches!(url.scheme.as_str(), "http" | "https") {
        return Err("`proxy` must be a URL that begins http:// or https://".to_owned());
    }
    host_and_port(url.authority).map(|_| Secret::new(url.join()))
}

//! `[origins.NAME]`.

use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};

use super::fault::Fault;
use super::redis::{read_login, read_tls};
use super::table::Table;
use super::url::{Url, host_and_port};
use super::value::Value;
use crate::config::{Changes, Origin, OriginKind, Secret};

/// From one request in a quarter of an hour, which keeps the gap between two a sane duration, to no real limit.
const RATES: std::ops::Range<f64> = 0.001..1e9;

pub fn read_all(root: &Table) -> Result<Vec<Origin>, Fault> {
    root.named_tables("origins")?.iter().map(|(name, table)| read(name, table)).collect()
}

/// A name goes into error replies and logs, each of which is one line.
pub fn read_name(value: &Value) -> Result<String, Fault> {
    if value.text().is_empty() || value.text().contains(char::is_control) {
        return Err(value.fault("a name cannot be empty or hold a control character"));
    }
    Ok(value.text().to_owned())
}

fn read(name: &Value, table: &Table) -> Result<Origin, Fault> {
    let (kind, url) = read_url(table)?;
    if kind != OriginKind::Http {
        table.forbid(&["headers", "proxy", "follow_redirects"], "applies only to HTTP origins")?;
    }
    if url.starts_with("http://") && !table.has("proxy") && !table.has("follow_redirects") {
        table.forbid(&["tls"], "would have no effect, since `url` is not https://")?;
    }
    let rate_limit = table.optional("rate_limit")?;
    Ok(Origin {
        name: read_name(name)?,
        kind,
        url: Secret::new(url),
        headers: read_headers(table)?,
        proxy: table.optional("proxy")?.as_ref().map(read_proxy).transpose()?,
        follow_redirects: table.value("follow_redirects")?.flag()?,
        tls: read_tls(&table.table("tls")?)?,
        timeout: table.value("timeout")?.duration()?,
        max_response_size: table.value("max_response_size")?.size()?,
        max_concurrency: table.value("max_concurrency")?.integer()?,
        max_queue: table.value("max_queue")?.integer()?,
        queue_timeout: table.value("queue_timeout")?.duration()?,
        rate_limit: rate_limit
            .map(|rate| rate.number(RATES, "a number of requests a second, 0.001 or more"))
            .transpose()?,
        breaker_failures: table.value("breaker_failures")?.integer()?,
        breaker_cooldown: table.value("breaker_cooldown")?.duration()?,
        changes: read_changes(&table.table("changes")?)?,
    })
}

fn read_changes(table: &Table) -> Result<Changes, Fault> {
    let login = read_login(table, "")?;
    Ok(Changes {
        url: table.has("url").then(|| read_url(table)).transpose()?.map(|(_, url)| Secret::new(url)),
        username: login.username,
        password: login.password.map(Secret::new),
        slot: table.value("slot")?.text().to_owned(),
        publication: table.value("publication")?.text().to_owned(),
    })
}

fn read_url(table: &Table) -> Result<(OriginKind, String), Fault> {
    let value = table.value("url")?;
    let (scheme, after) = value.text().split_once(':').unwrap_or_default();
    let (kind, scheme) = match (scheme.to_lowercase().as_str(), after.starts_with("//")) {
        ("http", true) => (OriginKind::Http, "http"),
        ("https", true) => (OriginKind::Http, "https"),
        ("postgres" | "postgresql", true) => (OriginKind::Postgres, "postgres"),
        ("mysql" | "mariadb", true) => (OriginKind::Mysql, "mysql"),
        ("sqlite", _) => return Ok((OriginKind::Sqlite, read_sqlite(table, &value, after)?)),
        ("jdbc", _) => return Err(value.expected("written without `jdbc:` and the JDBC driver's parameters")),
        _ => {
            return Err(
                value.expected("a URL that begins http://, https://, postgres://, mysql:// or sqlite://")
            );
        }
    };
    let mut url = Url::split(value.text()).map_err(|cause| value.fault(cause))?;
    if kind == OriginKind::Http && [url.authority, url.rest].concat().contains('<') {
        return Err(value.fault("an origin's URL has no captures; they belong in a rule's `path`"));
    }
    // PostgreSQL takes a list of hosts, or none when a parameter names its socket.
    let hosts = match kind {
        OriginKind::Postgres => url.authority.split_terminator(',').collect(),
        _ => vec![url.authority],
    };
    hosts
        .into_iter()
        .try_for_each(|host| host_and_port(host).map(drop))
        .map_err(|cause| value.fault(cause))?;
    (url.scheme, url.login) = (scheme.to_owned(), read_login(table, "")?.or(url.login));
    if kind == OriginKind::Http {
        ::url::Url::parse(&url.join())
            .map_err(|cause| value.fault(format!("the URL is not valid: {cause}")))?;
    }
    Ok((kind, url.join()))
}

fn read_sqlite(table: &Table, value: &Value, after_scheme: &str) -> Result<String, Fault> {
    table.forbid(&["username", "password", "password_file", "tls"], "does not apply to SQLite")?;
    let path = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
    if path.is_empty() || path.ends_with(":memory:") || path.contains('?') {
        return Err(value.expected("the path of a database file with no parameters, as in sqlite://shops.db"));
    }
    let path = table.resolve(path);
    // Only a warning: the application may create its database after the proxy has started.
    if let Err(cause) = table.check_file(&path) {
        table.warn(value.fault(cause));
    }
    path.into_os_string().into_string().map_err(|_| value.expected("a path that is UTF-8, folders included"))
}

fn read_headers(table: &Table) -> Result<Vec<(String, Secret)>, Fault> {
    let mut headers = Vec::<(String, Secret)>::new();
    for (label, value) in table.pairs("headers")? {
        let name = HeaderName::try_from(label.text()).map_err(|_| {
            label.fault("a header's name has only letters, digits and `-`, with no colon or space")
        })?;
        if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(label.fault(format!("the header `{name}` is set by the proxy itself")));
        }
        if headers.iter().any(|(other, _)| label.is(other)) {
            return Err(label.fault(format!("the header `{name}` is given twice")));
        }
        if HeaderValue::try_from(value.text()).is_err() {
            return Err(
                value.fault(format!("the header `{name}` holds a line break or another control character"))
            );
        }
        headers.push((label.text().to_owned(), Secret::new(value.text())));
    }
    Ok(headers)
}

fn read_proxy(value: &Value) -> Result<Secret, Fault> {
    let url = Url::split(value.text()).map_err(|cause| value.fault(cause))?;
    if !matches!(url.scheme.as_str(), "http" | "https") {
        return Err(value.expected("a URL that begins http:// or https://"));
    }
    host_and_port(url.authority).map_err(|cause| value.fault(cause))?;
    Ok(Secret::new(url.join()))
}

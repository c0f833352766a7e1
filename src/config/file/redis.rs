//! `[redis]`.

use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::fault::Fault;
use super::table::Table;
use super::url::{Login, Url, host_and_port};
use crate::config::{Address, ClientTls, Credentials, Redis, Secret, Sentinel};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
/// A shorter lease would run out during an ordinary scheduling pause, and every slow load would run twice.
const MIN_LEASE: Duration = Duration::from_millis(50);

/// What the URLs of one deployment say.
#[derive(Default)]
pub struct Endpoints {
    pub addresses: Vec<Address>,
    pub tls: bool,
    pub login: Login,
}

impl Endpoints {
    pub fn add(&mut self, text: &str, sentinel: bool, folder: &Path) -> Result<(), String> {
        // Listeners are written `unix:PATH`, so that spelling is taken here too.
        let socket = text.strip_prefix("unix:").filter(|path| !path.starts_with("//"));
        let text = socket.map_or(text.to_owned(), |path| format!("unix://{path}"));
        let url = Url::split(&text)?;
        if url.rest.contains('?') {
            return Err(
                "a Redis URL takes no parameters here; `[redis]` has keys for its settings".to_owned()
            );
        }
        let address = match url.scheme.as_str() {
            "" | "redis" | "rediss" | "valkey" | "valkeys" => tcp_address(&url, sentinel)?,
            "unix" | "redis+unix" if !(url.authority.is_empty() && url.rest.is_empty()) => {
                let path = [url.authority, url.rest].concat();
                Address::Unix(folder.join(&*percent_decode_str(&path).decode_utf8_lossy()))
            }
            _ => return Err("expected redis://HOST:PORT, rediss://HOST:PORT or unix://PATH".to_owned()),
        };
        let tls = matches!(url.scheme.as_str(), "rediss" | "valkeys");
        if !self.addresses.is_empty() && tls != self.tls {
            return Err("either every URL is rediss:// or none is".to_owned());
        }
        if ![&self.login, &url.login].contains(&&Login::default()) && self.login != url.login {
            return Err("the URLs have different credentials; all nodes must take the same".to_owned());
        }
        self.addresses.push(address);
        (self.tls, self.login) = (tls, url.login.or(self.login.clone()));
        Ok(())
    }
}

fn tcp_address(url: &Url, sentinel: bool) -> Result<Address, String> {
    if url.authority.contains(',') {
        return Err("give each address its own URL, as in url = [\"redis://a\", \"redis://b\"]".to_owned());
    }
    let (host, port) = host_and_port(url.authority)?;
    if !matches!(url.rest, "" | "/" | "/0") {
        return Err(
            "leave the database out of the URL: clients select their own, and a rule has `db`".to_owned()
        );
    }
    match port.unwrap_or(if sentinel { SENTINEL_PORT } else { REDIS_PORT }) {
        0 => Err("the port cannot be 0".to_owned()),
        port => Ok(Address::Tcp { host: host.to_owned(), port }),
    }
}

pub fn read(table: &Table) -> Result<Redis, Fault> {
    let master = table.optional("sentinel_master")?;
    let mut endpoints = Endpoints::default();
    for url in table.list("url")? {
        endpoints.add(url.text(), master.is_some(), table.folder()).map_err(|cause| url.fault(cause))?;
    }
    if endpoints.addresses.is_empty() {
        return Err(table.fault_at("url", "`url` needs at least one address"));
    }
    if !endpoints.tls {
        table.forbid(&["tls"], "would have no effect, since `url` is not rediss://")?;
    }
    let login = |prefix: &str| {
        // Sentinels and data nodes with different passwords need not share a user name either.
        let own = read_login(table, prefix)?;
        let apart = master.is_some() && own.password.is_some() && endpoints.login.password.is_some();
        credentials(if apart { own } else { own.or(endpoints.login.clone()) }).map_err(|cause| {
            let key = format!("{prefix}username");
            table.fault_at(if table.has(&key) { &key } else { "url" }, cause)
        })
    };
    if master.is_none() && read_login(table, "sentinel_")? != Login::default() {
        table.forbid(
            &["sentinel_username", "sentinel_password", "sentinel_password_file"],
            "needs `sentinel_master`",
        )?;
    }
    let sentinel = match &master {
        Some(master) => Some(Sentinel { master: master.text().to_owned(), credentials: login("sentinel_")? }),
        None => None,
    };
    let (lease_ttl, key_prefix) = (table.value("lease_ttl")?, table.value("key_prefix")?);
    if lease_ttl.duration()? < MIN_LEASE {
        return Err(lease_ttl.expected(&format!("at least {MIN_LEASE:?}, so that it can be renewed in time")));
    }
    if key_prefix.text().contains(['{', '}']) {
        return Err(key_prefix.expected("free of braces, which would move the proxy's keys to another slot"));
    }
    Ok(Redis {
        tls: endpoints.tls.then(|| read_tls(&table.table("tls")?)).transpose()?,
        credentials: login("")?,
        sentinel,
        lease_ttl: lease_ttl.duration()?,
        key_prefix: key_prefix.text().to_owned(),
        share_connections: table.value("share_connections")?.flag()?,
        connect_timeout: table.value("connect_timeout")?.duration()?,
        addresses: endpoints.addresses,
    })
}

/// The keys `username`, `password` and `password_file`, each behind `prefix`.
pub fn read_login(table: &Table, prefix: &str) -> Result<Login, Fault> {
    let username = table.optional(&format!("{prefix}username"))?.map(|value| value.text().to_owned());
    Ok(Login { username, password: table.password(&format!("{prefix}password"))? })
}

pub fn credentials(login: Login) -> Result<Option<Credentials>, String> {
    match login {
        Login { username, password: Some(password) } => {
            Ok(Some(Credentials { username, password: Secret::new(password) }))
        }
        Login { username: Some(name), .. } if name != "default" => {
            Err("a user name needs a password; a password alone is written redis://:PASSWORD@HOST".to_owned())
        }
        _ => Ok(None),
    }
}

/// Whatever of [`ClientTls`] the section's keys allow.
pub fn read_tls(table: &Table) -> Result<ClientTls, Fault> {
    let identity = match (table.optional_file("cert_file")?, table.optional_file("key_file")?) {
        (Some(_), None) => return Err(table.fault_at("cert_file", "`cert_file` needs `key_file`")),
        (None, Some(_)) => return Err(table.fault_at("key_file", "`key_file` needs `cert_file`")),
        (cert, key) => cert.zip(key),
    };
    let verify = table.value("verify")?.flag()?;
    if !verify {
        table.warn(
            table.fault_at("verify", "the server's certificate is not checked, since `verify` is false"),
        );
    }
    let server_name = table.optional("server_name")?;
    if let Some(name) = &server_name {
        rustls::pki_types::ServerName::try_from(name.text())
            .map_err(|_| name.expected("a host name, without a port"))?;
    }
    let server_name = server_name.map(|name| name.text().to_owned());
    Ok(ClientTls { ca_file: table.optional_file("ca_file")?, identity, server_name, verify })
}

//! Redis URLs, as client libraries and hosting providers write them.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::parameters::Effect::{Ignore, Set};
use super::parameters::{self, ANY, BOOLEAN, Row};
use super::scalar::DbNumber;
use super::tls::UNVERIFIED;
use super::url::{Login, Url, host_and_port};
use crate::config::{Address, ClientTls};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Default)]
struct Parameters {
    db: Option<String>,
    login: Login,
    tls: bool,
    skip_verify: Option<bool>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

const PARAMETERS: &[Row<Parameters>] = &[
    ("db database", ANY, Set(|it, db| it.db = Some(db))),
    ("user username", ANY, Set(|it, name| it.login.username = Some(name))),
    ("password", ANY, Set(|it, password| it.login.password = Some(password))),
    ("ssl tls", BOOLEAN, Set(|it, flag| it.tls = flag == "true")),
    ("ssl_ca_certs", ANY, Set(|it, path| it.ca = Some(path.into()))),
    ("ssl_certfile", ANY, Set(|it, path| it.cert = Some(path.into()))),
    ("ssl_keyfile", ANY, Set(|it, path| it.key = Some(path.into()))),
    // The names in go-redis, redis-py and Lettuce.
    ("skip_verify", BOOLEAN, Set(|it, flag| it.skip_verify = Some(flag == "true"))),
    ("ssl_cert_reqs verifyPeer", "none CERT_NONE", Set(|it, _| it.skip_verify = Some(true))),
    ("ssl_cert_reqs verifyPeer", "required CERT_REQUIRED full", Set(|it, _| it.skip_verify = Some(false))),
    ("ssl_cert_reqs verifyPeer", "optional CERT_OPTIONAL ca", Set(|it, _| it.skip_verify = Some(false))),
    // The host's name is checked whenever the certificate is.
    ("ssl_check_hostname", "true", Set(|it, _| it.skip_verify = it.skip_verify.or(Some(false)))),
    ("ssl_check_hostname", ANY, Ignore),
];

/// What the URLs of one deployment say.
#[derive(Default)]
pub struct RedisUrls {
    pub addresses: Vec<Address>,
    pub tls: Option<ClientTls>,
    pub login: Login,
    pub db: Option<u32>,
}

impl RedisUrls {
    /// Returns warnings about this URL. Relative paths start from `folder`.
    pub fn add(&mut self, text: &str, sentinel: bool, folder: &Path) -> Result<Vec<String>, String> {
        refuse_other_notations(text)?;
        // Listeners are written `unix:PATH`, so that spelling is taken here too.
        let socket = text.strip_prefix("unix:").filter(|path| !path.starts_with("//"));
        let text = socket.map_or(text.to_owned(), |path| format!("unix://{path}"));
        let Url { scheme, login, authority, path, query } = Url::split(&text)?;
        let (address, db) = match scheme.as_str() {
            "" | "redis" | "rediss" | "valkey" | "valkeys" => {
                (tcp_address(authority, sentinel)?, path.trim_matches('/'))
            }
            "unix" | "redis+unix" | "redis+socket" | "redis-socket"
                if !(authority.is_empty() && path.is_empty()) =>
            {
                let path = [authority, path].concat();
                (Address::Unix(folder.join(&*percent_decode_str(&path).decode_utf8_lossy())), "")
            }
            _ => return Err("expected redis://HOST:PORT, rediss://HOST:PORT or unix://PATH".to_owned()),
        };
        let (given, ignored) = parameters::read(query, &[PARAMETERS])?;
        let tls = read_tls(&given, matches!(scheme.as_str(), "rediss" | "valkeys"), folder)?;
        let db = given.db.or((!db.is_empty()).then(|| db.to_owned())).map(DbNumber::try_from).transpose();
        let db = db.map_err(|expected| format!("the URL's database must be {expected}"))?.map(|db| db.0);
        let login = given.login.or(login);
        if !self.addresses.is_empty() && tls != self.tls {
            return Err("either every URL is rediss://, with the same TLS parameters, or none is".to_owned());
        }
        if ![&self.login, &login].contains(&&Login::default()) && self.login != login {
            return Err("the URLs have different credentials; all nodes must take the same".to_owned());
        }
        if self.db.zip(db).is_some_and(|(one, other)| one != other) {
            return Err("the URLs name different databases; give each rule its `db` instead".to_owned());
        }
        self.addresses.push(address);
        (self.tls, self.login, self.db) = (tls, login.or(self.login.clone()), db.or(self.db));
        let unverified = (given.skip_verify == Some(true)).then(|| format!("as the URL asks, {UNVERIFIED}"));
        Ok(unverified.into_iter().chain(ignored).collect())
    }
}

/// The TLS settings in `first`, and those of `second` where `first` has none.
pub fn combine_tls(first: ClientTls, second: ClientTls) -> Result<ClientTls, String> {
    let tls = ClientTls {
        ca_file: first.ca_file.or(second.ca_file),
        identity: first.identity.or(second.identity),
        server_name: first.server_name.or(second.server_name),
        verify: first.verify && second.verify,
    };
    if tls.ca_file.is_some() && !tls.verify {
        return Err(
            "a CA is named, and yet the certificate is not to be checked; remove one or the other".into()
        );
    }
    Ok(tls)
}

fn refuse_other_notations(text: &str) -> Result<(), &'static str> {
    match text.split_once("://") {
        None if text.contains(',') && text.contains('=') => Err(
            "this is a .NET connection string, as Azure shows it; write `HOST:6380,password=KEY,ssl=True` as \
             rediss://HOST:6380, with the key in `password`",
        ),
        Some((scheme, _)) if scheme.to_lowercase().contains("sentinel") => Err(
            "write the Sentinels as url = [\"redis://a:26379\", \"redis://b:26379\"], and the primary's name as \
             sentinel_master = \"mymaster\"",
        ),
        _ => Ok(()),
    }
}

fn tcp_address(authority: &str, sentinel: bool) -> Result<Address, String> {
    if authority.contains(',') {
        return Err("give each address its own URL, as in url = [\"redis://a\", \"redis://b\"]".to_owned());
    }
    let (host, port) = host_and_port(authority)?;
    match port.unwrap_or(if sentinel { SENTINEL_PORT } else { REDIS_PORT }) {
        0 => Err("the port cannot be 0".to_owned()),
        port => Ok(Address::Tcp { host: host.to_owned(), port }),
    }
}

fn read_tls(given: &Parameters, by_scheme: bool, folder: &Path) -> Result<Option<ClientTls>, &'static str> {
    let [ca_file, cert, key] =
        [&given.ca, &given.cert, &given.key].map(|path| Some(folder.join(path.as_ref()?)));
    if key.is_some() && cert.is_none() {
        return Err("the URL's parameter `ssl_keyfile` needs `ssl_certfile`");
    }
    if !given.tls && !by_scheme {
        let has_details = ca_file.is_some() || cert.is_some() || given.skip_verify.is_some();
        return if has_details { Err("a URL with parameters of TLS needs rediss://") } else { Ok(None) };
    }
    // As in Python, the certificate's file may hold its key too.
    let identity = cert.map(|cert| (cert.clone(), key.unwrap_or(cert)));
    Ok(Some(ClientTls { ca_file, identity, server_name: None, verify: given.skip_verify != Some(true) }))
}

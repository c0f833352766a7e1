//! Redis URLs, as client libraries and hosting providers write them.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::context::UNVERIFIED;
use super::keys::DbNumber;
use super::parameters::Parameters;
use super::scalar::Scalar;
use super::spelling::{boolean, squash};
use super::url::{Login, Url, host_and_port};
use crate::config::{Address, ClientTls};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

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
        let url = Url::split(&text)?;
        let (path, query) = url.rest.split_once('?').unwrap_or((url.rest, ""));
        let (address, db) = match url.scheme.as_str() {
            "" | "redis" | "rediss" | "valkey" | "valkeys" => {
                (tcp_address(url.authority, sentinel)?, path.trim_matches('/'))
            }
            "unix" | "redis+unix" | "redis+socket" | "redis-socket"
                if !(url.authority.is_empty() && path.is_empty()) =>
            {
                let path = [url.authority, path].concat();
                (Address::Unix(folder.join(&*percent_decode_str(&path).decode_utf8_lossy())), "")
            }
            _ => return Err("expected redis://HOST:PORT, rediss://HOST:PORT or unix://PATH".to_owned()),
        };
        let mut parameters = Parameters::parse(query)?;
        let db = parameters.take_value(&["db", "database"]).or((!db.is_empty()).then(|| db.to_owned()));
        let db = db.map(|db| DbNumber::parse(&db)).transpose();
        let db = db.map_err(|expected| format!("the URL's database must be {expected}"))?.map(|db| db.0);
        let login = parameters.take_login().or(url.login);
        let tls = take_tls(&mut parameters, matches!(url.scheme.as_str(), "rediss" | "valkeys"), folder)?;

        let unverified =
            tls.as_ref().is_some_and(|tls| !tls.verify).then(|| format!("as the URL asks, {UNVERIFIED}"));
        self.merge(address, tls, login, db)?;
        Ok(unverified.into_iter().chain(parameters.ignore_rest()?).collect())
    }

    fn merge(
        &mut self,
        address: Address,
        tls: Option<ClientTls>,
        login: Login,
        db: Option<u32>,
    ) -> Result<(), String> {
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
        Ok(())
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
            "a CA is named, and yet the certificate is not to be checked; remove one or the other".to_owned()
        );
    }
    Ok(tls)
}

fn refuse_other_notations(text: &str) -> Result<(), String> {
    match text.split_once("://") {
        None if text.contains(',') && text.contains('=') => Err(
            "this is a .NET connection string, as Azure shows it; write `HOST:6380,password=KEY,ssl=True` as \
             rediss://HOST:6380, with the key in `password`"
                .to_owned(),
        ),
        Some((scheme, _)) if scheme.to_lowercase().contains("sentinel") => Err(
            "write the Sentinels as url = [\"redis://a:26379\", \"redis://b:26379\"], and the primary's name as \
             sentinel_master = \"mymaster\""
                .to_owned(),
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

fn take_tls(
    parameters: &mut Parameters,
    by_scheme: bool,
    folder: &Path,
) -> Result<Option<ClientTls>, String> {
    if parameters.take_flag(&["ssl", "tls"])? != Some(true) && !by_scheme {
        let unused = parameters.take_all(|parameter| parameter.name.starts_with("ssl_")).pop();
        return unused
            .map_or(Ok(None), |it| Err(format!("the URL's parameter `{}` needs rediss://", it.name)));
    }
    let mut verify = parameters.take_flag(&["skip_verify"])? != Some(true);
    // redis-py's name, and Lettuce's.
    if let Some(parameter) = parameters.take(&["ssl_cert_reqs", "verifyPeer"]) {
        match squash(&parameter.value).trim_start_matches("cert") {
            "none" => verify = false,
            "required" | "optional" | "ca" | "full" => {}
            _ => return Err(parameter.expected("`required` or `none`")),
        }
    }
    // The host's name is checked whenever the certificate is.
    parameters.take_all(|it| it.name == "ssl_check_hostname" && boolean(&it.value) == Some(true));
    let mut file = |name: &str| -> Option<PathBuf> { Some(folder.join(parameters.take_value(&[name])?)) };
    let ca_file = file("ssl_ca_certs");
    let identity = match (file("ssl_certfile"), file("ssl_keyfile")) {
        (None, Some(_)) => return Err("the URL's parameter `ssl_keyfile` needs `ssl_certfile`".to_owned()),
        // As in Python, the certificate's file may hold its key too.
        (cert, key) => cert.map(|cert| (cert.clone(), key.unwrap_or(cert))),
    };
    Ok(Some(ClientTls { ca_file, identity, server_name: None, verify }))
}

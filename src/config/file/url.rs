//! URLs, split more leniently than the `url` crate allows: databases take several hosts, or none.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Result;
use super::place::{At, Place};
use super::scalar::Verbatim;

/// Everything but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A variable may hold `user:password`, or a password that is already encoded.
const RESERVED_IN_VARIABLE: &AsciiSet = &RESERVED.remove(b':').remove(b'%');

pub struct Url<'a> {
    /// In lower case; empty if there is none.
    pub scheme: String,
    pub login: Login,
    pub authority: &'a str,
    pub path: &'a str,
    /// Begins with its `?`, unless it is empty.
    pub query: &'a str,
}

/// Decoded, and never empty.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
}

impl Login {
    /// The login in a section's own keys. `place` is that of the key that names the password's `file`.
    pub fn read(
        username: &Option<String>,
        password: &Option<Verbatim>,
        file: &Option<String>,
        place: Place,
    ) -> Result<Self> {
        let password = match (password, file) {
            (Some(_), Some(_)) => return Err(place.error("give the password or its file, not both")),
            (None, Some(file)) => Some(place.environment().read_secret(file).at(place)?),
            (password, None) => password.as_ref().map(|password| password.0.clone()),
        };
        place.expect(password.as_deref() != Some(""), "a file that is not empty")?;
        Ok(Self { username: username.clone(), password })
    }

    pub fn or(self, other: Self) -> Self {
        Self { username: self.username.or(other.username), password: self.password.or(other.password) }
    }
}

impl<'a> Url<'a> {
    pub fn split(text: &'a str) -> Result<Self, String> {
        if text.contains(char::is_control) {
            return Err("a URL cannot hold a line break or another control character".to_owned());
        }
        let (scheme, text) = text.split_once("://").unwrap_or(("", text));
        let (authority, rest) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        let (userinfo, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        let cut_short =
            rest.contains('@') && host_and_port(authority.rsplit(',').next().unwrap_or("")).is_err();
        if rest.contains('#') || (cut_short && !authority.is_empty()) {
            return Err("in a URL's password, write `/` as %2F, `?` as %3F and `#` as %23".to_owned());
        }
        let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
            Ok(text) => Ok(Some(text.into_owned()).filter(|text| !text.is_empty())),
            Err(_) => Err("the URL's credentials are not UTF-8 once decoded; write a `%` as %25".to_owned()),
        };
        let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let login = Login { username: decode(username)?, password: decode(password)? };
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        Ok(Self { scheme: scheme.to_lowercase(), login, authority, path, query })
    }

    /// The URL with its credentials fully encoded.
    pub fn join(&self) -> String {
        let encode = |text: &String| utf8_percent_encode(text, RESERVED).to_string();
        let username = self.login.username.as_ref().map(encode).unwrap_or_default();
        let userinfo = match &self.login.password {
            Some(password) => format!("{username}:{}@", encode(password)),
            None if username.is_empty() => username,
            None => username + "@",
        };
        format!("{}://{userinfo}{}{}{}", self.scheme, self.authority, self.path, self.query)
    }
}

/// Splits `host`, `host:port` or `[::1]:port`. An IPv6 host comes back without its brackets.
pub fn host_and_port(text: &str) -> Result<(&str, Option<u16>), String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    if host.is_empty() {
        return Err("the address has no host; expected host:port, as in 127.0.0.1:6380".to_owned());
    }
    if ::url::Host::parse_opaque(host).is_err() {
        return Err("the host is not valid; expected a name, an IPv4 address or an IPv6 address in brackets"
            .to_owned());
    }
    let port = port.map(str::parse).transpose().map_err(|_| "the port must be a number up to 65535")?;
    Ok((host.trim_matches(['[', ']']), port))
}

/// Encodes a variable that stands among a URL's credentials, where a `/`, an `@` or a `&` would cut them short.
pub fn insert_variable(before: &str, value: String, after: &str) -> String {
    let past_host = |text: &str| text.contains(['/', '?']);
    let in_userinfo =
        before.split_once("://").is_some_and(|(_, start)| !past_host(start)) && after.contains('@');
    let at_follows =
        after.split('@').next().is_some_and(|between| !past_host(between) || between.contains("${"));
    if (in_userinfo && at_follows) || before.ends_with("password=") {
        utf8_percent_encode(&value, RESERVED_IN_VARIABLE).to_string()
    } else {
        value
    }
}

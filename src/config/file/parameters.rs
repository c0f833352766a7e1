//! The query of a Redis or database URL. Each parameter that means something here is taken out, and the rest are ignored.

use percent_encoding::percent_decode_str;

use super::spelling::{boolean, one_of, squash};
use super::url::Login;

/// Parts of the names of parameters that secure a connection, none of which may be dropped with a mere warning.
const SECURITY_WORDS: &[&str] =
    &["ssl", "tls", "cert", "keystore", "truststore", "verify", "gssenc", "requireauth", "requirepeer"];

pub struct Parameters(Vec<Parameter>);

pub struct Parameter {
    /// As it was written.
    pub name: String,
    /// Decoded.
    pub value: String,
}

impl Parameter {
    pub fn flag(&self) -> Result<bool, String> {
        boolean(&self.value).ok_or_else(|| self.expected("`true` or `false`"))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let found = choices.iter().find(|(word, _)| squash(word) == squash(&self.value));
        let words: Vec<_> = choices.iter().map(|(word, _)| word).collect();
        found.map(|(_, meaning)| *meaning).ok_or_else(|| self.expected(&one_of(&words)))
    }

    pub fn expected(&self, what: &str) -> String {
        format!("the URL's parameter `{}` must be {what}", self.name)
    }

    fn secures_connection(&self) -> bool {
        let name = squash(&self.name);
        let harmless = match name.as_str() {
            "sslcompression" | "sslsni" | "uselibpqcompat" => true,
            // These can only relax the check of the host's name, which the proxy then makes all the same.
            "sslcheckhostname" | "disablesslhostnameverification" => true,
            "gssencmode" => self.value != "require",
            // The proxy speaks TLS 1.2 and 1.3 and nothing older.
            "enabledtlsprotocols" | "enabledsslprotocols" | "tlsversions" | "sslminprotocolversion" => {
                self.value != "TLSv1.3"
            }
            _ => false,
        };
        !harmless && SECURITY_WORDS.iter().any(|word| name.contains(word))
    }
}

impl Parameters {
    pub fn parse(query: &str) -> Result<Self, String> {
        // URLs that are copied from Java's XML files have their ampersands escaped.
        let query = query.replace("&amp;", "&");
        let parse = |pair: &str| {
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c));
            let (name, value) = match pair.split_once('=') {
                Some((name, value)) if is_name(name) => (name, value),
                None if pair == "ssl" => (pair, "true"),
                // It is not named, since it may be the end of a password.
                _ => return Err("a URL's parameters are NAME=VALUE; write a `&` within a value as %26"),
            };
            let value = percent_decode_str(value).decode_utf8();
            let value =
                value.map_err(|_| "a parameter of the URL is not UTF-8 once decoded; write a `%` as %25")?;
            Ok(Parameter { name: name.to_owned(), value: value.into_owned() })
        };
        Ok(Self(query.split('&').filter(|pair| !pair.is_empty()).map(parse).collect::<Result<_, _>>()?))
    }

    /// Takes every parameter for which `wanted` is true.
    pub fn take_all(&mut self, wanted: impl Fn(&Parameter) -> bool) -> Vec<Parameter> {
        self.0.extract_if(.., |parameter| wanted(parameter)).collect()
    }

    /// Takes a parameter by any of its names, in any case and with or without separators. As in the drivers, the last
    /// one counts. An empty one counts as none.
    pub fn take(&mut self, names: &[&str]) -> Option<Parameter> {
        let found =
            self.take_all(|parameter| names.iter().any(|name| squash(name) == squash(&parameter.name))).pop();
        found.filter(|parameter| !parameter.value.is_empty())
    }

    pub fn take_value(&mut self, names: &[&str]) -> Option<String> {
        self.take(names).map(|parameter| parameter.value)
    }

    pub fn take_flag(&mut self, names: &[&str]) -> Result<Option<bool>, String> {
        self.take(names).map(|parameter| parameter.flag()).transpose()
    }

    pub fn take_login(&mut self) -> Login {
        Login { username: self.take_value(&["user", "username"]), password: self.take_value(&["password"]) }
    }

    /// Gives a warning that names the parameters left, or an error if TLS would be weaker without one of them.
    pub fn ignore_rest(&self) -> Result<Option<String>, String> {
        if let Some(Parameter { name, .. }) = self.0.iter().find(|parameter| parameter.secures_connection()) {
            return Err(format!(
                "the URL's parameter `{name}` cannot be applied, and ignoring it could weaken the connection; remove \
                 it, and give any certificates as PEM files in `tls.ca_file`, `tls.cert_file` and `tls.key_file`"
            ));
        }
        let names: Vec<_> = self.0.iter().map(|parameter| format!("`{}`", parameter.name)).collect();
        Ok((!names.is_empty())
            .then(|| format!("these parameters of the URL are ignored: {}", names.join(", "))))
    }
}

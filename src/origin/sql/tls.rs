//! The TLS settings in a database URL, in PostgreSQL's and MySQL's spellings.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;

use crate::config::{self, ClientTls};
use crate::origin::SetupError;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    /// Encrypts if the server can, whatever its certificate.
    Prefer,
    /// Encrypts, whatever the certificate.
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Security {
    pub mode: Mode,
    pub files: ClientTls,
}

impl Security {
    /// Also returns the URL without these settings, which the drivers do not know.
    pub fn take_from(config: &config::Origin) -> Result<(Self, String), SetupError> {
        let url = config.url.expose();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut files, mut others) = (None, config.tls.clone(), Vec::new());
        let (mut cert, mut key) = files.identity.take().unzip();
        let mut system_cas = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match &*plain(name) {
                "sslmode" => mode = Some(Mode::parse(&value)?),
                "sslrootcert" if value == "system" => system_cas = true,
                "sslrootcert" | "sslca" => files.ca_file = Some(PathBuf::from(&*value)),
                "sslcert" => cert = Some(PathBuf::from(&*value)),
                "sslkey" => key = Some(PathBuf::from(&*value)),
                _ => others.push(pair),
            }
        }
        if cert.is_some() != key.is_some() {
            return Err(SetupError::Url("a client certificate and its key must be given together".into()));
        }
        files.identity = cert.zip(key);
        // Whoever names a CA means it to be checked.
        let mode = match (mode, system_cas || files.ca_file.is_some()) {
            (None, true) => Mode::VerifyFull,
            (Some(Mode::Require), true) => Mode::VerifyCa,
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        };
        let url =
            if others.is_empty() { address.to_owned() } else { format!("{address}?{}", others.join("&")) };
        Ok((Self { mode, files }, url))
    }

    pub fn client_config(&self) -> Result<ClientConfig, SetupError> {
        Ok(match self.mode {
            Mode::VerifyFull => self.files.build(),
            Mode::VerifyCa => self.files.build_for_any_host(),
            _ => ClientTls { verify: false, ..self.files.clone() }.build(),
        }?)
    }
}

impl Mode {
    fn parse(text: &str) -> Result<Self, SetupError> {
        match &*plain(text) {
            "disable" | "disabled" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "require" | "required" => Ok(Self::Require),
            "verifyca" => Ok(Self::VerifyCa),
            "verifyfull" | "verifyidentity" => Ok(Self::VerifyFull),
            _ => Err(SetupError::Url(format!(
                "unknown sslmode `{text}`; expected disable, prefer, require, verify-ca or verify-full"
            ))),
        }
    }
}

fn plain(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

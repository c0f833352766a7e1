//! What the checks of every section share: the files around the configuration, and the warnings so far.

use std::cell::RefCell;
use std::path::PathBuf;

use super::document::Document;
use super::fault::{Fault, Located, forbid};
use super::keys;
use super::setting::Setting;
use super::url::Login;
use super::variables::Environment;
use crate::config::{ClientTls, Secret};

pub const UNVERIFIED: &str = "the connection is encrypted, but the server's certificate is not checked";

pub struct Context<'a> {
    pub environment: &'a Environment<'a>,
    document: &'a Document,
    warnings: RefCell<Vec<Fault>>,
}

impl<'a> Context<'a> {
    pub fn new(environment: &'a Environment<'a>, document: &'a Document) -> Self {
        Self { environment, document, warnings: RefCell::default() }
    }

    pub fn warn(&self, fault: Fault) {
        self.warnings.borrow_mut().push(fault);
    }

    pub fn into_warnings(self) -> Vec<Fault> {
        self.warnings.into_inner()
    }

    /// The value with `***` for each variable, any of which could hold a secret. `None` if it has no variables.
    pub fn concealed(&self, value: &impl Located) -> Option<&str> {
        self.document.value_at(&value.span()?)?.concealed.as_deref()
    }

    /// The path of a certificate or key, which must exist.
    pub fn file(&self, value: &Setting<String>) -> Result<PathBuf, Fault> {
        let path = self.environment.watch(self.environment.folder().join(&**value));
        self.environment.check_file(&path).map_err(|error| value.fault(error.to_string()))?;
        Ok(path)
    }

    pub fn optional_file(&self, value: &Option<Setting<String>>) -> Result<Option<PathBuf>, Fault> {
        value.as_ref().map(|value| self.file(value)).transpose()
    }

    pub fn login(
        &self,
        username: &Option<Setting<String>>,
        password: &Option<Setting<Secret>>,
        password_file: &Option<Setting<String>>,
    ) -> Result<Login, Fault> {
        let password = match (password, password_file) {
            (Some(_), Some(file)) => return Err(file.fault("give the password or its file, not both")),
            (None, Some(file)) => match self.environment.read_secret(file) {
                Ok(text) if text.is_empty() => return Err(file.fault("the password file is empty")),
                text => Some(text.map_err(|error| file.fault(error.to_string()))?),
            },
            (password, None) => password.as_ref().map(|password| password.expose().to_owned()),
        };
        Ok(Login { username: username.as_deref().cloned(), password })
    }

    pub fn client_tls(&self, tls: &keys::ClientTls) -> Result<ClientTls, Fault> {
        match (&tls.cert_file, &tls.key_file) {
            (cert, None) => forbid(&[cert], "needs `key_file`")?,
            (None, key) => forbid(&[key], "needs `cert_file`")?,
            _ => {}
        }
        if let Some(name) = &tls.server_name {
            rustls::pki_types::ServerName::try_from(name.as_str())
                .map_err(|_| name.expected("a host name, without a port"))?;
        }
        if !*tls.verify {
            forbid(&[&tls.ca_file], "would have no effect, since `verify` is false")?;
            self.warn(tls.verify.fault(format!("`verify` is false: {UNVERIFIED}")));
        }
        Ok(ClientTls {
            ca_file: self.optional_file(&tls.ca_file)?,
            identity: self.optional_file(&tls.cert_file)?.zip(self.optional_file(&tls.key_file)?),
            server_name: tls.server_name.as_deref().cloned(),
            verify: *tls.verify,
        })
    }
}

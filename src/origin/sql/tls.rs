//! The TLS settings in a database URL, in PostgreSQL's and MySQL's spellings.

use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::{self, ClientTls, root_store};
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
        let roots = match self.mode {
            Mode::VerifyFull => return Ok(self.files.build()?),
            Mode::VerifyCa => Some(root_store(self.files.authorities()?)),
            _ => None,
        };
        let mut config = self.files.build_trusting(RootCertStore::empty())?;
        let algorithms = config.crypto_provider().signature_verification_algorithms;
        config.dangerous().set_certificate_verifier(Arc::new(AnyName { roots, algorithms }));
        Ok(config)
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

/// Accepts a certificate for any host name; without `roots`, from any issuer too.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let cert = ParsedCertificate::try_from(cert)?;
            verify_server_cert_signed_by_trust_anchor(&cert, roots, intermediates, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! From certificate and key files to rustls configurations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::{ClientTls, ListenerTls};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0} holds no {1} in PEM form")]
    NotPem(PathBuf, &'static str),
    #[error("{0} holds no usable CA certificate")]
    BadCa(PathBuf),
    #[error("cannot use the certificate {0} with the key {1}: {2}")]
    BadIdentity(PathBuf, PathBuf, Box<rustls::Error>),
    #[error("this system has no CA certificates; install ca-certificates or set `ca_file`")]
    NoSystemCas,
    #[error("cannot set up TLS: {0}")]
    Rustls(#[from] rustls::Error),
}

impl ClientTls {
    pub fn build(&self) -> Result<ClientConfig, TlsError> {
        self.build_trusting(root_store(self.authorities()?))
    }

    /// As [`Self::build`], with `roots` in place of the configured CAs.
    pub fn build_trusting(&self, roots: RootCertStore) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        match &self.identity {
            Some((cert, key)) => identify(cert, key, |chain, key| builder.with_client_auth_cert(chain, key)),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// The CAs of `ca_file`, else the system's. Never empty.
    pub fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match &self.ca_file {
            Some(path) => read_authorities(path),
            None => usable(rustls_native_certs::load_native_certs().certs).ok_or(TlsError::NoSystemCas),
        }
    }
}

impl ListenerTls {
    pub fn build(&self) -> Result<ServerConfig, TlsError> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca_file {
            Some(path) => {
                let roots = Arc::new(root_store(read_authorities(path)?));
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(|_| TlsError::BadCa(path.clone()))?)
            }
            None => builder.with_no_client_auth(),
        };
        identify(&self.cert_file, &self.key_file, |chain, key| builder.with_single_cert(chain, key))
    }
}

pub fn root_store(authorities: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    roots
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn identify<T>(
    cert: &Path,
    key: &Path,
    finish: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<T, TlsError> {
    let chain = read_pem(cert, "certificate")?;
    let private = read_pem(key, "unencrypted private key")?.swap_remove(0);
    finish(chain, private).map_err(|cause| TlsError::BadIdentity(cert.into(), key.into(), cause.into()))
}

fn read_authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    usable(read_pem(path, "certificate")?).ok_or_else(|| TlsError::BadCa(path.into()))
}

/// Bundles often carry an ancient certificate that rustls cannot parse; it must not spoil the rest.
fn usable(mut certs: Vec<CertificateDer<'static>>) -> Option<Vec<CertificateDer<'static>>> {
    certs.retain(|cert| RootCertStore::empty().add(cert.clone()).is_ok());
    (!certs.is_empty()).then_some(certs)
}

/// At least one item. The parser's own errors are dropped because they can quote a line of a key.
fn read_pem<T: PemObject>(path: &Path, what: &'static str) -> Result<Vec<T>, TlsError> {
    let bytes = std::fs::read(path).map_err(|cause| TlsError::Unreadable(path.into(), cause))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let items: Result<Vec<T>, pem::Error> = T::pem_slice_iter(text).collect();
    items.ok().filter(|items| !items.is_empty()).ok_or_else(|| TlsError::NotPem(path.into(), what))
}

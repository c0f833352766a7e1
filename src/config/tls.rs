//! From certificate and key files to rustls configurations.

mod algorithms;
mod cause;
mod certificate;
mod verifier;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use self::certificate::Certificate;
use self::verifier::{Trust, Verifier};
use super::{ClientTls, ListenerTls, SslMode};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} holds no {1} in PEM form")]
    NotPem(PathBuf, &'static str),
    #[error("{0} holds no usable CA certificate")]
    BadCa(PathBuf),
    #[error("cannot use the certificate {0} with the key {1}: {2}")]
    BadIdentity(PathBuf, PathBuf, &'static str),
    #[error("this system has no CA certificates; install ca-certificates or set `ca_file`")]
    NoSystemCas,
    #[error("cannot set up TLS: {0}")]
    Rustls(#[from] rustls::Error),
}

impl TlsError {
    /// The cause in words, if `error` comes from a TLS connection.
    pub fn cause_of(error: &io::Error) -> Option<String> {
        let inner = error.get_ref()?;
        inner.downcast_ref().map(cause::describe).or_else(|| Self::cause_of(inner.downcast_ref()?))
    }

    /// The same error, with the cause in words if it comes from a TLS connection.
    pub fn reword(error: io::Error) -> io::Error {
        Self::cause_of(&error).map(|cause| io::Error::new(error.kind(), cause)).unwrap_or(error)
    }
}

impl ClientTls {
    /// Checks the certificate's issuer and host, unless `verify` is off.
    pub fn build(&self) -> Result<ClientConfig, TlsError> {
        self.build_for(SslMode::VerifyFull)
    }

    /// Checks as much as `mode` asks for, unless `verify` is off.
    pub fn build_for(&self, mode: SslMode) -> Result<ClientConfig, TlsError> {
        if !self.verify || mode < SslMode::VerifyCa {
            return self.build_trusting(None);
        }
        let named = self.ca_file.as_deref().map(read_authorities).transpose()?;
        let roots =
            root_store(named.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs));
        if roots.is_empty() {
            return Err(TlsError::NoSystemCas);
        }
        let checks_host = mode == SslMode::VerifyFull;
        self.build_trusting(Some(Trust { roots, named: named.unwrap_or_default(), checks_host }))
    }

    /// Refuses every server, and so needs no CA certificates.
    pub fn build_trusting_nobody(&self) -> Result<ClientConfig, TlsError> {
        self.build_trusting(Some(Trust {
            roots: RootCertStore::empty(),
            named: Vec::new(),
            checks_host: true,
        }))
    }

    fn build_trusting(&self, trust: Option<Trust>) -> Result<ClientConfig, TlsError> {
        let provider = provider();
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some((cert, key)) => builder.with_client_cert_resolver(read_identity(cert, key)?),
            None => builder.with_no_client_auth(),
        })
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
        Ok(builder.with_cert_resolver(read_identity(&self.cert_file, &self.key_file)?))
    }
}

fn root_store(authorities: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    roots
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    let provider = ring::default_provider();
    let signature_verification_algorithms = algorithms::extend(provider.signature_verification_algorithms);
    Arc::new(CryptoProvider { signature_verification_algorithms, ..provider })
}

fn read_identity(cert: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let unusable = |cause| TlsError::BadIdentity(cert.into(), key.into(), cause);
    let chain: Vec<CertificateDer> = read_pem(cert, "certificate")?;
    let private: PrivateKeyDer = read_pem(key, "unencrypted private key")?.swap_remove(0);
    let private = provider().key_provider.load_private_key(private);
    let private = private
        .map_err(|_| unusable("the key must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"))?;
    // rustls would make this comparison, but cannot read a certificate of version 1.
    let certificate = Certificate::parse(&chain[0]).map_err(|_| unusable("the certificate is malformed"))?;
    if private.public_key().is_some_and(|public| public != certificate.public_key()) {
        return Err(unusable("the certificate is for another key"));
    }
    Ok(Arc::new(CertifiedKey::new(chain, private).into()))
}

/// Bundles often carry an ancient certificate that rustls cannot parse; it must not spoil the rest.
fn read_authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let mut certs: Vec<CertificateDer> = read_pem(path, "certificate")?;
    certs.retain(|cert| RootCertStore::empty().add(cert.clone()).is_ok());
    if certs.is_empty() { Err(TlsError::BadCa(path.into())) } else { Ok(certs) }
}

/// At least one item. The parser's own errors are dropped because they can quote a line of a key.
fn read_pem<T: PemObject>(path: &Path, what: &'static str) -> Result<Vec<T>, TlsError> {
    let bytes = std::fs::read(path).map_err(|cause| TlsError::Unreadable(path.into(), cause))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let items: Result<Vec<T>, pem::Error> = T::pem_slice_iter(text).collect();
    items.ok().filter(|items| !items.is_empty()).ok_or_else(|| TlsError::NotPem(path.into(), what))
}

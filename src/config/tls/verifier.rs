//! Judges a server's certificate as curl, psql and the mysql client do.
//!
//! rustls follows the rules of the public web. Private servers often break three of them, and the databases' own
//! manuals tell their readers to: the certificate is its own CA, or is of X.509 version 1, or names its host only
//! as its common name. Each is accepted here, but only under a CA that the user named.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

#[derive(Debug)]
pub struct Verifier {
    /// `None` accepts any certificate.
    pub trust: Option<Trust>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct Trust {
    pub roots: RootCertStore,
    /// The certificates of `ca_file`. It is empty when the roots are the system's.
    pub named: Vec<CertificateDer<'static>>,
    pub checks_host: bool,
}

impl Verifier {
    fn check_issuer(
        &self,
        trust: &Trust,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if trust.named.contains(der) {
            return Certificate::parse(der)?.check_dates(now);
        }
        if let Some(old) = version_1(der) {
            let mut authorities =
                trust.named.iter().filter_map(|authority| Certificate::parse(authority).ok());
            if !authorities.any(|authority| authority.has_issued(&old)) {
                return Err(CertificateError::UnknownIssuer.into());
            }
            return old.check_dates(now);
        }
        let parsed = ParsedCertificate::try_from(der)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trust.roots,
            intermediates,
            now,
            self.algorithms.all,
        )
    }
}

impl Trust {
    fn check_host(&self, der: &CertificateDer, host: &ServerName) -> Result<(), Error> {
        let without_hosts = Certificate::parse(der).ok().filter(|parsed| !parsed.lists_hosts());
        match without_hosts {
            // The user named this very certificate, and it claims no host that could be the wrong one.
            Some(_) if self.named.contains(der) => Ok(()),
            Some(parsed) if !self.named.is_empty() && parsed.has_common_name(&host.to_str()) => Ok(()),
            Some(_) => Err(CertificateError::NotValidForName.into()),
            None => verify_server_name(&ParsedCertificate::try_from(der)?, host),
        }
    }
}

/// The certificate, if it is of the version that rustls cannot read.
fn version_1<'a>(der: &'a CertificateDer) -> Option<Certificate<'a>> {
    Certificate::parse(der).ok().filter(Certificate::is_version_1)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            self.check_issuer(trust, der, intermediates, now)?;
            if trust.checks_host {
                trust.check_host(der, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(old) = version_1(der) else {
            return verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        let fitting = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = fitting.flat_map(|(_, algorithms)| *algorithms);
        let key = old.public_key();
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        match algorithms
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1(der) {
            Some(old) => {
                verify_tls13_signature_with_raw_key(message, &old.public_key(), signed, &self.algorithms)
            }
            None => verify_tls13_signature(message, der, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

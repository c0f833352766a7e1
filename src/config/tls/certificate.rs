//! The parts of a certificate that rustls does not show, or cannot read in version 1.

use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, Error};
use x509_cert::Version;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Any, Decode, Encode};

pub struct Certificate {
    parsed: x509_cert::Certificate,
    public_key: SubjectPublicKeyInfoDer<'static>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Result<Self, Error> {
        let unreadable = |_| CertificateError::BadEncoding;
        let parsed = x509_cert::Certificate::from_der(der).map_err(unreadable)?;
        let public_key = parsed.tbs_certificate.subject_public_key_info.to_der().map_err(unreadable)?.into();
        Ok(Self { parsed, public_key })
    }

    pub fn public_key(&self) -> &SubjectPublicKeyInfoDer<'static> {
        &self.public_key
    }

    pub fn is_version_1(&self) -> bool {
        self.parsed.tbs_certificate.version == Version::V1
    }

    /// Whether it has alternative names. Its common name then does not count as a host.
    pub fn lists_hosts(&self) -> bool {
        self.has_extension(rfc5280::ID_CE_SUBJECT_ALT_NAME)
    }

    pub fn has_common_name(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let attributes = self.parsed.tbs_certificate.subject.0.iter().flat_map(|names| names.0.iter());
        attributes.filter(|attribute| attribute.oid == rfc4519::CN).any(|attribute| {
            let is_named = |name: &str| attribute.value.value().eq_ignore_ascii_case(name.as_bytes());
            is_named(host) || wildcard.as_deref().is_some_and(is_named)
        })
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = self.parsed.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }

    /// Whether this CA signed `other`. A CA that is limited to some names never counts, as nothing here checks them.
    pub fn has_issued(&self, other: &Self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let x509_cert::Certificate { tbs_certificate, signature_algorithm, signature } = &other.parsed;
        let (Ok(message), Ok(used)) = (tbs_certificate.to_der(), Any::encode_from(signature_algorithm))
        else {
            return false;
        };
        let mut fitting =
            algorithms.iter().filter(|algorithm| *algorithm.signature_alg_id() == *used.value());
        tbs_certificate.issuer == self.parsed.tbs_certificate.subject
            && !self.has_extension(rfc5280::ID_CE_NAME_CONSTRAINTS)
            && fitting.any(|algorithm| self.has_signed(*algorithm, &message, signature.raw_bytes()))
    }

    pub fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = webpki::RawPublicKeyEntity::try_from(&self.public_key);
        key.and_then(|key| key.verify_signature(algorithm, message, signature)).is_ok()
    }

    fn has_extension(&self, id: ObjectIdentifier) -> bool {
        self.parsed.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == id)
    }
}

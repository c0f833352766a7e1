//! The parts of a certificate that rustls does not show, or cannot read in version 1.

use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, Error};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{X509Certificate, X509Version, parse_x509_certificate};

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer) -> Result<Self, Error> {
        Ok(Self(parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?.1))
    }

    pub fn public_key(&self) -> SubjectPublicKeyInfoDer<'_> {
        self.0.public_key().raw.into()
    }

    pub fn is_version_1(&self) -> bool {
        self.0.version == X509Version::V1
    }

    /// Whether it has alternative names. Its common name then does not count as a host.
    pub fn lists_hosts(&self) -> bool {
        !matches!(self.0.subject_alternative_name(), Ok(None))
    }

    pub fn has_common_name(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        self.0.subject.iter_common_name().any(|common_name| {
            let is_named = |name: &str| common_name.as_slice().eq_ignore_ascii_case(name.as_bytes());
            is_named(host) || wildcard.as_deref().is_some_and(is_named)
        })
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        match now.as_secs() as i64 {
            now if now < self.0.validity.not_before.timestamp() => Err(CertificateError::NotValidYet.into()),
            now if now > self.0.validity.not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    /// Whether this CA signed `other`. A CA that is limited to some names never counts, as nothing here checks them.
    /// Nor does SHA-1, which the library would accept.
    pub fn has_issued(&self, other: &Self) -> bool {
        other.0.issuer == self.0.subject
            && matches!(self.0.name_constraints(), Ok(None))
            && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(other.0.signature_algorithm.oid())
            && other.0.verify_signature(Some(self.0.public_key())).is_ok()
    }
}

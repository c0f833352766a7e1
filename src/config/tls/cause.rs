//! Why a TLS handshake failed, in words. For most causes rustls prints the name of an enum's variant.

use rustls::AlertDescription as Alert;
use rustls::{CertificateError, Error};

/// Names no host, since clients may see it.
pub fn describe(error: &Error) -> String {
    let cause = match error {
        Error::InvalidCertificate(error) => {
            return format!("invalid peer certificate: {}", certificate(error));
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server requires a client certificate; set `tls.cert_file` and `tls.key_file`"
        }
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => "the server does not accept the client certificate",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity) => {
            "the server shares no TLS cipher with the proxy, has a kind of key that the proxy does not know, \
             or requires a client certificate"
        }
        Error::AlertReceived(Alert::ProtocolVersion) | Error::PeerIncompatible(_) => {
            "the server does not offer TLS 1.2 or 1.3 with a modern cipher"
        }
        Error::AlertReceived(Alert::UnrecognisedName) => "the server has no certificate for this host",
        Error::InvalidMessage(_) => "the server's answer is not TLS; its port may be for plain connections",
        other => return other.to_string(),
    };
    cause.to_owned()
}

fn certificate(error: &CertificateError) -> &'static str {
    use CertificateError::*;
    match error {
        UnknownIssuer => "no trusted CA issued it; name its CA in `tls.ca_file`",
        NotValidForName | NotValidForNameContext { .. } => "certificate not valid for this host",
        Expired | ExpiredContext { .. } => "it has expired",
        NotValidYet | NotValidYetContext { .. } => "it is not valid yet",
        BadSignature => {
            "its signature is not that of the trusted CA, or its key is weaker than RSA with 2,048 bits"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => "it was not issued for use by a server",
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "it is signed with an algorithm that is not supported, such as SHA-1"
        }
        Other(other) if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) => {
            "it is self-signed or a CA's own; to trust it, name that same certificate in `tls.ca_file`"
        }
        _ => "it is malformed, or it or its chain breaks the rules for certificates",
    }
}

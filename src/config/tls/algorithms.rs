//! Lets rustls check the signatures of P-521 keys, which ring does not know, by the p521 crate.

use std::sync::OnceLock;

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use ring::digest;
use rustls::SignatureScheme;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id};

/// The first is the one of a handshake. A CA may sign with any.
static P521: [&dyn SignatureVerificationAlgorithm; 3] = [
    &EcdsaP521(alg_id::ECDSA_SHA512, &digest::SHA512),
    &EcdsaP521(alg_id::ECDSA_SHA384, &digest::SHA384),
    &EcdsaP521(alg_id::ECDSA_SHA256, &digest::SHA256),
];

/// ring's algorithms, and those of P-521.
pub fn extend(ring: WebPkiSupportedAlgorithms) -> WebPkiSupportedAlgorithms {
    static EXTENDED: OnceLock<WebPkiSupportedAlgorithms> = OnceLock::new();
    *EXTENDED.get_or_init(|| WebPkiSupportedAlgorithms {
        all: [ring.all, &P521].concat().leak(),
        mapping: [ring.mapping, &[(SignatureScheme::ECDSA_NISTP521_SHA512, &P521[..1])]].concat().leak(),
    })
}

#[derive(Debug)]
struct EcdsaP521(AlgorithmIdentifier, &'static digest::Algorithm);

impl SignatureVerificationAlgorithm for EcdsaP521 {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.1, message);
        let verify = || {
            VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash.as_ref(), &Signature::from_der(signature)?)
        };
        verify().map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

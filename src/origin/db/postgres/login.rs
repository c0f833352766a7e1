//! Proves who the proxy is, by SCRAM, MD5 or a plain password.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;
use ring::digest;
use x509_parser::oid_registry as oid;
use x509_parser::signature_algorithm::SignatureAlgorithm;

use super::message::receive;
use crate::config::{ChannelBinding as Binding, Database};
use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;

/// postgres-protocol refuses this many, so that a false server cannot keep a thread busy.
const TOO_MANY_ITERATIONS: u32 = 100_001;

/// Answers the server's reply to the start-up message.
pub async fn authenticate(transport: &mut Transport, user: &str, database: &Database) -> Result<(), DbError> {
    match receive(transport).await? {
        Message::AuthenticationSasl(offer) => scram(transport, database, &offer).await?,
        _ if database.channel_binding == Binding::Require => return Err(unbound()),
        Message::AuthenticationOk => return Ok(()),
        Message::AuthenticationCleartextPassword => {
            frontend::password_message(password(database)?, transport.output())?
        }
        Message::AuthenticationMd5Password(body) => {
            let hash = md5_hash(user.as_bytes(), password(database)?, body.salt());
            frontend::password_message(hash.as_bytes(), transport.output())?;
        }
        _ => {
            return Err(DbError::unsuitable(
                "the server asks for a login other than by password or certificate",
            ));
        }
    }
    transport.flush().await?;
    match receive(transport).await? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(DbError::Unexpected),
    }
}

/// Channel binding ties the login to the TLS connection, which exposes anyone who sits in between.
async fn scram(
    transport: &mut Transport,
    database: &Database,
    offer: &AuthenticationSaslBody,
) -> Result<(), DbError> {
    let is_offered = offer.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS))?;
    let certificate = transport.certificate().filter(|_| database.channel_binding != Binding::Disable);
    let (mechanism, binding) = match certificate.map(|der| end_point_hash(der)) {
        Some(Some(hash)) if is_offered => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
        Some(None) if is_offered && database.channel_binding == Binding::Require => {
            return Err(DbError::unsuitable(
                "channel_binding=require needs a certificate that is signed with SHA-1, SHA-256, SHA-384 or SHA-512",
            ));
        }
        _ if database.channel_binding == Binding::Require => return Err(unbound()),
        // This tells a server whose offer was removed on the way that we could have taken it.
        Some(Some(_)) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
        _ => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    };
    let mut scram = ScramSha256::new(password(database)?, binding);
    frontend::sasl_initial_response(mechanism, scram.message(), transport.output())?;
    transport.flush().await?;
    let Message::AuthenticationSaslContinue(challenge) = receive(transport).await? else {
        return Err(DbError::Unexpected);
    };
    let text = String::from_utf8_lossy(challenge.data());
    if let Some(count @ TOO_MANY_ITERATIONS..) = text.rsplit_once(",i=").and_then(|it| it.1.parse().ok()) {
        return Err(DbError::unsuitable(format!(
            "the password is stored with {count} SCRAM iterations, and the proxy takes at most 100000; \
                 set it again after `SET scram_iterations = 100000`"
        )));
    }
    scram.update(challenge.data())?;
    frontend::sasl_response(scram.message(), transport.output())?;
    transport.flush().await?;
    let Message::AuthenticationSaslFinal(proof) = receive(transport).await? else {
        return Err(DbError::Unexpected);
    };
    Ok(scram.finish(proof.data())?)
}

fn password(database: &Database) -> Result<&[u8], DbError> {
    let password = database.password.as_ref().map(|password| password.expose().as_bytes());
    password.ok_or_else(|| DbError::unsuitable("the server asks for a password, and none is set"))
}

fn unbound() -> DbError {
    DbError::unsuitable(
        "channel_binding=require needs a SCRAM login over TLS, which the server does not offer",
    )
}

/// The certificate's hash by RFC 5929, if its signature names a hash function that is defined there.
fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let named = match SignatureAlgorithm::try_from(&certificate.signature_algorithm) {
        Ok(SignatureAlgorithm::RSASSA_PSS(params)) => params.hash_algorithm_oid().to_owned(),
        _ => certificate.signature_algorithm.algorithm.to_owned(),
    };
    // RFC 5929 takes SHA-256 in the place of SHA-1.
    let hashes = [
        (&digest::SHA256, &[oid::OID_PKCS1_SHA1WITHRSA, oid::OID_HASH_SHA1][..]),
        (
            &digest::SHA256,
            &[oid::OID_PKCS1_SHA256WITHRSA, oid::OID_SIG_ECDSA_WITH_SHA256, oid::OID_NIST_HASH_SHA256],
        ),
        (
            &digest::SHA384,
            &[oid::OID_PKCS1_SHA384WITHRSA, oid::OID_SIG_ECDSA_WITH_SHA384, oid::OID_NIST_HASH_SHA384],
        ),
        (
            &digest::SHA512,
            &[oid::OID_PKCS1_SHA512WITHRSA, oid::OID_SIG_ECDSA_WITH_SHA512, oid::OID_NIST_HASH_SHA512],
        ),
    ];
    let (algorithm, _) = hashes.iter().find(|(_, names)| names.contains(&named))?;
    Some(digest::digest(algorithm, der).as_ref().to_vec())
}

//! Proves who the proxy is, by SCRAM, MD5 or a plain password.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;
use ring::digest;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use super::channel::Channel;
use crate::config::{ChannelBinding as Binding, Database, Secret};
use crate::origin::db::error::DbError;
use crate::origin::error::SetupError;

pub struct Login {
    username: String,
    password: Option<Secret>,
    /// Whether the login is tied to the TLS connection, which exposes anyone who sits in between.
    binding: Binding,
}

impl Login {
    pub fn new(database: &Database) -> Result<Self, SetupError> {
        let username = database.username.clone().or_else(|| whoami::username().ok());
        Ok(Self {
            username: username.ok_or_else(|| SetupError::Url("it names no user".into()))?,
            password: database.password.clone(),
            binding: database.channel_binding,
        })
    }

    pub fn username(&self) -> &str {
        &self.username
    }

    /// Answers the server's reply to the start-up message.
    pub async fn authenticate(&self, channel: &mut Channel) -> Result<(), DbError> {
        match channel.receive().await? {
            Message::AuthenticationSasl(offer) => self.scram(channel, &offer).await?,
            _ if self.binding == Binding::Require => return Err(unbound()),
            Message::AuthenticationOk => return Ok(()),
            Message::AuthenticationCleartextPassword => {
                frontend::password_message(self.password()?, channel.output())?
            }
            Message::AuthenticationMd5Password(body) => {
                let hash = md5_hash(self.username.as_bytes(), self.password()?, body.salt());
                frontend::password_message(hash.as_bytes(), channel.output())?;
            }
            _ => {
                return Err(DbError::unsuitable(
                    "the server asks for a login other than by password or certificate",
                ));
            }
        }
        channel.flush().await?;
        match channel.receive().await? {
            Message::AuthenticationOk => Ok(()),
            _ => Err(DbError::Unexpected),
        }
    }

    async fn scram(&self, channel: &mut Channel, offer: &AuthenticationSaslBody) -> Result<(), DbError> {
        let is_offered = offer.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS))?;
        let certificate = channel.transport().certificate().filter(|_| self.binding != Binding::Disable);
        let (mechanism, binding) = match certificate.and_then(|der| end_point_hash(der)) {
            Some(hash) if is_offered => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
            _ if self.binding == Binding::Require => return Err(unbound()),
            // This tells a server whose offer was removed on the way that we could have taken it.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let mut scram = ScramSha256::new(self.password()?, binding);
        frontend::sasl_initial_response(mechanism, scram.message(), channel.output())?;
        channel.flush().await?;
        let Message::AuthenticationSaslContinue(challenge) = channel.receive().await? else {
            return Err(DbError::Unexpected);
        };
        scram.update(challenge.data())?;
        frontend::sasl_response(scram.message(), channel.output())?;
        channel.flush().await?;
        let Message::AuthenticationSaslFinal(proof) = channel.receive().await? else {
            return Err(DbError::Unexpected);
        };
        Ok(scram.finish(proof.data())?)
    }

    fn password(&self) -> Result<&[u8], DbError> {
        let password = self.password.as_ref().map(|password| password.expose().as_bytes());
        password.ok_or_else(|| DbError::unsuitable("the server asks for a password, and none is set"))
    }
}

fn unbound() -> DbError {
    DbError::unsuitable(
        "channel_binding=require needs a SCRAM login over TLS, which the server does not offer",
    )
}

/// The certificate's hash by RFC 5929, if its signature names a hash function that is defined there.
fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    let algorithm = match x509_cert::Certificate::from_der(der).ok()?.signature_algorithm.oid {
        rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => &digest::SHA256,
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => &digest::SHA384,
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, der).as_ref().to_vec())
}

//! Proves who the proxy is, by whichever authentication plugin the user has.

use mysql_common::packets::AuthPlugin;

use super::channel::{Channel, END, OK};
use crate::config::{Database, Secret};
use crate::origin::db::error::DbError;

/// Begins a packet that carries a plugin's own data.
const MORE_DATA: u8 = 0x01;
/// What `caching_sha2_password` says when the server has no cached hash and needs the password itself.
const NEEDS_PASSWORD: [u8; 2] = [MORE_DATA, 0x04];
/// How `caching_sha2_password` and `sha256_password` ask for the server's public key.
const CACHING_KEY_REQUEST: u8 = 0x02;
const SHA256_KEY_REQUEST: u8 = 0x01;
const SHA256_PASSWORD: &[u8] = b"sha256_password";
/// MySQL's plugins follow their nonce with a zero that is no part of it. MariaDB's own use 32 bytes and no zero.
const MYSQL_NONCE: usize = 20;

pub struct Login {
    password: Secret,
    allows_cleartext: bool,
}

impl Login {
    pub fn new(database: &Database) -> Self {
        Self {
            password: database.password.clone().unwrap_or(Secret::new("")),
            allows_cleartext: database.cleartext_password,
        }
    }

    /// The answer to `nonce`. It is empty for a user without a password.
    pub fn scramble(&self, plugin: &AuthPlugin, nonce: &[u8]) -> Vec<u8> {
        plugin.gen_data(Some(self.password.expose()), nonce).map_or(Vec::new(), |data| data.to_vec())
    }

    /// Goes on from the first answer to `nonce` until the server accepts. It may change the plugin on the way.
    pub async fn authenticate(&self, channel: &mut Channel, mut nonce: Vec<u8>) -> Result<(), DbError> {
        loop {
            match &*channel.receive().await? {
                [OK, ..] => return Ok(()),
                [END, request @ ..] => {
                    let mut parts = request.splitn(2, |byte| *byte == 0);
                    let plugin = AuthPlugin::from_bytes(parts.next().unwrap_or_default());
                    nonce = parts.next().unwrap_or_default().to_vec();
                    if nonce.len() == MYSQL_NONCE + 1 {
                        nonce.pop();
                    }
                    self.switch_to(plugin, channel, &nonce).await?;
                }
                packet if packet == NEEDS_PASSWORD => {
                    self.send_password(channel, &nonce, CACHING_KEY_REQUEST).await?
                }
                [MORE_DATA, ..] => {}
                _ => return Err(DbError::Unexpected),
            }
        }
    }

    async fn switch_to(
        &self,
        mut plugin: AuthPlugin<'_>,
        channel: &mut Channel,
        nonce: &[u8],
    ) -> Result<(), DbError> {
        match &plugin {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password | AuthPlugin::Ed25519 => {}
            AuthPlugin::MariadbParsec { .. } => {
                // An empty packet asks for the salt.
                channel.reply(&[]).await?;
                let salt = channel.receive().await?;
                plugin
                    .read_add_data(salt.strip_prefix(&[MORE_DATA]).unwrap_or(&salt))
                    .ok_or(DbError::Unexpected)?;
            }
            AuthPlugin::MysqlClearPassword if self.allows_cleartext => {
                return channel.reply(&self.terminated()).await;
            }
            AuthPlugin::MysqlClearPassword => {
                return Err(DbError::unsuitable(
                    "the server asks for the password in clear text; to allow that, add enable_cleartext_plugin=true to the URL",
                ));
            }
            AuthPlugin::Other(name) if **name == *SHA256_PASSWORD => {
                return self.send_password(channel, nonce, SHA256_KEY_REQUEST).await;
            }
            other => {
                let name = String::from_utf8_lossy(other.as_bytes());
                return Err(DbError::unsuitable(format!(
                    "the authentication plugin `{name}` is not supported"
                )));
            }
        }
        channel.reply(&self.scramble(&plugin, nonce)).await
    }

    /// Sends the password itself: as it is where nobody can listen, and otherwise under the server's RSA key.
    async fn send_password(
        &self,
        channel: &mut Channel,
        nonce: &[u8],
        key_request: u8,
    ) -> Result<(), DbError> {
        let transport = channel.transport();
        // Of the two plugins, only the newer one trusts a Unix socket.
        let is_private =
            transport.certificate().is_some() || (transport.is_local() && key_request == CACHING_KEY_REQUEST);
        if is_private || self.password.expose().is_empty() {
            return channel.reply(&self.terminated()).await;
        }
        channel.reply(&[key_request]).await?;
        let key = channel.receive().await?;
        let mixed: Vec<_> =
            self.terminated().iter().zip(nonce.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        // The library panics on a malformed key or too long a password. A task of its own turns that into an error.
        let encrypted =
            tokio::task::spawn_blocking(move || mysql_common::crypto::encrypt(&mixed, &key)).await;
        let encrypted = encrypted
            .map_err(|_| DbError::unsuitable("the server's RSA key cannot carry the password; use TLS"))?;
        channel.reply(&encrypted).await
    }

    fn terminated(&self) -> Vec<u8> {
        [self.password.expose().as_bytes(), &[0]].concat()
    }
}

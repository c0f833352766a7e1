//! Proves who the proxy is, by whichever authentication plugin the user has. The plugins are mysql_common's.

use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context, Response};
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest};

use super::channel::{Channel, END, OK, decode};
use crate::config::Database;
use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;

/// Begins a packet that carries a plugin's own data.
const MORE_DATA: u8 = 0x01;

/// One plugin's exchange with the server.
pub struct Login<'a> {
    database: &'a Database,
    plugin: AuthProc,
    nonce: Vec<u8>,
}

impl<'a> Login<'a> {
    pub fn new(database: &'a Database, plugin: &AuthPlugin, nonce: &[u8]) -> Result<Self, DbError> {
        if *plugin == AuthPlugin::MysqlClearPassword && !database.cleartext_password {
            return Err(DbError::unsuitable(
                "the server asks for the password in clear text; to allow that, add enable_cleartext_plugin=true to the URL",
            ));
        }
        // Whoever sees an answer of the old plugin can work out the password's hash.
        let known = AuthProc::init(plugin).ok().filter(|_| *plugin != AuthPlugin::MysqlOldPassword);
        let name = String::from_utf8_lossy(plugin.as_bytes());
        let unknown = || DbError::unsuitable(format!("the authentication plugin `{name}` is not supported"));
        Ok(Self { database, plugin: known.ok_or_else(unknown)?, nonce: nonce.to_vec() })
    }

    /// The plugin's next step. Its first challenge is the nonce.
    pub fn answer(&mut self, challenge: &[u8], transport: &Transport) -> Result<Response, DbError> {
        let facts = Facts { database: self.database, nonce: &self.nonce, transport };
        let answer = self.plugin.run(facts, challenge);
        answer.map_err(|cause| DbError::unsuitable(format!("the login failed: {cause}")))
    }

    /// Goes on from the first answer until the server accepts. It may change the plugin on the way.
    pub async fn finish(mut self, channel: &mut Channel) -> Result<(), DbError> {
        loop {
            let packet = channel.receive().await?;
            let challenge = match &*packet {
                [OK, ..] => return Ok(()),
                [END, ..] => {
                    let request: AuthSwitchRequest = decode(&packet, ())?;
                    self = Self::new(self.database, &request.auth_plugin(), request.plugin_data())?;
                    self.nonce.clone()
                }
                [MORE_DATA, data @ ..] | data => data.to_vec(),
            };
            if let Some(answer) = self.answer(&challenge, &channel.transport)?.data() {
                channel.reply(answer).await?;
            }
        }
    }
}

/// What a plugin asks about the login.
struct Facts<'a> {
    database: &'a Database,
    nonce: &'a [u8],
    transport: &'a Transport,
}

impl Context for Facts<'_> {
    fn pass(&self) -> &[u8] {
        self.database.password.as_ref().map_or(b"", |password| password.expose().as_bytes())
    }

    fn is_ipc_transport(&self) -> bool {
        self.transport.is_local()
    }

    fn is_tls_transport(&self) -> bool {
        self.transport.certificate().is_some()
    }

    fn scramble(&self) -> &[u8] {
        self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

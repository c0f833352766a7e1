//! Opens connections to MySQL and MariaDB.

use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use tracing::warn;

use super::channel::{Channel, decode, encode};
use super::connection::Connection;
use super::login::Login;
use crate::config::{self, Address, Database};
use crate::origin::db::MAX_MESSAGE;
use crate::origin::db::error::DbError;
use crate::origin::db::hosts::{Found, Hosts};
use crate::origin::db::tls::Tls;
use crate::origin::db::transport::Transport;
use crate::origin::error::SetupError;

/// Left out on purpose are several statements in one query, and the server's reading of local files.
const CAPABILITIES: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS);
/// The oldest version with utf8mb4. Claiming it makes the library ask for that character set.
const UTF8MB4_VERSION: (u16, u16, u16) = (5, 5, 3);

pub struct Connector {
    hosts: Hosts,
}

impl Connector {
    /// `database` is the origin's own, for loads, or that of its `changes`.
    pub fn new(origin: &config::Origin, database: &Option<Database>) -> Result<Self, SetupError> {
        Ok(Self { hosts: Hosts::new(origin, database, None)? })
    }

    pub async fn connect(&self) -> Result<Connection, DbError> {
        self.hosts.connect(|host| async move { self.open(host).await.map(Found::Wanted) }).await
    }

    async fn open(&self, host: &Address) -> Result<Connection, DbError> {
        let Hosts { origin, tls, .. } = &self.hosts;
        match self.start(host, tls.as_ref()).await {
            Err(refusal @ DbError::Handshake(_)) if tls.as_ref().is_some_and(|tls| !tls.is_required) => {
                warn!(origin, "connecting without TLS, as sslmode=prefer allows: {refusal}");
                self.start(host, None).await
            }
            result => result,
        }
    }

    async fn start(&self, host: &Address, tls: Option<&Tls>) -> Result<Connection, DbError> {
        let mut channel = Channel::new(Transport::dial(host).await?);
        let greeting = channel.receive().await?;
        let greeting: HandshakePacket = decode(&greeting, ())?;
        let mut flags = CAPABILITIES & greeting.capabilities();
        flags.set(Flags::CLIENT_CONNECT_WITH_DB, self.hosts.database.name.is_some());
        match tls.filter(|_| !channel.transport.is_local()) {
            Some(tls) if greeting.capabilities().contains(Flags::CLIENT_SSL) => {
                flags |= Flags::CLIENT_SSL;
                let request =
                    SslRequest::new(flags, MAX_MESSAGE as u32, CollationId::UTF8MB4_GENERAL_CI as u8);
                channel.reply(&encode(&request)).await?;
                channel.transport.encrypt(tls).await?;
            }
            Some(tls) if tls.is_required => {
                return Err(DbError::unsuitable("the server does not offer TLS"));
            }
            _ => {}
        }
        // The server asks again if the user has another plugin than the one that is tried first.
        let plugin = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        let nonce = greeting.nonce();
        let mut login = Login::new(&self.hosts.database, &plugin, &nonce)?;
        let answer = login.answer(&nonce, &channel.transport)?;
        let response = HandshakeResponse::new(
            answer.data(),
            UTF8MB4_VERSION,
            self.hosts.database.username.as_deref().map(str::as_bytes),
            self.hosts.database.name.as_deref().map(str::as_bytes),
            Some(plugin),
            flags,
            None,
            MAX_MESSAGE as u32,
        );
        channel.reply(&encode(&response)).await?;
        login.finish(&mut channel).await?;
        Connection::after_login(channel, greeting.connection_id()).await
    }
}

//! Finds a PostgreSQL server, and opens a connection to it.

use std::collections::BTreeMap;

use postgres_protocol::message::frontend;
use tracing::warn;

use super::connection::Connection;
use super::login::authenticate;
use crate::config::{self, Address, Database, Target};
use crate::origin::db::error::DbError;
use crate::origin::db::hosts::{Found, Hosts};
use crate::origin::db::tls::Tls;
use crate::origin::db::transport::Transport;
use crate::origin::error::SetupError;

/// The SQLSTATE of a connection that `pg_hba.conf` refuses, as a `hostnossl` line does an encrypted one.
const NOT_AUTHORIZED: &str = "28000";

pub struct Connector {
    hosts: Hosts,
    user: String,
}

impl Connector {
    /// `database` is the origin's own, for loads, or that of its `changes`.
    pub fn new(origin: &config::Origin, database: &Option<Database>) -> Result<Self, SetupError> {
        let hosts = Hosts::new(origin, database, Some("postgresql"))?;
        let user = hosts.database.username.clone().or_else(|| whoami::username().ok());
        Ok(Self { hosts, user: user.ok_or_else(|| SetupError::Url("it names no user".into()))? })
    }

    /// `parameters` are further start-up parameters, such as `replication`.
    pub async fn connect(&self, parameters: &[(&str, &str)]) -> Result<Connection, DbError> {
        self.hosts.connect(|host| async move { self.judge(self.open(host, parameters).await?).await }).await
    }

    /// Stops the query that `connection` is running. The request needs a connection of its own.
    pub async fn cancel(&self, connection: &Connection) -> Result<(), DbError> {
        let running = &connection.transport;
        let mut transport = running.dial_again().await?;
        if let Some(tls) = self.hosts.tls.as_ref().filter(|_| running.certificate().is_some()) {
            self.encrypt(&mut transport, tls).await?;
        }
        let (process, secret) = connection.cancel_key;
        frontend::cancel_request(process, secret, transport.output());
        transport.flush().await?;
        // The server answers by closing. A pooler drops the request of a client that has left before that.
        let _ = transport.peek::<1>().await;
        Ok(())
    }

    async fn open(&self, host: &Address, parameters: &[(&str, &str)]) -> Result<Connection, DbError> {
        let Hosts { origin, tls, .. } = &self.hosts;
        let mut transport = Transport::dial(host).await?;
        let Some(tls) = tls.as_ref().filter(|_| !transport.is_local()) else {
            return self.start(transport, parameters).await;
        };
        let refusal = match self.encrypt(&mut transport, tls).await {
            Ok(()) if transport.certificate().is_none() => return self.start(transport, parameters).await,
            Ok(()) => match self.start(transport, parameters).await {
                Err(error) if !tls.is_required && error.sqlstate() == Some(NOT_AUTHORIZED) => error,
                result => return result,
            },
            Err(error @ DbError::Handshake(_)) if !tls.is_required => error,
            Err(error) => return Err(error),
        };
        match self.start(Transport::dial(host).await?, parameters).await {
            Err(error) if error.sqlstate() == Some(NOT_AUTHORIZED) => Err(refusal),
            result => result
                .inspect(|_| warn!(origin, "connected without TLS, as sslmode=prefer allows: {refusal}")),
        }
    }

    /// Leaves the connection plain if the server has no TLS and none is required.
    async fn encrypt(&self, transport: &mut Transport, tls: &Tls) -> Result<(), DbError> {
        if self.hosts.database.direct_tls {
            return transport.encrypt(tls).await;
        }
        frontend::ssl_request(transport.output());
        transport.flush().await?;
        match transport.take(1).await?[0] {
            b'S' => transport.encrypt(tls).await,
            b'N' if tls.is_required => Err(DbError::unsuitable("the server does not offer TLS")),
            b'N' => Ok(()),
            _ => Err(DbError::Unexpected),
        }
    }

    async fn start(
        &self,
        mut transport: Transport,
        parameters: &[(&str, &str)],
    ) -> Result<Connection, DbError> {
        let mut all = BTreeMap::from([
            ("user", &*self.user),
            ("client_encoding", "UTF8"),
            ("application_name", "herdgate"),
        ]);
        all.extend(self.hosts.database.name.as_deref().map(|name| ("database", name)));
        all.extend(self.hosts.database.settings.iter().map(|(name, value)| (&**name, &**value)));
        all.extend(parameters.iter().copied());
        frontend::startup_message(all, transport.output())?;
        transport.flush().await?;
        authenticate(&mut transport, &self.user, &self.hosts.database).await?;
        Connection::after_login(transport).await
    }

    async fn judge(&self, mut connection: Connection) -> Result<Found<Connection>, DbError> {
        let target = self.hosts.database.target;
        let (question, wanted) = match target {
            Target::Any => return Ok(Found::Wanted(connection)),
            Target::ReadWrite | Target::ReadOnly => (
                "SELECT pg_catalog.current_setting('transaction_read_only')::bool",
                target == Target::ReadOnly,
            ),
            _ => ("SELECT pg_catalog.pg_is_in_recovery()", target != Target::Primary),
        };
        let is_so = connection.simple_query(question).await? == [[Some("t".to_owned())]];
        if is_so == wanted {
            Ok(Found::Wanted(connection))
        } else if target == Target::PreferStandby {
            Ok(Found::Fallback(connection))
        } else {
            Err(DbError::unsuitable("no server that answers is of the kind that target_session_attrs names"))
        }
    }
}

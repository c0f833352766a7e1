//! Opens connections to one server, and makes sure that each reaches that server as the right user.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, Frame, decode};
use super::dial::{Access, Dialer, resolve};
use super::error::{CallError, DialError};
use super::server_id::{Comparison, INFO_SERVER, ServerId};
use crate::config::Address;

/// Why no more is sent to a node, although its address may still be right.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Obsolete {
    #[error("it now leads to another server")]
    Moved,
    #[error("it answers new connections but not the old ones")]
    ConnectionsDead,
}

pub(super) struct Endpoint {
    address: Address,
    dialer: Arc<Dialer>,
    server: Mutex<ServerId>,
    obsolete: watch::Sender<Option<Obsolete>>,
}

impl Endpoint {
    pub fn new(address: Address, dialer: Arc<Dialer>, server: ServerId) -> Self {
        Self { address, dialer, server: Mutex::new(server), obsolete: watch::Sender::new(None) }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub fn server(&self) -> ServerId {
        self.server.lock().clone()
    }

    pub fn set_server(&self, server: ServerId) {
        *self.server.lock() = server;
    }

    pub fn obsolete(&self) -> &watch::Sender<Option<Obsolete>> {
        &self.obsolete
    }

    /// Opens a connection that is logged in as the proxy.
    pub async fn connect_as_proxy(&self, db: u32) -> Result<Connection, CallError> {
        let (access, server) = (self.dialer.access(), self.server());
        let mut connection = self.dial(&access, &server).await?;
        let login = async {
            match access.auth_command() {
                Some(auth) => drop(decode(&self.ask(&mut connection, &auth).await?)?),
                // Any reply will do. It shows that the server keeps the connection, which a full one does not.
                None => drop(self.ask(&mut connection, &["HELLO", "2"]).await?),
            }
            if server.is_forwarded() {
                self.verify(&server, &self.ask(&mut connection, &INFO_SERVER).await?)?;
            }
            if db != 0 {
                connection.call(&["SELECT", &db.to_string()]).await?;
            }
            Ok(connection)
        };
        timeout(self.dialer.timeout(), login).await.unwrap_or(Err(CallError::Silent))
    }

    /// Opens a connection for a client, in the state in which Redis gives one to a client that has not logged in.
    /// Unless the address is forwarded or the proxy has a certificate, nothing is sent.
    pub async fn connect_anonymously(&self) -> Result<Connection, CallError> {
        let (access, server) = (self.dialer.access(), self.server());
        let mut connection = self.dial(&access, &server).await?;
        let preparing = self.prepare_for_client(&mut connection, &access, &server);
        timeout(self.dialer.timeout(), preparing).await.unwrap_or(Err(CallError::Silent))?;
        Ok(connection)
    }

    /// The commands go out together, so this takes one round trip.
    async fn prepare_for_client(
        &self,
        connection: &mut Connection,
        access: &Access,
        server: &ServerId,
    ) -> Result<(), CallError> {
        let auth = access.auth_command().filter(|_| server.is_forwarded());
        // With `tls-auth-clients-user`, the certificate alone has logged the connection in as the proxy.
        let logs_out = auth.is_some() || access.has_certificate();
        if let Some(auth) = &auth {
            connection.queue(auth)?;
        }
        if server.is_forwarded() {
            connection.queue(&INFO_SERVER)?;
        }
        if logs_out {
            connection.queue(&["RESET"])?;
        }
        connection.flush().await?;

        let logged_in = auth.is_some() && decode(&self.receive(connection).await?).is_ok();
        if server.is_forwarded() {
            self.verify(server, &self.receive(connection).await?)?;
        }
        if logs_out
            && let Err(refusal) = decode(&self.receive(connection).await?)
            && (logged_in || is_named_user(connection.call(&["ACL", "WHOAMI"]).await)?)
        {
            let cause =
                format!("RESET is needed so that clients do not act as the proxy's user, and {refusal}");
            return Err(DialError::new(&self.address, cause).into());
        }
        Ok(())
    }

    /// Whether DNS no longer gives the IP address in use. A failed lookup is no sign of a move.
    pub async fn is_missing_from_dns(&self) -> bool {
        let Some(in_use) = self.server().resolved() else { return false };
        let Address::Tcp { host, port } = &self.address else { return false };
        let answer = timeout(self.dialer.timeout(), resolve(host, *port)).await;
        matches!(answer, Ok(Ok(addresses)) if !addresses.contains(&in_use))
    }

    /// Resolves the address anew, and asks the server that it leads to which one it is.
    pub async fn identify(&self) -> Result<Comparison, CallError> {
        let (access, known) = (self.dialer.access(), self.server());
        let stream = self.dialer.dial(&access, &self.address, None).await?;
        let resolved = stream.peer();
        let identifying = async {
            let found = ServerId::read(Connection::new(stream), &access, resolved).await;
            let mut alternatives = 0;
            if let (Address::Tcp { host, port }, Some(resolved)) = (&self.address, resolved)
                && host.parse::<IpAddr>().is_err()
            {
                let addresses = resolve(host, *port).await.unwrap_or_default();
                alternatives = addresses.iter().filter(|other| other.is_ipv4() == resolved.is_ipv4()).count();
            }
            known.compare(found, alternatives > 1)
        };
        timeout(self.dialer.timeout(), identifying).await.map_err(|_| CallError::Silent)
    }

    async fn dial(&self, access: &Access, server: &ServerId) -> Result<Connection, DialError> {
        self.dialer.dial(access, &self.address, server.resolved()).await.map(Connection::new)
    }

    async fn ask(&self, connection: &mut Connection, args: &[&str]) -> Result<Bytes, CallError> {
        connection.send(args).await?;
        self.receive(connection).await
    }

    /// The next reply on a new connection, unless it is Redis's refusal of the connection itself.
    pub async fn receive(&self, connection: &mut Connection) -> Result<Bytes, CallError> {
        let reply = connection.receive_bytes().await?;
        DialError::turned_away(&self.address, &reply).map_or(Ok(reply), |error| Err(error.into()))
    }

    fn verify(&self, server: &ServerId, info: &Bytes) -> Result<(), DialError> {
        if server.is_contradicted_by(info) {
            self.obsolete.send_replace(Some(Obsolete::Moved));
            return Err(DialError::new(&self.address, Obsolete::Moved));
        }
        Ok(())
    }
}

/// Whether a reply to ACL WHOAMI shows a user other than the default one. A denial names the user too.
fn is_named_user(reply: Result<Frame, CallError>) -> Result<bool, CallError> {
    match reply {
        Ok(user) => Ok(user != Frame::BulkString("default".into())),
        Err(CallError::Refused { code, detail }) => {
            Ok(code == "NOPERM" && detail.starts_with("User ") && !detail.starts_with("User default "))
        }
        Err(error) => Err(error),
    }
}

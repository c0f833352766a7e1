//! One Redis server, and the ways in which the proxy runs its own commands there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bb8_redis::redis::{self, Cmd, FromRedisValue};
use tracing::debug;

use super::connection::Connection;
use super::dial::Dialer;
use super::endpoint::{Endpoint, Obsolete};
use super::error::CallError;
use super::multiplexed::{Asking, Multiplexed};
use super::pool::{Pools, Purpose};
use super::prober::Prober;
use super::server_id::{Comparison, ServerId};
use crate::config::Address;

pub struct Node {
    id: u64,
    endpoint: Arc<Endpoint>,
    pools: Arc<Pools>,
    prober: Arc<Prober>,
}

impl Node {
    /// With a `server` that was identified, all connections go to that server. With the default value, each
    /// connection goes wherever the address leads at the time.
    pub fn new(address: Address, dialer: Arc<Dialer>, server: ServerId) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let endpoint = Arc::new(Endpoint::new(address, dialer, server));
        let pools = Arc::new(Pools::new(endpoint.clone()));
        let prober = Prober::new(endpoint.clone(), pools.clone());
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), endpoint, pools, prober })
    }

    /// A node on a loopback port, which needs neither a runtime nor a server until something is sent to it.
    #[cfg(test)]
    pub fn for_test(port: u16) -> Arc<Self> {
        let dialer = Dialer::new(super::dial::Access::default(), std::time::Duration::from_secs(5));
        Self::new(Address::Tcp { host: "127.0.0.1".into(), port }, dialer, ServerId::default())
    }

    /// A number that is unique in the process. An address that comes to lead to another server gets a new node.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub fn address(&self) -> &Address {
        self.endpoint.address()
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Opens a connection outside the pools, logged in as the proxy.
    pub async fn connect(&self) -> Result<Connection, CallError> {
        self.endpoint.connect_as_proxy(0).await
    }

    /// Opens a connection outside the pools, for commands that must all reach the same Redis process.
    pub async fn connect_multiplexed(&self, db: u32) -> Result<Multiplexed, CallError> {
        Multiplexed::new(self.endpoint.connect_as_proxy(db).await?).await
    }

    /// Runs a command on a pooled connection. Commands that run at the same time may reach Redis in any order.
    pub async fn run<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        db: u32,
        command: &Cmd,
    ) -> Result<T, CallError> {
        self.run_with(purpose, db, Asking::No, command).await
    }

    pub async fn run_with<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        db: u32,
        asking: Asking,
        command: &Cmd,
    ) -> Result<T, CallError> {
        let error = match self.pools.get(purpose, db).check_out().await {
            Ok(connection) => return connection.call(asking, command).await,
            Err(error) => error,
        };
        // Redis may be full of clients, or not know a new password yet. To share a connection is better than to fail.
        let is_turned_away = error.is_reply() || matches!(error, CallError::Lost { .. });
        let Some(other) = self.pools.any_connected(db).filter(|_| is_turned_away) else { return Err(error) };
        debug!("a connection is shared between purposes, as no new one can be opened: {error}");
        other.check_out().await?.call(asking, command).await
    }

    /// Asks a question whose answer is of no use if it is late. It must be safe to ask twice.
    pub async fn probe<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        T::from_redis_value(self.prober.ask(command.clone()).await?).map_err(|_| CallError::Malformed)
    }

    /// Whether the server answers, even if only with an error.
    pub async fn is_alive(&self) -> bool {
        self.probe::<()>(&redis::cmd("PING")).await.err().is_none_or(|error| error.is_reply())
    }

    /// Returns when the probes' connection closes, as it does when Redis stops. It never returns if Redis is up and
    /// does not let the proxy in.
    pub async fn disconnected(&self) {
        match self.pools.get(Purpose::Probe, 0).check_out().await.map(|it| it.connection().clone()) {
            Ok(connection) => connection.closed().await,
            Err(error) if error.is_reply() => std::future::pending().await,
            Err(_) => {}
        }
    }

    /// Why this node must be replaced by a new one, if it must.
    pub fn obsolete(&self) -> Option<Obsolete> {
        *self.endpoint.obsolete().borrow()
    }

    pub async fn becomes_obsolete(&self) {
        let _ = self.endpoint.obsolete().subscribe().wait_for(Option::is_some).await;
    }

    pub fn server(&self) -> ServerId {
        self.endpoint.server()
    }

    /// Updates what is known of the same server, such as its IP address.
    pub fn set_server(&self, server: ServerId) {
        self.endpoint.set_server(server);
    }

    /// Finds out, on a new connection, whether the address still leads to this node's server.
    pub async fn identify(&self) -> Result<Comparison, CallError> {
        self.endpoint.identify().await
    }

    pub async fn is_missing_from_dns(&self) -> bool {
        self.endpoint.is_missing_from_dns().await
    }
}

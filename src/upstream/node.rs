//! One Redis server, and the ways in which the proxy runs its own commands there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bb8_redis::redis::{self, Cmd, FromRedisValue};
use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::debug;

use super::connection::Connection;
use super::dial::Dialer;
use super::endpoint::{Endpoint, Obsolete};
use super::error::CallError;
use super::multiplexed::{Asking, Multiplexed};
use super::pool::{Pool, Purpose};
use super::server_id::{Comparison, ServerId};
use crate::config::Address;

/// A server that was only slow answers all its connections at about the same time, well within this.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(2);

pub struct Node {
    pub id: u64,
    pub address: Address,
    endpoint: Arc<Endpoint>,
    pools: RwLock<HashMap<(Purpose, u32), Arc<Pool>>>,
    /// The task that still waits for the reply to the first probe that timed out.
    overdue_probe: Mutex<Option<AbortOnDrop>>,
}

impl Node {
    /// With a `server` that was identified, all connections go to that server. With the default value, each
    /// connection goes wherever the address leads at the time.
    pub fn new(address: Address, dialer: Arc<Dialer>, server: ServerId) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            endpoint: Arc::new(Endpoint::new(address.clone(), dialer, server)),
            address,
            pools: RwLock::default(),
            overdue_probe: Mutex::default(),
        })
    }

    /// A node on a loopback port, which needs neither a runtime nor a server until something is sent to it.
    #[cfg(test)]
    pub fn for_test(port: u16) -> Arc<Self> {
        let dialer = Dialer::new(super::dial::Access::default(), Duration::from_secs(5));
        Self::new(Address::Tcp { host: "127.0.0.1".into(), port }, dialer, ServerId::default())
    }

    /// A number that is unique in the process. An address that comes to lead to another server gets a new node.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub fn address(&self) -> &Address {
        &self.address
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
        let error = match self.pool(purpose, db).check_out().await {
            Ok(connection) => return connection.call(asking, command).await,
            Err(error) => error,
        };
        // Redis may be full of clients, or not know a new password yet. To share a connection is better than to fail.
        let is_turned_away = error.is_reply() || matches!(error, CallError::Lost { .. });
        let Some(other) = self.connected_pool(db).filter(|_| is_turned_away) else { return Err(error) };
        debug!("a connection is shared between purposes, as no new one can be opened: {error}");
        other.check_out().await?.call(asking, command).await
    }

    /// Asks a question whose answer is of no use if it is late. It must be safe to ask twice.
    pub async fn probe<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        // The deadline is later than that of a connect, so that a connect that times out is reported as such.
        let deadline = Instant::now() + self.endpoint.dialer().timeout() * 3 / 2;
        let reply = match self.probe_once(command, deadline).await {
            // Redis may have closed the connection for being idle.
            Err(CallError::Lost { .. }) => self.probe_once(command, deadline).await,
            reply => reply,
        };
        if reply.as_ref().err().is_none_or(CallError::is_reply) {
            self.judge_overdue_probe();
        }
        T::from_redis_value(reply?).map_err(|_| CallError::Malformed)
    }

    async fn probe_once(&self, command: &Cmd, deadline: Instant) -> Result<redis::Value, CallError> {
        let pool = self.pool(Purpose::Probe, 0);
        let checked_out = timeout_at(deadline, pool.check_out()).await.map_err(|_| CallError::Silent)??;
        let (connection, command) = (checked_out.connection().clone(), command.clone());
        let mut reply = async move { connection.exchange(Asking::No, &command).await }.boxed();
        if let Ok(reply) = timeout_at(deadline, &mut reply).await {
            return reply;
        }
        // If the host has vanished, this connection stays silent for good, so the next probe needs a new one.
        self.pools.write().remove(&(Purpose::Probe, 0));
        self.overdue_probe.lock().get_or_insert_with(|| AbortOnDrop(tokio::spawn(reply.map(drop))));
        Err(CallError::Silent)
    }

    /// Called when a probe was answered. If an earlier one on another connection still is not, the network has
    /// dropped the old connections without a reset. Those that carry clients' requests are then dead too.
    fn judge_overdue_probe(&self) {
        let Some(mut overdue) = self.overdue_probe.lock().take() else { return };
        let endpoint = self.endpoint.clone();
        tokio::spawn(async move {
            if timeout(LATE_REPLY_GRACE, &mut overdue.0).await.is_err() {
                endpoint.obsolete().send_replace(Some(Obsolete::ConnectionsDead));
            }
        });
    }

    /// Whether the server answers, even if only with an error.
    pub async fn is_alive(&self) -> bool {
        self.probe::<()>(&redis::cmd("PING")).await.err().is_none_or(|error| error.is_reply())
    }

    /// Returns when the probes' connection closes, as it does when Redis stops. It never returns if Redis is up and
    /// does not let the proxy in.
    pub async fn disconnected(&self) {
        let pool = self.pool(Purpose::Probe, 0);
        match pool.check_out().await.map(|checked_out| checked_out.connection().clone()) {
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

    fn pool(&self, purpose: Purpose, db: u32) -> Arc<Pool> {
        if let Some(pool) = self.pools.read().get(&(purpose, db)) {
            return pool.clone();
        }
        let new = || Arc::new(Pool::new(self.endpoint.clone(), purpose, db));
        self.pools.write().entry((purpose, db)).or_insert_with(new).clone()
    }

    /// Any pool for `db` that has an open connection. That of the probes comes last, to keep writes off it.
    fn connected_pool(&self, db: u32) -> Option<Arc<Pool>> {
        let pools = self.pools.read();
        let connected = pools.iter().filter(|((_, its_db), pool)| *its_db == db && pool.has_connection());
        connected.min_by_key(|((purpose, _), _)| *purpose == Purpose::Probe).map(|(_, pool)| pool.clone())
    }

    pub async fn call<T: FromRedisValue>(&self, db: u32, command: &Cmd) -> Result<T, CallError> {
        self.run(Purpose::Load, db, command).await
    }
}

struct AbortOnDrop(JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

//! The bb8 pools that carry the proxy's own commands. Each purpose has its own, so that none queues behind another.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::bb8::{self, ErrorSink, ManageConnection, PooledConnection, QueueStrategy};
use bb8_redis::redis::{Cmd, FromRedisValue};
use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::endpoint::Endpoint;
use super::error::CallError;
use super::multiplexed::{Asking, Multiplexed, REPLY_TIMEOUT};

/// After a connect has failed, the next waits this long, and all callers who have come meanwhile share it.
const REDIAL_AFTER: Duration = Duration::from_millis(15);
/// A connection that nothing has used for this long is closed, so an idle proxy costs Redis little.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Redis reads 16 KiB of one connection at a time, so a larger value holds up the commands behind it.
const LARGE_VALUE: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Reads that Redis answers at once. A write here would make the proxy unready while Redis pauses writes.
    Probe,
    /// The deletion of a lease, for which a client's write is waiting.
    Revocation,
    /// The renewal of a lease, which is of no use if it is late.
    Renewal,
    /// Taking a lease, and storing a value of ordinary size.
    Load,
    /// Storing or reading a large value.
    LargeValue,
    /// Going through many keys, and deleting them.
    Scan,
}

impl Purpose {
    /// The purpose of a load's command that carries a value of this many bytes.
    pub fn for_value(size: usize) -> Self {
        if size > LARGE_VALUE { Self::LargeValue } else { Self::Load }
    }

    /// The most connections that the pool opens.
    fn max_connections(self) -> u32 {
        match self {
            Self::Probe => 1,
            Self::Revocation | Self::Renewal | Self::Scan => 2,
            Self::Load | Self::LargeValue => 4,
        }
    }

    /// The most commands that wait on one connection. Small commands gain from sharing Redis's system calls.
    fn pipeline_depth(self) -> usize {
        match self {
            Self::Probe | Self::Revocation | Self::Renewal | Self::Load => 256,
            Self::Scan => 16,
            Self::LargeValue => 2,
        }
    }
}

/// One server's pools, each for one purpose and database. A pool is made when it is first used.
pub(super) struct Pools {
    endpoint: Arc<Endpoint>,
    pools: RwLock<HashMap<(Purpose, u32), Arc<Pool>>>,
}

impl Pools {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, pools: RwLock::default() }
    }

    pub fn get(&self, purpose: Purpose, db: u32) -> Arc<Pool> {
        if let Some(pool) = self.pools.read().get(&(purpose, db)) {
            return pool.clone();
        }
        let new = || Arc::new(Pool::new(self.endpoint.clone(), purpose, db));
        self.pools.write().entry((purpose, db)).or_insert_with(new).clone()
    }

    /// Any pool for `db` that has an open connection. That of the probes comes last, to keep writes off it.
    pub fn any_connected(&self, db: u32) -> Option<Arc<Pool>> {
        let pools = self.pools.read();
        let connected = pools.iter().filter(|((_, its_db), pool)| *its_db == db && pool.has_connection());
        connected.min_by_key(|((purpose, _), _)| *purpose == Purpose::Probe).map(|(_, pool)| pool.clone())
    }

    /// Has later commands use a new pool. Those that are under way keep their connections.
    pub fn discard(&self, pool: &Arc<Pool>) {
        self.pools.write().retain(|_, other| !Arc::ptr_eq(other, pool));
    }
}

/// The latest failure to connect, and when it happened.
type Failure = Option<(CallError, Instant)>;

pub(super) struct Pool {
    connections: bb8::Pool<Manager>,
    failure: watch::Sender<Failure>,
    pipeline_depth: usize,
}

impl Pool {
    /// Opens no connection until one is needed.
    fn new(endpoint: Arc<Endpoint>, purpose: Purpose, db: u32) -> Self {
        let failure = watch::Sender::new(None);
        let connections = bb8::Pool::builder()
            .max_size(purpose.max_connections())
            // The last one used is taken first, so that commands gather on it and the others grow idle.
            .queue_strategy(QueueStrategy::Lifo)
            // The probes' connection stays, because its closing is how a restart of Redis is noticed.
            .idle_timeout((purpose != Purpose::Probe).then_some(IDLE_TIMEOUT))
            .reaper_rate(IDLE_TIMEOUT / 3)
            .max_lifetime(None)
            .connection_timeout(REPLY_TIMEOUT.max(endpoint.dialer().timeout() * 3))
            .retry_connection(false)
            .error_sink(Box::new(FailureSink(failure.clone())))
            .build_unchecked(Manager { endpoint, db, failure: failure.subscribe() });
        Self { connections, failure, pipeline_depth: purpose.pipeline_depth() }
    }

    fn has_connection(&self) -> bool {
        self.connections.state().connections > 0
    }

    pub async fn check_out(&self) -> Result<CheckedOut<'_>, CallError> {
        let mut failures = self.failure.subscribe();
        // bb8 reports a failed connect only as a time-out, much later. An open connection is still worth the wait.
        let failure = async {
            loop {
                let _ = failures.changed().await;
                if let Some((error, _)) = failures.borrow_and_update().clone()
                    && !self.has_connection()
                {
                    return error;
                }
            }
        };
        let pooled = tokio::select! {
            biased;
            pooled = self.connections.get() => pooled.map_err(|_| CallError::Silent)?,
            error = failure => return Err(error),
        };
        let connection = Multiplexed::clone(&pooled);
        let is_full = connection.in_flight() + 1 >= self.pipeline_depth;
        Ok(CheckedOut { connection, _exclusive: is_full.then_some(pooled) })
    }
}

/// The right to send one command.
///
/// A connection with room in its pipeline goes back to the pool at once, so that the next caller shares it. The
/// caller who fills the pipeline keeps it until the reply comes, and meanwhile the pool lends or opens another.
pub(super) struct CheckedOut<'a> {
    connection: Multiplexed,
    _exclusive: Option<PooledConnection<'a, Manager>>,
}

impl CheckedOut<'_> {
    pub fn connection(&self) -> &Multiplexed {
        &self.connection
    }

    pub async fn call<T: FromRedisValue>(self, asking: Asking, command: &Cmd) -> Result<T, CallError> {
        let result = self.connection.call_with(asking, command).await;
        if result.as_ref().is_err_and(|error| error.code() == "NOAUTH") {
            // Redis decides whether a connection needs a password when it opens, so only a new one can do better.
            self.connection.close();
        }
        result
    }
}

/// bb8-redis's own manager never reports a broken connection, and cannot use the proxy's TLS settings.
struct Manager {
    endpoint: Arc<Endpoint>,
    db: u32,
    failure: watch::Receiver<Failure>,
}

#[derive(Debug)]
enum Unusable {
    NeverOpened(CallError),
    ClosedWhileIdle,
}

impl ManageConnection for Manager {
    type Connection = Multiplexed;
    type Error = Unusable;

    async fn connect(&self) -> Result<Multiplexed, Unusable> {
        let failed_at = self.failure.borrow().as_ref().map(|(_, at)| *at);
        if let Some(failed_at) = failed_at {
            sleep_until(failed_at + REDIAL_AFTER).await;
        }
        let connection = self.endpoint.connect_as_proxy(self.db).await.map_err(Unusable::NeverOpened)?;
        Multiplexed::new(connection).await.map_err(Unusable::NeverOpened)
    }

    /// A PING would double each call's cost. The connection's task notices a close by itself.
    async fn is_valid(&self, connection: &mut Multiplexed) -> Result<(), Unusable> {
        if connection.is_closed() { Err(Unusable::ClosedWhileIdle) } else { Ok(()) }
    }

    fn has_broken(&self, connection: &mut Multiplexed) -> bool {
        connection.is_closed()
    }
}

/// Passes the cause of a failed connect to the callers who wait for a connection.
#[derive(Debug, Clone)]
struct FailureSink(watch::Sender<Failure>);

impl ErrorSink<Unusable> for FailureSink {
    fn sink(&self, error: Unusable) {
        if let Unusable::NeverOpened(error) = error {
            self.0.send_replace(Some((error, Instant::now())));
        }
    }

    fn boxed_clone(&self) -> Box<dyn ErrorSink<Unusable>> {
        Box::new(self.clone())
    }
}

//! Idle database connections. Admission caps the busy ones, and so the total.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout};

use super::job::Job;
use super::table::Table;
use crate::origin::error::LoadError;

/// Shorter than the idle limits of common load balancers and NATs, which drop a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(50);
/// Lets a busy pool follow a name that has moved to another server.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);
/// A cancellation needs a connection of its own. Past this the server's own time limit is left to do the job.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Driver: Send + Sync + 'static {
    type Connection: Send;

    fn connect(&self) -> impl Future<Output = Result<Self::Connection, LoadError>> + Send;

    /// After [`LoadError::Query`] the connection is ready for another job.
    fn run(
        &self,
        connection: &mut Self::Connection,
        job: &Job,
    ) -> impl Future<Output = Result<Table, LoadError>> + Send;

    /// Stops whatever the connection is running at the server, and closes it.
    fn cancel(&self, connection: Self::Connection) -> impl Future<Output = ()> + Send;
}

pub struct Pool<D: Driver> {
    driver: D,
    /// A query that is given up after this long may have met a server that has frozen.
    suspect_after: Duration,
    idle: Mutex<Idle<D::Connection>>,
}

struct Idle<C> {
    /// The most recently used last.
    connections: Vec<Pooled<C>>,
    /// Whether a task is watching for them to expire.
    is_watched: bool,
}

struct Pooled<C> {
    connection: C,
    opened: Instant,
    used: Instant,
}

/// Cancels the query of a job that was dropped or given up halfway.
struct Busy<'a, D: Driver> {
    pool: &'a Arc<Pool<D>>,
    pooled: Option<Pooled<D::Connection>>,
    started: Instant,
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            driver,
            suspect_after: timeout / 2,
            idle: Mutex::new(Idle { connections: Vec::new(), is_watched: false }),
        })
    }

    pub async fn run(self: &Arc<Self>, job: &Job) -> Result<Table, LoadError> {
        let reused = self.idle.lock().connections.pop();
        if let Some(pooled) = reused {
            match self.run_on(pooled, job).await {
                // The server has probably restarted, and the others are dead too. A read is safe to repeat.
                Err(LoadError::Lost(_)) => self.idle.lock().connections.clear(),
                result => return result,
            }
        }
        let connection = self.driver.connect().await?;
        self.run_on(Pooled { connection, opened: Instant::now(), used: Instant::now() }, job).await
    }

    async fn run_on(self: &Arc<Self>, pooled: Pooled<D::Connection>, job: &Job) -> Result<Table, LoadError> {
        let mut busy = Busy { pool: self, pooled: None, started: Instant::now() };
        let result = self.driver.run(&mut busy.pooled.insert(pooled).connection, job).await;
        match result {
            Ok(_) | Err(LoadError::Query { .. }) => {
                busy.pooled.take().into_iter().for_each(|pooled| self.keep(pooled));
            }
            // Nothing is left to cancel, and on a restarted server its id may be another connection's.
            Err(LoadError::Lost(_)) => busy.pooled = None,
            Err(_) => {}
        }
        result
    }

    fn keep(self: &Arc<Self>, pooled: Pooled<D::Connection>) {
        if pooled.opened.elapsed() < MAX_AGE {
            let mut idle = self.idle.lock();
            idle.connections.push(Pooled { used: Instant::now(), ..pooled });
            if !std::mem::replace(&mut idle.is_watched, true) {
                tokio::spawn(Self::watch(Arc::downgrade(self)));
            }
        }
    }

    async fn watch(pool: Weak<Self>) {
        while let Some(next) = pool.upgrade().and_then(|pool| pool.close_expired()) {
            sleep_until(next).await;
        }
    }

    /// Returns when the next connection expires.
    fn close_expired(&self) -> Option<Instant> {
        let mut idle = self.idle.lock();
        idle.connections.retain(|pooled| pooled.used.elapsed() < MAX_IDLE);
        idle.is_watched = !idle.connections.is_empty();
        idle.connections.first().map(|oldest| oldest.used + MAX_IDLE)
    }
}

impl<D: Driver> Drop for Busy<'_, D> {
    fn drop(&mut self) {
        if let (Some(pooled), Ok(runtime)) = (self.pooled.take(), Handle::try_current()) {
            let pool = self.pool.clone();
            // Each idle connection to a frozen server would cost another load, while a new one may reach another host.
            if self.started.elapsed() >= pool.suspect_after {
                pool.idle.lock().connections.clear();
            }
            runtime
                .spawn(async move { timeout(CANCEL_TIMEOUT, pool.driver.cancel(pooled.connection)).await });
        }
    }
}

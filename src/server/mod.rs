//! Listeners, workers, the admin port, reloading and draining.

mod admin;
mod listener;
mod reload;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{info, warn};

pub use listener::is_guarded;
pub use reload::Reloader;

use crate::cache::{Cache, RulesError};
use crate::config::{Config, Listen, TlsError};
use crate::session::{Shared, WorkerHandle};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use listener::{Door, Listener};

/// Of the time to drain, this much at most is kept for releasing leases.
const RELEASE_TIME: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {0}: {1}")]
    Listen(Listen, io::Error),
    #[error(
        "{0} is beyond loopback and Redis asks for no password, so anyone who reaches the proxy could use Redis, \
         whose protected mode sees only a local client. Give Redis a password, or set allow_unprotected = true"
    )]
    Unprotected(Listen),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Rules(#[from] RulesError),
    #[error("a worker failed: {0}")]
    Worker(io::Error),
}

pub struct Server {
    /// Where it listens, with any port 0 replaced by the port that was given.
    pub addresses: Vec<Listen>,
    pub admin: Option<SocketAddr>,
    config: Config,
    shared: Arc<Shared>,
    workers: Arc<[WorkerHandle]>,
    stopped: Vec<oneshot::Receiver<io::Result<()>>>,
    accepting: JoinSet<()>,
    draining: Arc<AtomicBool>,
}

impl Server {
    /// Serves even if Redis is not there yet.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        raise_open_files(config.server.limits.max_clients);
        let (settings, metrics) = (&config.server, Metrics::new());
        let topology = Topology::start(&config.redis, settings.admin.is_some(), metrics.clone()).await?;
        if let Some(open) = settings.listen.iter().find(|listen| listener::is_guarded(listen, settings))
            && topology.is_unprotected().await
        {
            return Err(ServerError::Unprotected(open.clone()));
        }
        let cache = Cache::start(&config, topology.clone(), metrics.clone()).await?;
        let runtime = tokio::runtime::Handle::current();
        let shared = Arc::new(Shared { server: settings.clone(), topology, cache, metrics, runtime });

        let mut maps = shared.topology.watch();
        let spawned = (0..settings.workers).map(|number| WorkerHandle::spawn(shared.clone(), number));
        let (workers, stopped): (Vec<_>, Vec<_>) =
            spawned.collect::<Result<_, _>>().map_err(ServerError::Worker)?;
        let workers: Arc<[WorkerHandle]> = workers.into();
        let told = workers.clone();
        tokio::spawn(async move {
            while maps.changed().await.is_ok() {
                told.iter().for_each(WorkerHandle::refresh);
            }
        });

        // The admin port first, so that it is there for whoever sees the proxy listening.
        let draining = Arc::new(AtomicBool::new(false));
        let admin = match settings.admin {
            Some(address) => Some(start_admin(address, &shared, draining.clone()).await?),
            None => None,
        };
        let door = Arc::new(Door::new(shared.clone(), workers.clone())?);
        let (mut addresses, mut accepting) = (Vec::new(), JoinSet::new());
        for listen in &settings.listen {
            let listener =
                Listener::bind(listen).await.map_err(|error| ServerError::Listen(listen.clone(), error))?;
            info!("listening on {}", listener.address);
            addresses.push(listener.address.clone());
            accepting.spawn(listener.accept(door.clone()));
        }
        Ok(Self { addresses, admin, config, shared, workers, stopped, accepting, draining })
    }

    /// Never returns while all workers run.
    pub async fn failure(&mut self) -> ServerError {
        let (result, ..) = select_all(&mut self.stopped).await;
        ServerError::Worker(
            result.ok().and_then(Result::err).unwrap_or_else(|| io::Error::other("it panicked")),
        )
    }

    /// Stops accepting, finishes what is in flight and releases the leases, all within `drain_timeout`.
    pub async fn drain(mut self) {
        info!("draining");
        self.draining.store(true, Ordering::Relaxed);
        self.accepting.shutdown().await;
        self.workers.iter().for_each(WorkerHandle::drain);
        let time = self.config.server.drain_timeout;
        let release_time = RELEASE_TIME.min(time / 4);
        if timeout(time - release_time, join_all(self.stopped)).await.is_err() {
            warn!("drain_timeout is up, so some clients are closed with replies still owed");
        }
        let _ = timeout(release_time, self.shared.cache.stop()).await;
    }
}

async fn start_admin(
    address: SocketAddr,
    shared: &Shared,
    draining: Arc<AtomicBool>,
) -> Result<SocketAddr, ServerError> {
    let failed = |error| ServerError::Listen(Listen::Tcp(address), error);
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    let topology = shared.topology.clone();
    let readiness =
        move || if draining.load(Ordering::Relaxed) { Err("draining".into()) } else { topology.health() };
    tokio::spawn(admin::serve(listener, shared.metrics.clone(), Arc::new(readiness)));
    info!("status page and metrics on http://{address}/");
    Ok(address)
}

/// Each client takes a file for itself and one for its connection to Redis.
fn raise_open_files(max_clients: usize) {
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit / 2 >= max_clients as u64 => {}
        Ok(limit) => warn!(
            "the limit of {limit} open files allows about {} clients, not limits.max_clients",
            limit / 2
        ),
        Err(error) => warn!("cannot raise the limit on open files: {error}"),
    }
}

//! Listeners, workers, the admin port, reloading and draining.

mod acceptor;
mod admin;
mod listener;
mod memory;
mod watched_files;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{error, info, warn};

pub use acceptor::needs_password;
pub use watched_files::WatchedFiles;

use crate::cache::{Cache, RulesError};
use crate::changes::Changes;
use crate::config::{Config, ConfigError, Listen, Loaded, TlsError};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::worker::{Shared, WorkerHandle};
use acceptor::Acceptor;
use admin::Admin;
use listener::Listener;
use watched_files::read_regular_file;

/// At most this much of the time to drain is kept for releasing leases.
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

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error("{0} is empty")]
    Empty(PathBuf),
    #[error("{0} cannot be read twice")]
    NotRegular(PathBuf),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Rules(#[from] RulesError),
}

pub struct Server {
    /// Where it listens, with any port 0 replaced by the port that was given.
    pub addresses: Vec<Listen>,
    pub admin: Option<SocketAddr>,
    config: Config,
    shared: Arc<Shared>,
    changes: Changes,
    workers: Arc<[WorkerHandle]>,
    stopped: Vec<oneshot::Receiver<io::Result<()>>>,
    acceptor: Arc<Acceptor>,
    accepting: JoinSet<()>,
    draining: Arc<AtomicBool>,
}

impl Server {
    /// Serves even if Redis is not there yet.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        raise_open_files(config.server.limits.max_clients);
        let (settings, metrics) = (&config.server, Metrics::new());
        let topology = Topology::start(&config.redis, settings.admin.is_some(), metrics.clone()).await?;
        if let Some(open) = settings.listen.iter().find(|listen| needs_password(listen, settings))
            && topology.is_unprotected().await
        {
            return Err(ServerError::Unprotected(open.clone()));
        }
        let cache = Cache::start(&config, topology.clone(), metrics.clone()).await?;
        let changes = Changes::new(cache.clone(), topology.clone(), metrics.clone());
        let runtime = tokio::runtime::Handle::current();
        let limits = memory::fitted(settings.limits);
        let shared = Arc::new(Shared { server: settings.clone(), limits, topology, cache, metrics, runtime });

        let mut maps = shared.topology.watch();
        let spawned = (0..settings.workers).map(|number| WorkerHandle::spawn(shared.clone(), number));
        let (workers, stopped): (Vec<_>, Vec<_>) =
            spawned.collect::<Result<_, _>>().map_err(ServerError::Worker)?;
        let workers: Arc<[WorkerHandle]> = workers.into();
        let to_refresh = workers.clone();
        tokio::spawn(async move {
            while maps.changed().await.is_ok() {
                to_refresh.iter().for_each(WorkerHandle::refresh);
            }
        });

        // The admin port opens first, so that it is there for whoever sees the proxy listening.
        let draining = Arc::new(AtomicBool::new(false));
        let admin = start_admin(settings.admin, &shared, draining.clone()).await?;
        let acceptor = Acceptor::new(shared.clone(), workers.clone())?;
        let (mut addresses, mut accepting) = (Vec::new(), JoinSet::new());
        for listen in &settings.listen {
            let listener =
                Listener::bind(listen).await.map_err(|error| ServerError::Listen(listen.clone(), error))?;
            info!("listening on {}", listener.address());
            addresses.push(listener.address().clone());
            accepting.spawn(acceptor.clone().run(listener));
        }
        changes.configure(&config).await;
        note_change_logs(&config, &shared.metrics);
        Ok(Self {
            addresses,
            admin,
            config,
            shared,
            changes,
            workers,
            stopped,
            acceptor,
            accepting,
            draining,
        })
    }

    /// Never returns while all workers run.
    pub async fn failure(&mut self) -> ServerError {
        let (result, ..) = select_all(&mut self.stopped).await;
        ServerError::Worker(
            result.ok().and_then(Result::err).unwrap_or_else(|| io::Error::other("it panicked")),
        )
    }

    /// Applies the configuration that `load` reads from `files`, without dropping a client. If it is bad, the old
    /// one stays and the log says why.
    pub async fn reload(&self, files: &mut WatchedFiles, load: impl FnOnce() -> Result<Loaded, ConfigError>) {
        files.mark_loaded();
        match self.try_reload(files, load).await {
            Ok(rules) => {
                self.shared.metrics.reloads.inc();
                info!(rules, "reloaded {}", files.config().display());
            }
            Err(cause) => {
                self.shared.metrics.reload_failures.inc();
                error!("the configuration was not reloaded, and the old one stays: {cause}");
            }
        }
    }

    /// Gives the number of rules.
    async fn try_reload(
        &self,
        files: &mut WatchedFiles,
        load: impl FnOnce() -> Result<Loaded, ConfigError>,
    ) -> Result<usize, ReloadError> {
        let path = files.config();
        // An empty file is a valid configuration, but far more likely one that is being written.
        if read_regular_file(path).is_some_and(|text| text.trim_ascii().is_empty()) {
            return Err(ReloadError::Empty(path.into()));
        }
        if path.exists() && !path.is_file() {
            return Err(ReloadError::NotRegular(path.into()));
        }
        let Loaded { config, warnings, files: named } = load()?;
        files.watch_named(&named);
        self.acceptor.update_certificates(config.server.tls.as_ref())?;
        self.shared.topology.update_access(&config.redis)?;
        self.shared.cache.configure(&config).await?;
        self.changes.configure(&config).await;
        note_change_logs(&config, &self.shared.metrics);
        self.workers.iter().for_each(WorkerHandle::refresh);
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let fixed = self.config.restart_needed(&config);
        if !fixed.is_empty() {
            warn!("these settings changed, and take effect only after a restart: {}", fixed.join(", "));
        }
        Ok(config.rules.len())
    }

    /// Stops accepting, finishes what is in flight and releases the leases, all within `drain_timeout`.
    pub async fn drain(mut self) {
        info!("draining");
        self.draining.store(true, Ordering::Relaxed);
        self.accepting.shutdown().await;
        self.workers.iter().for_each(WorkerHandle::drain);
        let time = self.config.server.drain_timeout;
        let release_time = RELEASE_TIME.min(time / 4);
        let stopped = async { tokio::join!(self.changes.stop(), join_all(self.stopped)) };
        if timeout(time - release_time, stopped).await.is_err() {
            warn!("drain_timeout is up, so some clients are closed with replies still owed");
            // Clients are closed before their loads are cancelled, or they would take that for their command's error.
            self.workers.iter().for_each(WorkerHandle::stop);
        }
        let _ = timeout(release_time, self.shared.cache.stop()).await;
    }
}

async fn start_admin(
    address: Option<SocketAddr>,
    shared: &Shared,
    draining: Arc<AtomicBool>,
) -> Result<Option<SocketAddr>, ServerError> {
    let topology = shared.topology.clone();
    let readiness =
        move || if draining.load(Ordering::Relaxed) { Err("draining".into()) } else { topology.health() };
    let admin = Admin::start(shared.metrics.clone(), Arc::new(readiness));
    let Some(address) = address else { return Ok(None) };
    let failed = |error| ServerError::Listen(Listen::Tcp(address), error);
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    tokio::spawn(admin.serve(listener));
    info!("status page and metrics on http://{address}/");
    Ok(Some(address))
}

/// Tells the status page for which rules it should expect proof from a change log.
fn note_change_logs(config: &Config, metrics: &Metrics) {
    for rule in &config.rules {
        metrics.rule(&rule.name).has_invalidate.store(!rule.invalidate.is_empty(), Ordering::Relaxed);
    }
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

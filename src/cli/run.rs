//! `herdgate run`.

use std::path::PathBuf;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{Failure, block_on};
use crate::config::{Config, ConfigError, Loaded};
use crate::server::{Server, WatchedFiles};
use crate::telemetry;

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file. Without one, everything is passed through
    #[arg(short, long, value_name = "FILE", env = "HERDGATE_CONFIG")]
    config: Option<PathBuf>,
    /// HOST:PORT or unix:PATH, in place of `listen`; may be repeated [default: 127.0.0.1:6380]
    #[arg(long, value_name = "ADDRESS")]
    listen: Vec<String>,
    /// In place of `redis.url` [default: redis://127.0.0.1:6379]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

impl Args {
    pub fn load(&self) -> Result<Loaded, ConfigError> {
        let mut loaded = match &self.config {
            Some(path) => Config::load(path)?,
            None => Loaded::default(),
        };
        if !self.listen.is_empty() {
            loaded.config.set_listen(&self.listen)?;
        }
        if let Some(url) = &self.redis {
            loaded.warnings.extend(loaded.config.set_redis(url)?);
        }
        loaded.config.check_flags()?;
        Ok(loaded)
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    // The file is watched before it is loaded, so that a change during start-up is not missed.
    let mut watched = args.config.clone().map(WatchedFiles::new);
    let Loaded { config, warnings, files } = args.load()?;
    watched.iter_mut().for_each(|watched| watched.watch_named(&files));
    telemetry::init_logs(&config.log);
    warnings.iter().for_each(|warning| warn!("{warning}"));
    block_on(config.server.workers, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut reload_signal = signal(SignalKind::hangup())?;
        let mut server = Server::start(config).await?;
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                error = server.failure() => return Err(error.into()),
                _ = reload_signal.recv() => {}
                Some(()) = OptionFuture::from(watched.as_mut().map(WatchedFiles::changed)) => {}
            }
            match &mut watched {
                Some(watched) => server.reload(watched, || args.load()).await,
                None => info!("there is no file to reload"),
            }
        }
        server.drain().await;
        Ok(())
    })
}

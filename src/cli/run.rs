//! `herdgate run`.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{Failure, block_on};
use crate::config::{Config, ConfigError, Loaded};
use crate::server::{Reloader, Server};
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
            loaded.config.set_redis(url)?;
        }
        loaded.config.check_flags()?;
        Ok(loaded)
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    // Before the file is loaded, so that a change during start-up is not missed.
    let mut reloader = args.config.clone().map(Reloader::new);
    let Loaded { config, warnings, .. } = args.load()?;
    telemetry::init_logs(&config.log);
    warnings.iter().for_each(|warning| warn!("{warning}"));
    block_on(config.server.workers, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut server = Server::start(config).await?;
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                error = server.failure() => return Err(error.into()),
                _ = hangup.recv() => {}
                () = Reloader::changed(reloader.as_mut()) => {}
            }
            match &mut reloader {
                Some(reloader) => reloader.reload(&server, || args.load()).await,
                None => info!("there is no file to reload"),
            }
        }
        server.drain().await;
        Ok(())
    })
}

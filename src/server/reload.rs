//! Applies a changed configuration file without dropping a client.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::{error, info, warn};

use super::Server;
use crate::config::{ConfigError, Loaded};
use crate::session::WorkerHandle;

/// The file is read this often. A change counts once two readings agree, so a half-written file is not taken.
const POLL: Duration = Duration::from_millis(400);

/// Compares contents, not times or inodes, so any way of replacing the file is seen, a symlink's swap included.
pub struct Reloader {
    path: PathBuf,
    applied: Option<Vec<u8>>,
    seen: Option<Vec<u8>>,
}

impl Reloader {
    pub fn new(path: PathBuf) -> Self {
        let applied = read(&path);
        Self { path, seen: applied.clone(), applied }
    }

    /// Returns when the file has changed, and so never if there is none.
    pub async fn changed(reloader: Option<&mut Self>) {
        let Some(reloader) = reloader else { return std::future::pending().await };
        loop {
            tokio::time::sleep(POLL).await;
            let before = std::mem::replace(&mut reloader.seen, read(&reloader.path));
            if reloader.seen == before && reloader.seen != reloader.applied {
                return;
            }
        }
    }

    pub async fn reload(&mut self, server: &Server, load: impl FnOnce() -> Result<Loaded, ConfigError>) {
        self.applied = read(&self.path);
        match self.apply(server, load).await {
            Ok(rules) => {
                server.shared.metrics.reloads.inc();
                info!(rules, "reloaded {}", self.path.display());
            }
            Err(cause) => {
                server.shared.metrics.reload_failures.inc();
                error!("the configuration was not reloaded, and the old one stays: {cause}");
            }
        }
    }

    async fn apply(
        &self,
        server: &Server,
        load: impl FnOnce() -> Result<Loaded, ConfigError>,
    ) -> Result<usize, String> {
        if self.applied.as_ref().is_some_and(|text| text.trim_ascii().is_empty()) {
            return Err(format!("{} is empty", self.path.display()));
        }
        if self.applied.is_none() && self.path.exists() && !self.path.is_file() {
            return Err(format!("{} cannot be read twice", self.path.display()));
        }
        let Loaded { config, warnings, .. } = load().map_err(|error| error.to_string())?;
        server.shared.cache.configure(&config).await.map_err(|error| error.to_string())?;
        server.workers.iter().for_each(WorkerHandle::refresh);
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let fixed = server.config.restart_needed(&config);
        if !fixed.is_empty() {
            warn!("these settings changed, and take effect only after a restart: {}", fixed.join(", "));
        }
        Ok(config.rules.len())
    }
}

/// `None` for a pipe too, whose contents belong to the first load.
fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok()).flatten()
}

//! Notices when the configuration file, or a secret or certificate that it names, has changed.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The files are read this often. A change counts once two readings agree, so that a half-written file is not taken,
/// nor a new certificate whose key is still to come.
const POLL: Duration = Duration::from_millis(400);

/// A hash of each file's contents, or `None` if it cannot be read. Contents are compared, not times or inodes, so
/// that any way of replacing a file is seen, including the swap of a symlink.
type Reading = BTreeMap<PathBuf, Option<u64>>;

pub struct WatchedFiles {
    config: PathBuf,
    hasher: RandomState,
    /// The files as they were just before the last load.
    loaded: Reading,
    latest: Reading,
}

impl WatchedFiles {
    pub fn new(config: PathBuf) -> Self {
        let mut files =
            Self { config, hasher: RandomState::new(), loaded: Reading::new(), latest: Reading::new() };
        files.watch_named(&[]);
        files
    }

    pub fn config(&self) -> &Path {
        &self.config
    }

    /// Sets which files the configuration names. One that was watched before keeps its reading, so that a change
    /// during the load is not missed.
    pub fn watch_named(&mut self, named: &[PathBuf]) {
        let reading = |path: &PathBuf| self.loaded.get(path).copied().unwrap_or_else(|| self.hash(path));
        self.loaded = named.iter().chain([&self.config]).map(|path| (path.clone(), reading(path))).collect();
        self.latest = self.loaded.clone();
    }

    /// Takes the files as they are now for the ones that are loaded. Call it just before a load.
    pub fn mark_loaded(&mut self) {
        self.loaded = self.read_all();
    }

    pub async fn changed(&mut self) {
        loop {
            tokio::time::sleep(POLL).await;
            let reading = self.read_all();
            let is_stable = reading == self.latest;
            self.latest = reading;
            if is_stable && self.latest != self.loaded {
                return;
            }
        }
    }

    fn read_all(&self) -> Reading {
        self.loaded.keys().map(|path| (path.clone(), self.hash(path))).collect()
    }

    fn hash(&self, path: &Path) -> Option<u64> {
        read_regular_file(path).map(|contents| self.hasher.hash_one(contents))
    }
}

/// Gives `None` for a pipe too, because its contents belong to the first load.
pub fn read_regular_file(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok()).flatten()
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_during_a_load_is_seen_once_and_a_file_no_longer_named_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let [config, secret] = ["config", "secret"].map(|name| folder.path().join(name));
        let mut files = WatchedFiles::new(config);
        let changes = async |files: &mut WatchedFiles| timeout(POLL * 5, files.changed()).await.is_ok();
        files.watch_named(std::slice::from_ref(&secret));
        assert!(!changes(&mut files).await);

        files.mark_loaded();
        std::fs::write(&secret, "new").unwrap();
        files.watch_named(std::slice::from_ref(&secret));
        assert!(changes(&mut files).await);
        files.mark_loaded();
        assert!(!changes(&mut files).await);

        files.watch_named(&[]);
        std::fs::write(&secret, "newer").unwrap();
        assert!(!changes(&mut files).await);
    }
}

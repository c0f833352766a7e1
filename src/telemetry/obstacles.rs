//! What keeps a rule from helping.

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::Obstacle;
use super::hot_keys::KEY_BYTES;

#[derive(Debug, Default)]
pub(super) struct Obstacles {
    counts: [Counter; Obstacle::ALL.len()],
    examples: [Mutex<Vec<u8>>; Obstacle::ALL.len()],
}

impl Obstacles {
    pub(super) fn note(&self, obstacle: Obstacle, key: &[u8]) {
        self.counts[obstacle as usize].inc();
        // Losing an example is better than making a worker wait.
        if let Some(mut example) = self.examples[obstacle as usize].try_lock() {
            example.clear();
            example.extend(key.iter().take(KEY_BYTES));
        }
    }

    pub(super) fn count(&self, obstacle: Obstacle) -> u64 {
        self.counts[obstacle as usize].get()
    }

    pub(super) fn example(&self, obstacle: Obstacle) -> String {
        String::from_utf8_lossy(&self.examples[obstacle as usize].lock()).into_owned()
    }
}

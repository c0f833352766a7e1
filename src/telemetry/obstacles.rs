//! What keeps a rule from helping.

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::Obstacle;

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
            example.extend(key.iter().take(120));
        }
    }
}

//! A count of the things that exist now.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Its clones share one count.
#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicUsize>);

/// Counts as one, until it is dropped.
pub struct Counted(Tally);

impl Tally {
    /// Also gives how many there were before.
    pub fn add(&self) -> (Counted, usize) {
        (Counted(self.clone()), self.0.fetch_add(1, Relaxed))
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

//! Stops a server's thread at a chosen point, so that a test can force an order.

use std::sync::{Arc, Condvar, Mutex};

use super::eventually;

/// The test's end. Dropping it opens it.
pub struct Gate(Arc<Turnstile>);

/// The server's end.
pub struct Turnstile {
    /// Arrivals after this many pass freely.
    capacity: usize,
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default)]
struct State {
    caught: usize,
    open: bool,
}

impl Gate {
    pub fn new(capacity: usize) -> (Self, Arc<Turnstile>) {
        let turnstile = Arc::new(Turnstile { capacity, state: Mutex::default(), opened: Condvar::new() });
        (Self(turnstile.clone()), turnstile)
    }

    pub fn caught(&self) -> usize {
        self.0.state.lock().unwrap().caught
    }

    /// Waits until something is held.
    #[track_caller]
    pub fn reached(&self) {
        self.reached_by(1);
    }

    #[track_caller]
    pub fn reached_by(&self, count: usize) {
        eventually(&format!("the gate holds {count}"), || self.caught() >= count);
    }

    pub fn open(&self) {
        self.0.state.lock().unwrap().open = true;
        self.0.opened.notify_all();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

impl Turnstile {
    /// Waits for the gate to open, and says whether it had to.
    pub fn pass(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        if state.open || state.caught == self.capacity {
            return false;
        }
        state.caught += 1;
        drop(self.opened.wait_while(state, |state| !state.open));
        true
    }
}

//! When things went wrong. Some promises hold only while nothing does.

use std::cell::Cell;
use std::time::Duration;

use crate::simulation::executor::now;

#[derive(Debug, Clone, Copy)]
pub enum Trouble {
    /// It may cost time and further fetches, but no client may be closed over it.
    Delay,
    /// It may also close clients and lose their replies, as it would without the proxy.
    Outage,
}

/// For each kind, when the last one ended or will end.
#[derive(Default)]
pub struct Troubles([Cell<Option<Duration>>; 2]);

impl Troubles {
    /// Notes a trouble that begins now and lasts for `time`.
    pub fn note(&self, trouble: Trouble, time: Duration) {
        self.0[..=trouble as usize].iter().for_each(|end| end.set(end.get().max(Some(now() + time))));
    }

    /// Whether there has been such a trouble, or a worse one, at any moment from `time` on.
    pub fn since(&self, trouble: Trouble, time: Duration) -> bool {
        self.0[trouble as usize].get() >= Some(time)
    }
}

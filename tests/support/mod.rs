//! Servers, clients and gates for the black-box tests. Whatever is started here ends when its value is dropped.
#![allow(dead_code, reason = "a kit, of which the tests use most")]

mod acceptor;
mod certificates;
mod client;
mod cluster;
mod crowd;
pub mod databases;
mod gate;
mod origin;
mod process;
mod proxy;
mod redis;
mod relay;
mod reply;
mod sentinel;
mod stack;

use std::time::{Duration, Instant};

pub use self::{
    certificates::*, client::*, cluster::*, crowd::*, gate::*, origin::*, process::*, proxy::*, redis::*,
    relay::*, reply::*, sentinel::*, stack::*,
};

/// How long anything that must happen may take. Generous, for a loaded CI machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `find` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Quick at first, then gentle on the machine.
        std::thread::sleep((started.elapsed() / 4).clamp(millis(2), millis(50)));
    }
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn contains(haystack: &[u8], needle: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(haystack, needle.as_ref()).is_some()
}

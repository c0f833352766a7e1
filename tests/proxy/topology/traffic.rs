//! Clients that keep writing through a failover.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crate::support::*;

const WRITERS: usize = 4;

/// Each writer appends rising numbers to a list of its own, and connects again when it is closed.
pub struct Traffic {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    tag: String,
    stop: AtomicBool,
    /// For each writer, the last number that was sent and the last that was acknowledged.
    progress: [(AtomicU64, AtomicU64); WRITERS],
    failures: AtomicU64,
}

impl Traffic {
    /// The lists lie in the slot of `tag`. `login` is each connection's first command.
    pub fn start(proxy: &Proxy, tag: &str, login: &'static str) -> Self {
        let shared = Arc::new(Shared { tag: tag.into(), ..Shared::default() });
        let spawn = |writer| {
            let (shared, address) = (shared.clone(), proxy.address.clone());
            thread::spawn(move || {
                while !shared.stop.load(SeqCst) {
                    if shared.write(writer, Client::connect(&address), login).is_none() {
                        shared.failures.fetch_add(1, SeqCst);
                        thread::sleep(millis(10));
                    }
                }
            })
        };
        let traffic = Self { threads: (0..WRITERS).map(spawn).collect(), shared };
        eventually("all write", || traffic.shared.progress.iter().all(|it| it.1.load(SeqCst) > 20));
        traffic
    }

    /// Waits for `successor` to be promoted and for every writer to reach it. Prints the time between the two.
    pub fn await_recovery(&self, what: &str, successor: &Redis) {
        eventually("Redis promotes the replica", || successor.is_primary());
        let (promoted, progress) = (Instant::now(), &self.shared.progress);
        let sent = progress.each_ref().map(|it| it.0.load(SeqCst));
        for (writer, sent) in sent.into_iter().enumerate() {
            eventually("the writer reaches the new primary", || {
                let last = successor.call(["LINDEX", &self.shared.list(writer), "-1"]);
                last.0[0] == b'$' && !last.is_nil() && last.int() as u64 > sent
            });
        }
        println!("{what}: service was back {:?} after the promotion", promoted.elapsed());
    }

    /// Checks that no write was repeated or reordered. Returns how many failed, and how many `primary` lacks.
    pub fn finish(mut self, primary: &Redis) -> (u64, u64) {
        self.shared.stop.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let lacking = self.shared.progress.iter().enumerate().map(|(writer, (sent, _))| {
            let list = primary.call(["LRANGE", &self.shared.list(writer), "0", "-1"]).items();
            assert!(list.iter().map(Reply::int).is_sorted_by(|a, b| a < b), "{list:?}");
            sent.load(SeqCst) - list.len() as u64
        });
        (self.shared.failures.load(SeqCst), lacking.sum())
    }
}

impl Shared {
    fn list(&self, writer: usize) -> String {
        format!("{{{}}}{writer}", self.tag)
    }

    /// `None` if the connection failed.
    fn write(&self, writer: usize, mut client: Client, login: &str) -> Option<()> {
        client.try_call(login).ok().filter(|reply| !reply.is_error())?;
        let (sent, acknowledged) = &self.progress[writer];
        while !self.stop.load(SeqCst) {
            let number = sent.fetch_add(1, SeqCst) + 1;
            if client.try_call(format!("RPUSH {} {number}", self.list(writer))).ok()?.is_error() {
                self.failures.fetch_add(1, SeqCst);
            } else {
                acknowledged.store(number, SeqCst);
            }
            thread::sleep(millis(2));
        }
        Some(())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

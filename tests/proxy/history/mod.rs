//! Writers commit and delete while readers read through three proxies, and everything that can fail does.
//!
//! Every read is checked against the promise that writes win, and must be answered. `HISTORY_READS` sets the length
//! and `HISTORY_SEED` the choices of keys, commands and faults; the threads' interleaving is the machine's.
//! `HISTORY_BINARY` names another build of the proxy to run.

mod clients;
mod faults;
mod ledger;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use fastrand::Rng;

use self::faults::{Fault, Fleet};
use self::ledger::Ledger;
use crate::support::*;

const PROXIES: usize = 3;
const READERS: usize = 18;
const WRITERS: usize = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Ends the clients also when the faults' thread fails.
struct Ending<'a>(&'a Ledger);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, SeqCst);
    }
}

/// `between` is called between faults.
fn run(nodes: &[Redis], mut between: impl FnMut(&mut Rng)) {
    let (seed, reads) = (setting("HISTORY_SEED", 1), setting("HISTORY_READS", 10_000));
    println!("HISTORY_SEED={seed} HISTORY_READS={reads}");
    let (mut rng, ledger, origin) = (Rng::with_seed(seed), Arc::new(Ledger::new(seed)), Origin::start());
    let served = ledger.clone();
    origin.script(move |request| served.load(&request.path));
    let mut fleet = Fleet::start(&nodes[0].url(), &ledger::config(&origin));
    let (addresses, ledger) = (fleet.addresses(), &*ledger);
    let mut faults = 0;
    thread::scope(|scope| {
        let _ending = Ending(ledger);
        for number in 0..READERS + WRITERS {
            let (proxy, rng) = (number % PROXIES, rng.fork());
            let address = &addresses[proxy];
            let act = if number < READERS { clients::read } else { clients::write };
            scope.spawn(move || {
                let _ending = Ending(ledger);
                clients::run(ledger, proxy, address, rng, act);
            });
        }
        // Whole rounds, so that the shortest run has every fault too.
        while ledger.answered() < reads && !ledger.over.load(SeqCst) {
            let (mut round, before) = ([Fault::ALL; 2].concat(), ledger.answered());
            rng.shuffle(&mut round);
            for fault in round {
                between(&mut rng);
                fault.strike(&mut rng, &mut fleet, nodes, ledger);
                faults += 1;
                thread::sleep(millis(rng.u64(50..200)));
            }
            assert!(ledger.answered() > before, "no read succeeds");
        }
    });
    let (counts, failures) = (&ledger.counts, ledger.failures.lock().unwrap());
    println!("{faults} faults, {counts:?}, failures: {failures:?}");
    assert!(
        [&counts.values, &counts.absences, &counts.writes, &counts.overtaken]
            .iter()
            .all(|it| it.load(SeqCst) > 0)
    );
}

#[test]
fn writes_win_and_no_reader_hangs() {
    run(&[Redis::start()], |_| {});
}

#[test]
fn writes_win_and_no_reader_hangs_in_a_cluster_that_is_resharded() {
    let cluster = Cluster::start();
    let mut open: [Option<Move>; ledger::TAGS] = Default::default();
    run(&cluster.nodes, |rng| {
        for (tag, open) in open.iter_mut().enumerate() {
            match (open.take(), rng.u8(..3)) {
                (None, 0) => *open = Some(cluster.begin_move(tag.to_string())),
                (None, _) => {}
                (Some(moving), 0) => moving.finish(),
                (Some(moving), _) => _ = open.insert(moving).step(),
            }
        }
    });
    assert!(cluster.calls("asking") > 0);
}

//! A seeded simulation of a fleet. The real sessions, flights and Lua scripts run against models of Redis, the origin
//! and the applications, on one thread and a virtual clock. `scripts/simulate` runs it for longer, or replays a seed.
//!
//! `run` is the place to start reading. The promises are checked in `checks` and `client::judge`.

mod chance;
mod checks;
mod client;
mod executor;
mod fleet;
mod network;
mod proxy;
mod redis;
mod run;
mod scenario;
mod trace;
mod world;

use run::run;

/// This takes half a minute in a debug build.
const USUAL_READS: u64 = 60_000;
/// A search stops after so many seeds have failed.
const MOST_FAILURES: usize = 12;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, and is `{text}`")))
}

#[test]
fn the_promises_hold_under_random_faults() {
    if let Some(seed) = setting("SIMULATION_REPLAY") {
        let (tally, log) = trace::record(|| run(seed));
        print!("{log}");
        assert!(tally.is_some(), "seed {seed} fails at the end of its log");
        return;
    }
    let wanted = setting("SIMULATION_READS").unwrap_or(USUAL_READS);
    let first = setting("SIMULATION_FIRST_SEED").unwrap_or(0);
    let (mut seed, mut reads, mut old_values, mut failed) = (first, 0, 0, Vec::new());
    while reads < wanted && failed.len() < MOST_FAILURES {
        if let Some(tally) = run(seed) {
            reads += tally.reads;
            old_values += tally.old_values;
        } else {
            println!("seed {seed} failed; replay it with: scripts/simulate --replay {seed}");
            failed.push(seed);
        }
        seed += 1;
        if seed % 50 == 0 || reads >= wanted {
            println!("{reads} reads and {old_values} old values checked in seeds {first} to {}", seed - 1);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let log = |seed| trace::record(|| run(seed)).1;
    let logs = [0, 1, 2].map(log);
    assert!(logs == [0, 1, 2].map(log), "a second run of a seed differs from the first");
    assert!(logs[0] != logs[1], "the seed makes no difference");
}

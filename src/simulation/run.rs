//! One run, from its seed to the checks at its end.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use super::chance::{millis, pick};
use super::checks::{Checks, LAG};
use super::client;
use super::executor::{self, now, sleep, spawn};
use super::fleet::Fleet;
use super::scenario::{Fault, Scenario};
use super::trace::note;
use super::world::World;

/// By this time after the last client has left, every deadline has passed and idle connections have been closed.
const QUIET_AFTER: Duration = Duration::from_secs(30);
/// By so much, freezes that follow each other can put off the end of an old value.
const LONGEST_FREEZES: Duration = Duration::from_secs(4);

/// How many reads were checked, and how many old values were in Redis after their invalidation and went in time.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub reads: u64,
    pub old_values: u64,
}

/// If a check fails, its message has been printed.
pub fn run(seed: u64) -> Option<Tally> {
    let tally = Rc::<Cell<Tally>>::default();
    let result = tally.clone();
    let main = async move { result.set(simulate(seed).await) };
    catch_unwind(AssertUnwindSafe(|| executor::run(seed, main))).ok().map(|()| tally.get())
}

async fn simulate(seed: u64) -> Tally {
    let checks = Rc::<Checks>::default();
    let world = Rc::new(World::new(Scenario::of(seed), checks.clone()));
    note(format_args!("{:?}", world.scenario));
    let fleet = Rc::new(Fleet::start(&world));
    for _ in 0..world.scenario.clients {
        spawn(client::run(world.clone(), fleet.clone()));
    }
    while !world.scenario.faults.is_empty() && now() < world.scenario.length {
        sleep(millis(0..world.scenario.longest_calm)).await;
        let (fleet, fault) = (fleet.clone(), pick(&world.scenario.faults));
        spawn(async move { fleet.strike(fault).await });
    }
    // Each client and each fault holds the fleet until it is done.
    while Rc::strong_count(&fleet) > 1 {
        sleep(Duration::from_millis(100)).await;
    }
    sleep(QUIET_AFTER).await;
    assert!(world.redis.connections().is_empty(), "a connection to Redis outlives all clients");
    for proxy in fleet.all() {
        assert!(!proxy.has_flights(), "a flight outlives all clients");
        proxy.drain().await;
    }
    let freezes =
        world.scenario.faults.iter().any(|fault| matches!(fault, Fault::FreezeProxy | Fault::FreezeRedis));
    let old_values = checks
        .old_values
        .borrow()
        .check_lives(&checks.contents.borrow(), if freezes { LONGEST_FREEZES } else { LAG });
    Tally { reads: checks.history.borrow().reads(), old_values }
}

//! One run, from its seed to the checks at its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use super::chance::{millis, pick};
use super::checks::Checks;
use super::client;
use super::executor::{self, now, sleep, spawn};
use super::fleet::Fleet;
use super::scenario::{LENGTH, Scenario};
use super::trace::note;
use super::world::World;

/// By this time after the last client has left, every deadline has passed and idle connections have been closed.
const QUIET_AFTER: Duration = Duration::from_secs(30);

/// Gives the number of reads that were checked. If a check fails, its message has been printed.
pub fn run(seed: u64) -> Option<u64> {
    let checks = Rc::<Checks>::default();
    catch_unwind(AssertUnwindSafe(|| executor::run(seed, simulate(seed, checks.clone())))).ok()?;
    Some(checks.history.borrow().reads())
}

async fn simulate(seed: u64, checks: Rc<Checks>) {
    let world = Rc::new(World::new(Scenario::of(seed), checks));
    note(format_args!("{:?}", world.scenario));
    let fleet = Rc::new(Fleet::start(&world));
    for _ in 0..world.scenario.clients {
        spawn(client::run(world.clone(), fleet.clone()));
    }
    let longest_pause = pick(&[300, 1500]);
    while !world.scenario.faults.is_empty() && now() < LENGTH {
        sleep(millis(0..longest_pause)).await;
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
}

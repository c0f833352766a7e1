//! One thread of an application. It sends a pipeline, takes all its replies, builds and stores the client-filled keys that
//! it found missing, and pauses.

use std::mem;
use std::time::Duration;

use super::workload::Workload;
use crate::simulation::chance::{millis, one_in};
use crate::simulation::executor::now;
use crate::simulation::world::{Build, World};

#[derive(Default)]
pub struct Thread {
    unanswered: usize,
    /// When it acts again, once it has all its replies.
    ready_at: Duration,
    /// The keys that its last requests found missing, and those that it is building.
    missing: Vec<Build>,
    building: Vec<Build>,
    /// Those requests were the second look of a library that reads twice.
    looked_again: bool,
}

impl Thread {
    /// When it acts next. It is `None` while it awaits replies, and when it is done.
    pub fn ready_at(&self, world: &World) -> Option<Duration> {
        let has_work =
            self.ready_at < world.scenario.length || !self.missing.is_empty() || !self.building.is_empty();
        (self.unanswered == 0 && has_work).then_some(self.ready_at)
    }

    pub fn note_sent(&mut self) {
        self.unanswered += 1;
    }

    pub fn note_reply(&mut self, missing: Vec<Build>, world: &World) {
        for build in missing {
            self.missing.retain(|earlier| earlier.key != build.key);
            self.missing.push(build);
        }
        self.unanswered -= 1;
        let pauses = self.missing.is_empty() && self.building.is_empty();
        self.ready_at = now() + if pauses { millis(0..world.scenario.longest_pause) } else { Duration::ZERO };
    }

    /// Takes the next step of its builds, which may make up requests. The result is false if it has none.
    pub fn build(&mut self, workload: &mut Workload, world: &World) -> bool {
        let (missing, scenario) = (mem::take(&mut self.missing), &world.scenario);
        self.looked_again = scenario.double_reads && !missing.is_empty() && !self.looked_again;
        if self.looked_again {
            missing.iter().for_each(|build| workload.read(&build.key));
        } else if !missing.is_empty() {
            missing.iter().for_each(|build| world.build_begins(&build.key));
            let is_slow = scenario.slow_builders && one_in(4);
            let ends =
                now() + if is_slow { millis(0..if one_in(4) { 9000 } else { 1500 }) } else { millis(0..50) };
            match () {
                // The builder dies, or finds nothing to store.
                () if (scenario.careless_clients || scenario.slow_builders) && one_in(10) => {}
                () if scenario.pools => {
                    world.pooled_builds.borrow_mut().extend(missing.into_iter().map(|it| (ends, it)))
                }
                () => (self.building, self.ready_at) = (missing, ends),
            }
        } else if !self.building.is_empty() && !scenario.counts_builds && one_in(4) {
            // A build may use Redis too. Its replies come before anything is stored.
            workload.ping();
        } else {
            let mut pooled = world.pooled_builds.borrow_mut();
            self.building.extend(pooled.extract_if(.., |(ends, _)| *ends <= now()).map(|ended| ended.1));
            return self.building.drain(..).map(|build| workload.fill(&build)).count() > 0;
        }
        true
    }
}

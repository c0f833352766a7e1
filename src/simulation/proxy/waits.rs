//! Watches what sessions ask the cache about missing client-filled keys, and judges how each wait ends.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::cache::{Answer, Job, Patience, ReaderId, Report};
use crate::session::Event;
use crate::simulation::checks::Trouble;
use crate::simulation::executor::now;
use crate::simulation::scenario::FILL_TIMEOUT;
use crate::simulation::trace::note;
use crate::simulation::world::World;
use crate::telemetry::DuplicateCause::{Pipeline, SecondRead, TimedOut, Unfilled};

/// The most by which a reader's last look at Redis, and its worker, are late if nothing is frozen.
const LATENESS: Duration = Duration::from_millis(20);

pub struct Waits {
    world: Rc<World>,
    /// The key of each reader, and since when it waits.
    readers: BTreeMap<ReaderId, (String, Duration)>,
}

impl Waits {
    pub fn new(world: Rc<World>) -> Self {
        Self { world, readers: BTreeMap::new() }
    }

    pub fn note_job(&mut self, job: &Job) {
        match job {
            Job::Read(rule, key, reader) if rule.is_client_filled() => {
                let key = String::from_utf8(key.to_vec()).unwrap();
                note(format_args!("{:?} misses {key}, with patience {:?}", reader.id, reader.patience));
                self.world.checks.history.borrow_mut().missed(&key);
                self.world.seemed_shared.update(|seemed| seemed || reader.shares_connection);
                // A reader without a place has had its nil already.
                self.readers.extend((reader.id.place != u64::MAX).then_some((reader.id, (key, now()))));
            }
            Job::Urge(.., id, Patience::Gone) => drop(self.readers.remove(id)),
            _ => {}
        }
    }

    pub fn note_event(&mut self, event: &Event) {
        let Event::Cache(Report::Answer(id, answer)) = event else { return };
        let Some((key, since)) = (*answer != Answer::Waiting).then(|| self.readers.remove(id)).flatten()
        else {
            return;
        };
        note(format_args!("{id:?} of {key} is told {answer:?}"));
        let (World { scenario, checks, .. }, waited) = (&*self.world, now() - since);
        // A builder's third read of its key is taken for another thread's.
        let is_again =
            |(other, (name, _)): (&ReaderId, &(String, _))| other.connection == id.connection && *name == key;
        if *answer == Answer::Nil(SecondRead) && self.readers.iter().any(is_again) {
            self.world.seemed_shared.set(true);
        }
        if *answer == Answer::Build && !scenario.counts_builds {
            checks.history.borrow_mut().build_began(&key, 1, &checks.troubles);
        } else if *answer == Answer::Nil(Pipeline) && scenario.counts_builds {
            checks.history.borrow_mut().could_not_wait(&key);
        } else if matches!(answer, Answer::Nil(SecondRead | TimedOut | Unfilled)) {
            checks.old_values.borrow_mut().gave_uncounted_nil(&key);
        } else if *answer == Answer::Written && scenario.most_threads == 1 && !scenario.pools {
            // Where threads share connections, a proxy cannot tell an old build's write from a new one's.
            checks.old_values.borrow().check_wake(&key, since, &checks.contents.borrow());
        }
        if !checks.troubles.since(Trouble::Delay, since.saturating_sub(FILL_TIMEOUT)) {
            assert!(waited <= FILL_TIMEOUT + LATENESS, "a reader of {key} waited for {waited:?}");
            assert!(
                !scenario.has_prompt_builders()
                    || self.world.seemed_shared.get()
                    || waited < FILL_TIMEOUT * 3 / 4,
                "readers waited for each other, one of them for {key}"
            );
        }
    }
}

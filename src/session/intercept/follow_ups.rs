//! The work that follows a client's writes, such as waking those who wait for their keys.
//!
//! One job is under way at a time, and the keys that are written meanwhile make up the next. So a client that floods
//! Redis with writes cannot flood the connections that the proxy needs for everyone else.

use std::mem;
use std::sync::Arc;

use crate::cache::writes::After;
use crate::cache::{FollowUp, Job, Rule, Writer};
use crate::command::Effect;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::replies::Place;

/// With so many bytes of keys waiting, the client's further writes wait as input.
const MOST_BYTES: usize = 64 * 1024;

/// Most clients never need one, so it takes no room until then.
#[derive(Default)]
pub struct FollowUps(Option<Box<Queue>>);

#[derive(Default)]
struct Queue {
    /// The places in front of the acknowledgements that wait for the job under way, if there is one.
    running: Option<Vec<Place>>,
    next: FollowUp,
    next_places: Vec<Place>,
    /// So many jobs must end before all that Redis refused ahead of a write has been repeated.
    jobs_until_repeated: u8,
}

impl FollowUps {
    #[inline]
    pub fn require_room(&self) -> Result<(), Wait> {
        if self.0.as_ref().is_none_or(|queue| queue.next.keys.size() < MOST_BYTES) {
            Ok(())
        } else {
            Err(Wait::Room)
        }
    }

    pub fn withholds_replies(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|queue| queue.running.iter().flatten().chain(&queue.next_places).next().is_some())
    }

    /// Whether a write has run and its key's lease may still stand, so that a later read could join an older load.
    #[inline]
    pub fn owes_revocation(&self) -> bool {
        self.0.as_ref().is_some_and(|queue| queue.jobs_until_repeated > 0)
    }

    pub fn add(&mut self, rule: &Arc<Rule>, key: &[u8], after: After) {
        let queue = self.0.get_or_insert_default();
        if after.repeats_before {
            queue.jobs_until_repeated = 1 + u8::from(queue.running.is_some());
        }
        let keys = &mut queue.next.keys;
        // The parts of one collection that have all been written are followed as one.
        let repeats =
            |last: (&Arc<Rule>, &[u8], After)| Arc::ptr_eq(last.0, rule) && (last.1, last.2) == (key, after);
        if after.effect != Effect::Extend || !keys.iter().next_back().is_some_and(repeats) {
            keys.push(rule, key, after);
        }
    }

    pub fn add_flush(&mut self) {
        self.0.get_or_insert_default().next.flushed = true;
    }

    /// Makes the replies behind this place wait for all that has been added.
    pub fn withhold(&mut self, place: Place) {
        self.0.get_or_insert_default().next_places.push(place);
    }

    /// Starts what has been added, unless a job is under way.
    #[inline]
    pub fn start(&mut self, writer: impl FnOnce() -> Writer, cx: &mut Context) {
        if let Some(queue) = self.0.as_mut().filter(|queue| queue.running.is_none()) {
            queue.running = Some(mem::take(&mut queue.next_places));
            cx.ask(Job::FollowUp(FollowUp { writer: writer(), ..mem::take(&mut queue.next) }));
        }
    }

    /// Notes the end of the job that was under way, and gives the places that waited for it.
    pub fn finish(&mut self) -> Vec<Place> {
        let places = self.0.as_mut().and_then(|queue| {
            queue.jobs_until_repeated = queue.jobs_until_repeated.saturating_sub(1);
            queue.running.take()
        });
        self.0.take_if(|queue| queue.next.keys.is_empty() && !queue.next.flushed);
        places.unwrap_or_default()
    }
}

//! The work that follows a client's writes, such as waking those who wait for their keys.
//!
//! One piece of work is under way at a time, and the keys that are written meanwhile make up the next. So a client
//! that floods Redis with writes cannot flood the connections that the proxy needs for everyone else.

use std::collections::VecDeque;
use std::mem;

use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::keys::Keys;
use crate::session::messages::{Action, FollowUp};
use crate::session::replies::Place;

/// With so many bytes of keys waiting, the client's further writes wait as input.
const MOST_BYTES: usize = 64 * 1024;

struct Job {
    work: FollowUp,
    keys: Keys,
    /// The places in front of the acknowledgements that wait for it.
    places: Vec<Place>,
}

#[derive(Default)]
pub struct FollowUps {
    /// The first is under way, and has handed its keys over.
    jobs: VecDeque<Job>,
    waiting_bytes: usize,
}

impl FollowUps {
    #[inline]
    pub fn require_room(&self) -> Result<(), Wait> {
        if self.waiting_bytes < MOST_BYTES { Ok(()) } else { Err(Wait::Room) }
    }

    /// The first place among the client's replies that waits for some of the work.
    #[inline]
    pub fn first_place(&self) -> Option<Place> {
        self.jobs.iter().find_map(|job| job.places.first().copied())
    }

    pub fn add(&mut self, work: FollowUp, keys: Keys, place: Option<Place>, cx: &mut Context) {
        self.waiting_bytes += keys.size();
        let count = self.jobs.len();
        match self.jobs.back_mut().filter(|last| count > 1 && last.work == work) {
            Some(last) => {
                last.keys.extend(keys.iter());
                last.places.extend(place);
            }
            None => self.jobs.push_back(Job { work, keys, places: place.into_iter().collect() }),
        }
        if count == 0 {
            self.start(cx);
        }
    }

    /// Notes the end of the work that was under way, and gives the places that waited for it.
    pub fn finish(&mut self, cx: &mut Context) -> Vec<Place> {
        let places = self.jobs.pop_front().map(|job| job.places).unwrap_or_default();
        self.start(cx);
        places
    }

    /// Starts all that is left, since the client is gone.
    pub fn close(&mut self, cx: &mut Context) {
        while !self.jobs.is_empty() {
            self.finish(cx);
        }
    }

    fn start(&mut self, cx: &mut Context) {
        if let Some(job) = self.jobs.front_mut() {
            self.waiting_bytes -= job.keys.size();
            cx.act(Action::FollowUp(cx.client, job.work, mem::take(&mut job.keys)));
        }
    }
}

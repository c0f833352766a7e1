//! Tells from the way in which a client's requests arrive what a wait would cost its application.
//!
//! Requests that were received together are a *pipeline*. Input that comes while replies are owed is taken for another
//! thread's, and the connection is then *shared*. Replies keep their order, so a read that waits holds up that thread too.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::cache::{Membership, Patience, Pools, Reader, ReaderId, Writer};
use crate::resp::Request;

/// A connection counts as shared for so long after it last showed that.
const SHARED_FOR: Duration = Duration::from_secs(10);
/// Libraries give longer names only to say what wraps them.
const LONGEST_LIBRARY: usize = 64;

/// A request's number on its connection, and that of the first request of its pipeline.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Turn {
    pub request: u64,
    pub pipeline: u64,
}

pub struct Arrivals {
    connection: u64,
    next: Turn,
    shared_until: Option<Instant>,
    /// The requests from this one on are all about the same keys, whose hash this is.
    run_start: u64,
    run_subject: Option<u64>,
    host: Option<IpAddr>,
    library: Box<[u8]>,
    pool: Option<Membership>,
}

impl Arrivals {
    /// `connection` tells this client from all others in the proxy.
    pub fn new(connection: u64, host: Option<IpAddr>) -> Self {
        let (next, library) = Default::default();
        Self {
            connection,
            next,
            shared_until: None,
            run_start: 0,
            run_subject: None,
            host,
            library,
            pool: None,
        }
    }

    /// The turn of the request that is being sent.
    #[inline]
    pub fn turn(&self) -> Turn {
        self.next
    }

    /// Notes input that does not continue a request. `overlaps` says that replies are still owed.
    #[inline]
    pub fn note_pipeline(&mut self, overlaps: bool, now: Instant) {
        self.next.pipeline = self.next.request;
        if overlaps {
            self.note_shared(now);
        }
    }

    pub fn note_shared(&mut self, now: Instant) {
        self.shared_until = Some(now + SHARED_FOR);
    }

    /// Notes that the present request is done with. `subject` is a hash of its keys, if they have a rule.
    #[inline]
    pub fn note_request(&mut self, subject: Option<u64>) {
        if subject.is_none() || subject != self.run_subject {
            (self.run_start, self.run_subject) = (self.next.request, subject);
        }
        self.next.request += 1;
    }

    /// Notes that requests of an unknown kind are held up behind the present one.
    pub fn note_backlog(&mut self) {
        (self.run_start, self.run_subject) = (self.next.request, None);
    }

    /// Learns the client's library from CLIENT SETINFO. A Redis that refuses the command does not matter.
    pub fn note_library(&mut self, request: &Request, pools: &Pools) {
        if request.arg_is(2, "lib-name") {
            self.library = request.arg(3).iter().take(LONGEST_LIBRARY).copied().collect();
        } else if request.arg_is(2, "lib-ver") {
            self.pool = pools.join(self.host, &self.library, request.arg(3));
        }
    }

    #[inline]
    pub fn is_shared(&self, now: Instant) -> bool {
        self.shared_until.is_some_and(|until| now < until)
    }

    /// Readers of the same key behind a read lose nothing by its wait, so only others count.
    pub fn patience(&self, turn: Turn, now: Instant) -> Patience {
        if turn.request < self.run_start && self.is_shared(now) { Patience::Crowded } else { Patience::Full }
    }

    pub fn reader_id(&self, place: u64, element: u32) -> ReaderId {
        ReaderId { connection: self.connection, place, element }
    }

    pub fn reader(&self, id: ReaderId, since: Instant, patience: Patience, now: Instant) -> Reader {
        let pool = self.pool.as_ref().map(Membership::member);
        Reader { id, since, patience, shares_connection: self.is_shared(now), pool }
    }

    pub fn writer(&self, now: Instant) -> Writer {
        Writer { connection: self.connection, shares_connection: self.is_shared(now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_crowded_only_by_another_threads_request_for_something_else() {
        let (mut arrivals, now) = (Arrivals::new(1, None), Instant::now());
        let mut patience_after = |overlaps, subjects: &[Option<u64>]| {
            arrivals.note_pipeline(overlaps, now);
            subjects.iter().for_each(|subject| arrivals.note_request(*subject));
            [0, 2].map(|request| arrivals.patience(Turn { request, pipeline: 0 }, now) == Patience::Crowded)
        };
        assert_eq!(patience_after(false, &[Some(7), None, Some(8)]), [false, false]);
        assert_eq!(patience_after(true, &[Some(8)]), [true, false]);
        assert_eq!(patience_after(true, &[None]), [true, true]);
    }
}

//! What goes into a flight and what comes out. A flight itself does no I/O and reads no clock.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::answer::Delivery;
use super::call::{Call, CallResult};
use super::rules::Rule;
use super::stamp::Guard;
use crate::origin::{LoadError, Urgency};

/// Pairs a call or a fetch with its result. It is unique within one flight.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A value, or `None` if the origin has none.
pub type FetchResult = Result<Option<Bytes>, LoadError>;

pub enum Action {
    /// Send this to Redis, and report [`Event::Replied`].
    Call(RequestId, Call),
    /// Send this to Redis, whatever becomes of the flight. Nobody wants its reply.
    Send(Call),
    /// Have the rule's loader fetch the flight's key, and report [`Event::Fetched`].
    Fetch(RequestId, Arc<Rule>, Urgency),
    /// The result of this request is no longer wanted. Reporting it all the same does no harm.
    Cancel(RequestId),
    /// Guard the flight's key, whose value is in doubt.
    Guard(Arc<Rule>, Guard),
    Answer(Delivery),
}

pub enum Event {
    Replied(RequestId, CallResult),
    Fetched(RequestId, FetchResult),
}

/// The time and the chance for one step of a flight, and the place for its actions.
pub struct Context<'a> {
    pub now: Instant,
    /// The same moment by the wall clock, which only envelopes use.
    pub epoch_millis: i64,
    /// It makes the tokens of leases, so no two proxies may seed it alike.
    pub random: &'a mut fastrand::Rng,
    pub last_request: &'a mut RequestId,
    pub actions: &'a mut Vec<Action>,
}

impl Context<'_> {
    pub(super) fn new_token(&mut self) -> String {
        format!("{:032x}", self.random.u128(..))
    }

    pub(super) fn request(&mut self, action: impl FnOnce(RequestId) -> Action) -> RequestId {
        self.last_request.0 += 1;
        self.actions.push(action(*self.last_request));
        *self.last_request
    }

    pub(super) fn call(&mut self, call: Call) -> RequestId {
        self.request(|id| Action::Call(id, call))
    }

    pub(super) fn deliver(&mut self, delivery: Delivery) {
        self.actions.push(Action::Answer(delivery));
    }
}

/// What a flight needs after a step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    /// Another step when a request ends, when its waker is woken, or at this time.
    Pending(Option<Instant>),
    /// Nothing: it has left the table.
    Ended,
}

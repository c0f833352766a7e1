//! What goes into a flight and what comes out. A flight itself does no I/O and reads no clock.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::answer::Delivery;
use super::call::{Call, Redis, parse};
use super::fill::record::{Status, Update};
use super::keys::Key;
use super::listing::Listing;
use super::load::commit::{Commit, Committed};
use super::load::lease::{Found, Look};
use super::rules::Rule;
use super::stamp::Guard;
use crate::origin::{LoadError, Urgency};
use crate::upstream::CallError;

/// Pairs a renewal or a fetch with its result. It is unique within one flight.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A value, or `None` if the origin has none.
pub type FetchResult = Result<Option<Bytes>, LoadError>;

pub enum Action {
    /// Have Redis do this, and report the event that it ends in.
    Ask(RequestId, Request),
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

/// What a flight asks of Redis. Apart from a renewal, it has one such request under way at a time.
pub enum Request {
    Look(Look),
    List(Listing),
    Renew(Call),
    Commit(Commit),
    Update(Update),
}

pub enum Event {
    Looked(Result<Found, CallError>),
    Listed(Result<Listing, CallError>),
    /// It says whether the lease still stood.
    Renewed(RequestId, Result<bool, CallError>),
    Committed(Result<Committed, CallError>),
    Updated(Result<Status, CallError>),
    Fetched(RequestId, FetchResult),
}

impl Request {
    pub async fn run(self, id: RequestId, redis: &dyn Redis, key: &Key) -> Event {
        match self {
            Self::Look(look) => Event::Looked(look.run(redis, key).await),
            Self::List(listing) => Event::Listed(listing.run(redis, key).await),
            Self::Renew(call) => Event::Renewed(id, parse(redis.call(call).await)),
            Self::Commit(commit) => Event::Committed(commit.run(redis, key).await),
            Self::Update(update) => Event::Updated(update.run(redis, key).await),
        }
    }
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

    pub(super) fn ask(&mut self, request: Request) -> RequestId {
        self.request(|id| Action::Ask(id, request))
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

//! What is remembered of a read's request until it has been answered.

use super::arrivals::Turn;
use crate::session::replies::Place;
use crate::session::state::State;

#[derive(Clone, Copy)]
pub struct Source {
    pub turn: Turn,
    /// For an MGET with a key under a loader, the place of the reply's header.
    pub array: Option<Place>,
    /// If the request is being sent again, the place of its first reply.
    pub replay: Option<Place>,
    /// Sending it again could give another reply than the client asked for, so it cannot wait for a build.
    pub sealed: bool,
    /// The argument of the CLIENT CACHING that came before it.
    pub caching: Option<bool>,
    /// The client speaks RESP3, and it also keeps a copy of the value until Redis tells it of a change.
    pub resp3: bool,
    pub tracking: bool,
}

impl Source {
    #[inline]
    pub fn new(turn: Turn, caching: Option<bool>, state: &State) -> Self {
        let resp3 = state.identity().resp3;
        let tracking = resp3 && state.is_tracking();
        Self { turn, array: None, replay: None, sealed: false, caching, resp3, tracking }
    }
}

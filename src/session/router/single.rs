//! Sends a client's requests to one Redis, or to the primary that Sentinels name.

use std::sync::Arc;

use super::outcome::Consequence;
use super::route::{Outgoing, Route, Sharing};
use crate::resp::Scanner;
use crate::session::arena::ConnectionId;
use crate::session::connections::Access;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::messages::Part;
use crate::session::state::State;
use crate::upstream::Node;

pub struct Single {
    route: Route,
    /// The reads of a burst on a shared connection, in case they must be sent again.
    reads: Vec<u8>,
    /// How many of them were sent, and how many are answered.
    sent: u32,
    answered: u32,
}

impl Single {
    pub fn new(node: Arc<Node>) -> Self {
        Self { route: Route::new(node), reads: Vec::new(), sent: 0, answered: 0 }
    }

    #[inline]
    pub fn route(&self) -> &Route {
        &self.route
    }

    #[inline]
    pub fn route_mut(&mut self) -> &mut Route {
        &mut self.route
    }

    #[inline]
    pub fn send(&mut self, outgoing: Outgoing, state: &State, cx: &mut Context) -> Result<(), Wait> {
        if self.route.is_idle() {
            self.reads.clear();
            (self.sent, self.answered) = (0, 0);
        } else if !self.route.admits(outgoing.sharing) {
            return Err(Wait::Order);
        }
        self.route.send(outgoing, 0, state, cx);
        if let Some((_, Some(Access::Read))) = self.route.busy_on() {
            self.reads.extend_from_slice(outgoing.bytes);
            self.sent += outgoing.replies;
        }
        Ok(())
    }

    #[inline]
    pub fn note_received(&mut self, part: Part) {
        self.route.note_received(part);
        self.answered = self.answered.wrapping_add(part.ended());
    }

    /// A client whose own connection ends is closed, as it would be without the proxy. So is one that may or may not
    /// have made a write.
    pub fn lost(&mut self, connection: ConnectionId, state: &State, cx: &mut Context) -> Consequence {
        let own = self.route.own() == Some(connection);
        let busy = self.route.busy_on().filter(|busy| busy.0 == connection);
        self.route.forget(connection);
        match busy {
            None if own => Consequence::ClosesAfterReplies,
            None => Consequence::None,
            Some((_, Some(Access::Read))) if self.route.own().is_some() => {
                // No write has followed these reads, since it would have waited for their replies.
                let unanswered = &self.reads[Scanner::default().scan(&self.reads, self.answered).bytes..];
                let replies = self.sent - self.answered;
                self.route.send(
                    Outgoing { replies, ..Outgoing::one(unanswered, Sharing::Never) },
                    0,
                    state,
                    cx,
                );
                cx.view.metrics.resent_reads.inc_by(replies.into());
                Consequence::None
            }
            Some(_) => Consequence::Closes,
        }
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        if self.route.is_idle() {
            self.reads = Vec::new();
        }
    }
}

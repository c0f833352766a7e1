//! Decides when Redis is told that a client sends no more, so that it stops holding a blocking command for it.
//!
//! Told too late, Redis gives a job to a client that has left. Told too soon, it drops the replies that it has not
//! sent, and the requests that still wait in the proxy never run.

use std::time::{Duration, Instant};

use super::context::Context;
use super::messages::Action;

/// A blocking command that is unanswered for this long is really blocked. It is longer than a round trip.
const BLOCKED_AFTER: Duration = Duration::from_millis(10);
/// In a drain the client still takes its replies, so there is time to be surer of that.
const SURELY_BLOCKED_AFTER: Duration = Duration::from_millis(300);

/// Why no more requests are taken from a client.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InputEnd {
    /// It has closed its socket, or at least the half that it sends on.
    Left,
    /// The proxy is stopping.
    Drain,
}

/// How things stand for a client whose next reply Redis may hold back without end.
pub struct Blocked {
    /// Further requests of the client wait in the proxy.
    pub requests_wait: bool,
    /// The client has not taken all its replies, so Redis may have more that the proxy does not read.
    pub replies_wait: bool,
    /// A count that moves whenever Redis sends some of a reply.
    pub received: u32,
}

pub struct Leaving {
    end: InputEnd,
    /// When to look again, and what `Blocked::received` was when that was decided.
    watch: Option<(Instant, u32)>,
}

impl Leaving {
    pub fn new(end: InputEnd) -> Self {
        Self { end, watch: None }
    }

    pub fn has_left(&self) -> bool {
        self.end == InputEnd::Left
    }

    /// Whether Redis is to be told now. If that depends on its staying silent, a timer brings the question up again.
    pub fn is_time(&mut self, blocked: Blocked, cx: &mut Context) -> bool {
        let patience = match self.end {
            InputEnd::Left if !blocked.requests_wait => return true,
            InputEnd::Left => BLOCKED_AFTER,
            InputEnd::Drain if blocked.replies_wait => {
                self.watch = None;
                return false;
            }
            InputEnd::Drain => SURELY_BLOCKED_AFTER,
        };
        match self.watch {
            Some((until, _)) if cx.now.instant < until => false,
            Some((_, received)) if received == blocked.received => true,
            _ => {
                self.watch = Some((cx.now.instant + patience, blocked.received));
                cx.act(Action::StartTimer(cx.client, patience));
                false
            }
        }
    }
}

//! Decides whether a client's next request may go, and how far ahead of it the client is read.
//!
//! The other parts of a session only give reasons. A request that waits is offered to them again later.

/// This much input is read behind a request that waits, which is enough to prepare many writes together.
const READ_AHEAD: usize = 64 * 1024;
/// After a wait of so many ticks, or 2 s, the client is read further, since its leaving shows only at the end of that.
const LONG_WAIT_TICKS: u8 = 5;
/// A client that can neither send nor be served for so many ticks, or 10 s, is given up.
const HOPELESS_TICKS: u8 = 25;

/// Why a request cannot go yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    /// It could overtake an earlier request, or must see what that does.
    Order,
    /// It writes a key that the same client has read, and that read has no answer yet.
    OwnRead,
    /// Too much is held for this client already.
    Room,
    /// Redis's reply to an earlier command decides what this one means, or whether it may be sent.
    Reply,
    /// The proxy's own user is sending what must go before its writes.
    Preparation,
}

impl Wait {
    /// Whether only `Gate::end` ends it. Any progress may end the others, so the request is simply offered again.
    fn is_ended_by_an_event(self) -> bool {
        matches!(self, Self::Reply | Self::Preparation)
    }
}

/// What the client's socket shows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    KeepsUp,
    /// The client does not take its replies.
    Behind,
}

#[derive(Default)]
pub struct Gate {
    wait: Option<Wait>,
    /// The client is being closed, so no request will go again.
    closed: bool,
    /// The ticks since a request went, a reply came or the client took one.
    stalled_ticks: u8,
}

impl Gate {
    /// Whether it is worth offering the next request.
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.closed && !self.wait.is_some_and(Wait::is_ended_by_an_event)
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    #[inline]
    pub fn wait(&mut self, wait: Wait) {
        self.wait = Some(wait);
    }

    /// Ends a wait, if it is for this reason.
    pub fn end(&mut self, wait: Wait) {
        self.wait.take_if(|present| *present == wait);
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    #[inline]
    pub fn note_progress(&mut self) {
        self.stalled_ticks = 0;
    }

    pub fn tick(&mut self) {
        self.stalled_ticks = self.stalled_ticks.saturating_add(1);
    }

    /// Whether nothing has moved for a whole tick.
    pub fn is_stalled(&self) -> bool {
        self.stalled_ticks > 1
    }

    pub fn is_hopeless(&self) -> bool {
        self.stalled_ticks > HOPELESS_TICKS
    }

    /// How much input may be held behind a request that waits.
    ///
    /// Many clients write a whole pipeline before they read, and would be deadlocked if they were not read. A client
    /// that is blocked in Redis must be read to the end, or it would take a job after it has left.
    #[inline]
    pub fn read_ahead(&self, reading: Reading, blocked: bool, max_backlog: usize) -> usize {
        let further = reading == Reading::Behind || blocked || self.stalled_ticks >= LONG_WAIT_TICKS;
        if further { max_backlog } else { READ_AHEAD.min(max_backlog) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_an_event_is_ended_only_by_that_event() {
        let mut gate = Gate::default();
        gate.wait(Wait::Order);
        assert!(gate.is_open());
        gate.wait(Wait::Preparation);
        gate.end(Wait::Reply);
        assert!(!gate.is_open());
        gate.end(Wait::Preparation);
        assert!(gate.is_open());
    }

    #[test]
    fn a_client_is_read_further_once_it_has_waited_long() {
        let mut gate = Gate::default();
        assert_eq!(gate.read_ahead(Reading::KeepsUp, false, usize::MAX), READ_AHEAD);
        (0..LONG_WAIT_TICKS).for_each(|_| gate.tick());
        assert_eq!(gate.read_ahead(Reading::KeepsUp, false, usize::MAX), usize::MAX);
    }
}

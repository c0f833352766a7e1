//! A client's turn in the loop: reading its requests, and writing its replies.

use std::mem;

use super::arena::Id;
use super::client::{Client, Findings, Hold};
use super::hub::{Hub, View};
use super::replies::{HIGH_WATER, Slot, Task};
use crate::command::Command;
use crate::resp::{Parsed, RequestLimits, RequestParser};

/// Past so many slots, further requests wait as input, which is far smaller.
const MOST_SLOTS: usize = 4096;
/// Input read ahead of a request that waits: enough to see the client leave, and to revoke writes together.
const READ_AHEAD: usize = 64 * 1024;

pub struct Turn<'a> {
    pub id: Id,
    pub client: &'a mut Client,
    pub hub: &'a mut Hub,
    pub view: &'a View,
}

impl<'a> Turn<'a> {
    /// Gives the client another turn soon.
    #[inline]
    pub fn wake(&mut self) {
        if !mem::replace(&mut self.client.ready, true) {
            self.hub.ready_clients.push(self.id);
        }
    }

    /// Sends on what waited, and then one read's worth of new requests.
    pub fn serve(&mut self, scratch: &mut [u8]) {
        self.client.ready = false;
        self.start_loads();
        self.resend();
        if self.client.stalled {
            self.pump_buffered();
        }
        if !self.client.socket.readable || !self.wants_input() {
            return;
        }
        match self.client.socket.read(scratch) {
            Ok(0) => {}
            Ok(count) if self.client.input.is_empty() => {
                self.client.surveyed = false;
                let used = self.pump(&scratch[..count]);
                self.client.input.push(&scratch[used..count]);
            }
            Ok(count) => {
                self.client.input.push(&scratch[..count]);
                self.pump_buffered();
            }
            Err(_) => self.client.eof = true,
        }
    }

    /// Many clients write a whole pipeline before they read. Ceasing to read one of those would deadlock it.
    fn wants_input(&self) -> bool {
        let client = &*self.client;
        let most =
            if client.socket.writable { READ_AHEAD } else { self.hub.shared.server.limits.max_backlog };
        let congested = |home| self.hub.conns.get(home).is_some_and(|conn| conn.link.out.len() > HIGH_WATER);
        let full = client.stalled && client.input.len() >= most;
        !client.eof && !full && !client.routes.iter().filter_map(|route| route.home).any(congested)
    }

    fn pump_buffered(&mut self) {
        let mut input = mem::take(&mut self.client.input);
        let used = self.pump(input.bytes());
        input.consume(used);
        self.client.input = input;
    }

    pub fn limits(&self) -> RequestLimits {
        let limits = &self.hub.shared.server.limits;
        RequestLimits { bulk: limits.max_bulk_size, request: limits.max_request_size }
    }

    /// Dispatches the requests at the start of `input`, and returns how many bytes they took.
    fn pump(&mut self, input: &[u8]) -> usize {
        let (mut parser, limits, view) = (mem::take(&mut self.client.parser), self.limits(), self.view);
        // Pipelines tend to repeat one command.
        let mut last: (&[u8], Option<&'a Command>) = (&[], None);
        let mut used = 0;
        self.client.stalled = false;
        while used < input.len() {
            let rest = &input[used..];
            if !self.may_dispatch() || (!self.client.state.accepted && !self.admit(&mut parser, rest)) {
                self.client.stalled = true;
                break;
            }
            let consumed = match parser.parse(rest, limits) {
                Ok(Parsed::Request(request)) => {
                    let command = match last {
                        (header, Some(command)) if rest.starts_with(header) => command,
                        _ => view.map.commands.named(request.arg(0)),
                    };
                    last =
                        request.header_len().map_or((&[], None), |length| (&rest[..length], Some(command)));
                    if !self.dispatch(command.resolve(&request), &request, &rest[request.consumed..]) {
                        self.client.stalled = true;
                        break;
                    }
                    self.client.findings = Findings::default();
                    self.hub.pace.requests += 1;
                    self.client.active = true;
                    request.consumed
                }
                Ok(Parsed::Nothing(consumed)) => {
                    self.client.active = true;
                    consumed
                }
                Ok(Parsed::Incomplete) => {
                    self.client.active = true;
                    break;
                }
                Err(error) => {
                    self.hang_up_with(&error.reply());
                    break;
                }
            };
            used += consumed;
            self.client.revoked = self.client.revoked.saturating_sub(consumed);
            parser.reset();
        }
        if self.client.hold == Hold::Closed {
            self.client.stalled = false;
            return input.len();
        }
        self.client.parser = parser;
        used
    }

    #[inline]
    fn may_dispatch(&mut self) -> bool {
        let client = &mut *self.client;
        if client.hold == Hold::Quiet && client.outstanding == 0 {
            client.hold = Hold::None;
        }
        client.hold == Hold::None
            && client.replies.len() < MOST_SLOTS
            && client.cluster.is_settled(client.outstanding, self.view.map.version)
            && (client.routes.first().is_some_and(|route| route.home.is_some()) || self.find_home())
    }

    /// Applies protected mode, and Redis's small limits for a client that has not authenticated. True to go on.
    #[cold]
    fn admit(&mut self, parser: &mut RequestParser, input: &[u8]) -> bool {
        // Only for its effect on the parser. An error comes again when the caller parses.
        let _ = parser.parse(input, self.limits());
        let excess = parser.unauthenticated_error();
        let findings = &self.client.findings;
        if findings.refusal.is_some() || !(self.client.guarded || excess.is_some()) {
            return true;
        }
        match excess.filter(|_| findings.unauthenticated) {
            Some(error) => self.hang_up_with(&error.reply()),
            None => self.probe(),
        }
        false
    }

    /// Closes the client after the replies that it is still owed, and then `last_words`.
    pub fn hang_up_with(&mut self, last_words: &[u8]) {
        let client = &mut *self.client;
        client.hold = Hold::Closed;
        if !client.replies.ended {
            client.replies.push_local(last_words);
            client.replies.push(Slot::new(Task::Hangup));
            client.replies.advance();
        }
    }

    /// Writes what is ready. False once the client is done with.
    pub fn flush(&mut self) -> bool {
        let client = &mut *self.client;
        let before = client.replies.out.len();
        // As in Redis, the requests that a client got through before it left are still run.
        client.gone = client.gone || client.socket.flush(&mut client.replies.out).is_err();
        if client.gone {
            client.replies.out.consume(client.replies.out.len());
        }
        let progressed = client.replies.out.len() < before;
        if progressed {
            client.stuck = 0;
        }
        let advanced = client.replies.advance();
        let sent = client.gone || client.socket.has_sent(&client.replies.out);
        let owed = !client.replies.is_empty() || client.stalled || client.state.raw;
        if sent && (client.replies.ended || (client.eof && !owed)) {
            return false;
        }
        if advanced
            || (progressed && !client.unstarted.is_empty())
            || (client.socket.readable && self.wants_input())
        {
            self.wake();
        }
        if self.client.eof && !self.client.stalled {
            self.let_go();
        }
        for home in self.client.routes.iter().filter_map(|route| route.home) {
            if let Some(conn) = self.hub.conns.get_mut(home).filter(|conn| conn.paused)
                && self.client.replies.has_room_for(home)
            {
                conn.paused = false;
                self.hub.mark_ready(home);
            }
        }
        true
    }

    /// Passes a client's end of input on to Redis if it may be blocked there, so that it takes nothing as it leaves.
    /// Not sooner, because Redis drops the replies that it still holds.
    pub fn let_go(&mut self) {
        let client = &*self.client;
        let blocked = client.replies.front().filter(|slot| slot.may_block && slot.waiting > 0 && !slot.torn);
        if client.state.raw || blocked.is_some() {
            let busy = client.routes.iter().filter(|route| route.waiting > 0 || client.state.raw);
            for home in busy.filter_map(|route| route.home) {
                if self.hub.conns.get(home).is_some_and(|conn| !conn.finishing)
                    && let Some(conn) = self.hub.outbound(home)
                {
                    conn.finishing = true;
                }
            }
        }
    }
}

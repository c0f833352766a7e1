//! One client from its arrival to its closing. Bytes or an event, and the time, go in; actions come out.

use std::mem;
use std::time::Instant;

use tracing::{debug, warn};

use super::arena::ConnectionId;
use super::connections::Connections;
use super::context::Context;
use super::exchange::Exchange;
use super::gate::{Gate, Reading};
use super::leaving::{Blocked, InputEnd, Leaving};
use super::memory::{Allowance, LARGE};
use super::messages::{Event, Loss};
use super::opening::{Attempt, Opening, Peer};
use crate::command::Command;
use crate::resp::{Parsed, RequestParser, encode};
use crate::upstream::Buffer;

enum Phase {
    Opening(Opening),
    Serving(Box<Exchange>),
    /// The client is to be closed at once, whatever it is owed.
    Over,
}

pub struct Session {
    phase: Phase,
    input: Buffer,
    parser: RequestParser,
    /// A request waits at the start of `input`.
    waiting: bool,
    /// It is there once no more requests are taken.
    leaving: Option<Leaving>,
    reading: Reading,
    /// The client has sent something since the last tick.
    active: bool,
    /// What `Memory` has been told that this session holds.
    counted: usize,
}

impl Session {
    pub fn new(peer: Peer, now: Instant) -> Self {
        Self {
            phase: Phase::Opening(Opening::new(peer, now)),
            input: Buffer::default(),
            parser: RequestParser::default(),
            waiting: false,
            leaving: None,
            reading: Reading::KeepsUp,
            active: false,
            counted: 0,
        }
    }

    #[inline]
    pub fn exchange(&self) -> Option<&Exchange> {
        if let Phase::Serving(exchange) = &self.phase { Some(exchange) } else { None }
    }

    #[inline]
    pub fn exchange_mut(&mut self) -> Option<&mut Exchange> {
        if let Phase::Serving(exchange) = &mut self.phase { Some(exchange) } else { None }
    }

    /// Dials Redis, if the client has no connection yet.
    pub fn open(&mut self, cx: &mut Context) {
        if let Phase::Opening(opening) = &mut self.phase
            && opening.attempt(self.input.bytes(), cx) == Attempt::GivenUp
        {
            self.phase = Phase::Over;
        }
    }

    /// Notes that one of the client's own connections has opened.
    pub fn connected(&mut self, cx: &mut Context) {
        if let Phase::Opening(opening) = &mut self.phase
            && let Some(router) = opening.take_router()
        {
            self.phase = Phase::Serving(Box::new(Exchange::new(router, opening.peer(), cx)));
        }
    }

    /// Notes that a connection has ended. `expected` says that the proxy had told Redis of the client's leaving.
    pub fn lost(&mut self, connection: ConnectionId, loss: &Loss, expected: bool, cx: &mut Context) {
        match (&mut self.phase, loss) {
            (Phase::Opening(_), Loss::Refused(last_words)) => {
                self.connected(cx);
                self.exchange_mut().into_iter().for_each(|exchange| exchange.close_with(last_words));
            }
            (Phase::Opening(opening), _) => {
                if opening.failed(self.input.bytes(), cx) == Attempt::GivenUp {
                    self.phase = Phase::Over;
                }
            }
            (Phase::Serving(exchange), _) if expected => exchange.abandon(),
            (Phase::Serving(exchange), _) => exchange.lost(connection, loss, cx),
            (Phase::Over, _) => {}
        }
    }

    pub fn handle(&mut self, event: Event, cx: &mut Context) {
        match self.exchange_mut() {
            Some(exchange) => exchange.handle(event, cx),
            None => self.open(cx),
        }
    }

    /// Whether more input should be read from the client.
    #[inline]
    pub fn wants_input(&self, cx: &Context) -> bool {
        let max_backlog = cx.view.limits.max_backlog;
        let (most, congested) = match self.exchange() {
            Some(exchange) => (
                exchange.gate().read_ahead(self.reading, exchange.pipeline().is_blocked(), max_backlog),
                exchange.pipeline().is_congested(cx),
            ),
            None => (Gate::default().read_ahead(Reading::KeepsUp, false, max_backlog), false),
        };
        self.leaving.is_none() && !congested && !(self.waiting && self.input.len() >= most)
    }

    /// Takes bytes from the client.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8], cx: &mut Context) {
        self.active = true;
        if let Phase::Serving(exchange) = &mut self.phase {
            exchange.note_input(self.input.is_empty(), self.waiting, cx);
            if self.input.is_empty() {
                let used = self.dispatch(bytes, cx);
                self.input.push(&bytes[used..]);
                return self.advance(cx);
            }
        }
        self.input.push(bytes);
        self.waiting = true;
        self.resume(cx);
    }

    pub fn end_input(&mut self, end: InputEnd) {
        self.leaving = Some(Leaving::new(end));
        if let Some(exchange) = self.exchange_mut() {
            exchange.note_end(end);
        }
    }

    /// Does all that has become possible.
    #[inline]
    pub fn resume(&mut self, cx: &mut Context) {
        self.advance(cx);
        // A request that a Cluster's router answers by itself may be all that the next one waits for.
        while self.waiting && self.exchange().is_some() {
            let mut input = mem::take(&mut self.input);
            let used = self.dispatch(input.bytes(), cx);
            input.consume(used);
            self.input = input;
            self.advance(cx);
            if used == 0 {
                break;
            }
        }
    }

    #[inline]
    fn advance(&mut self, cx: &mut Context) {
        if let Phase::Serving(exchange) = &mut self.phase {
            exchange.advance(cx);
        }
    }

    /// Dispatches the requests at the start of `input`, and says how many bytes they took.
    #[inline]
    fn dispatch(&mut self, input: &[u8], cx: &mut Context) -> usize {
        let Phase::Serving(exchange) = &mut self.phase else { return 0 };
        let (commands, limits, parser) = (cx.view.map.commands(), cx.view.request_limits(), &mut self.parser);
        // Pipelines tend to repeat one command, so its lookup is remembered with the bytes up to the end of its name.
        let mut last: (&[u8], Option<&Command>) = (&[], None);
        let mut used = 0;
        self.waiting = false;
        while used < input.len() && exchange.gate().is_open() {
            let rest = &input[used..];
            if !exchange.pipeline().state().is_accepted() {
                // This is only for its effect on the parser. An error comes again below.
                let _ = parser.parse(rest, limits);
                if !exchange.admit(parser, cx) {
                    break;
                }
            }
            used += match parser.parse(rest, limits) {
                Ok(Parsed::Request(request)) => {
                    let command = match last {
                        (header, Some(command)) if rest.starts_with(header) => command,
                        _ => commands.named(request.arg(0)),
                    };
                    last =
                        request.header_len().map_or((&[], None), |length| (&rest[..length], Some(command)));
                    if !exchange.offer(command.resolve(&request), &request, &rest[request.consumed..], cx) {
                        break;
                    }
                    cx.common.traffic.requests += 1;
                    request.consumed
                }
                Ok(Parsed::Nothing(consumed)) => consumed,
                Ok(Parsed::Incomplete) => return used,
                Err(error) => {
                    exchange.close_with(&error.reply());
                    break;
                }
            };
            parser.reset();
        }
        if exchange.gate().is_closed() {
            return input.len();
        }
        self.waiting = used < input.len();
        used
    }

    /// Whether the client's taking replies may have made room for something that waits.
    #[inline]
    pub fn awaits_room(&self) -> bool {
        self.waiting
            || self.exchange().is_some_and(|exchange| {
                exchange.awaits_cache() || !exchange.pipeline().is_idle() && !exchange.replies().is_empty()
            })
    }

    /// Notes how writing to the client went. The result says whether it is done with.
    #[inline]
    pub fn written(&mut self, reading: Reading, cx: &mut Context) -> bool {
        self.reading = reading;
        if let (Some(leaving), Phase::Serving(exchange)) = (&mut self.leaving, &self.phase)
            && exchange.pipeline().is_blocked()
        {
            let (replies_wait, received) =
                (!exchange.replies().is_empty(), exchange.pipeline().expected().received());
            if leaving.is_time(Blocked { requests_wait: self.waiting, replies_wait, received }, cx) {
                self.tell_redis_of_leaving(cx);
            }
        }
        match &self.phase {
            Phase::Opening(_) => false,
            Phase::Serving(exchange) => {
                exchange.is_settled()
                    && (exchange.gate().is_closed() || (self.leaving.is_some() && !self.waiting))
            }
            Phase::Over => true,
        }
    }

    /// How many bytes of the client's requests have not been sent on.
    #[inline]
    pub fn input_len(&self) -> usize {
        self.input.len()
    }

    /// The memory that they take.
    #[inline]
    pub fn input_room(&self) -> usize {
        if self.input.is_empty() { 0 } else { self.input.capacity() }
    }

    /// How many bytes have been sent on, and wait for Redis to take them.
    pub fn unsent_len(&self, connections: &Connections) -> usize {
        let own =
            self.exchange().into_iter().flat_map(|exchange| exchange.pipeline().router().own_connections());
        own.filter_map(|own| connections.get(own)).map(|own| own.unsent_len()).sum()
    }

    /// Makes room for the rest of a large argument, and for what one more read brings behind it.
    pub fn expect_rest(&mut self) {
        if self.parser.least_len() > self.input.capacity() {
            self.input.reserve(self.parser.least_len() + Allowance::FULL.read);
        }
    }

    /// Whether the start of a request is all that the session is waiting for the rest of.
    pub fn is_halfway(&self) -> bool {
        !self.waiting && !self.input.is_empty()
    }

    /// Drops the client's unsent requests, and closes it after the replies to the others.
    pub fn shed(&mut self) {
        warn!("closed a client that stopped in the middle of its requests while memory was short");
        (self.input, self.waiting) = (Buffer::default(), false);
        if let Some(exchange) = self.exchange_mut() {
            exchange.close_with(&encode::proxy_error(
                "memory is short, and the rest of the request did not come",
            ));
        }
    }

    /// Tells `Memory` what the session holds now.
    #[inline]
    pub fn recount(&mut self, cx: &mut Context) {
        let connections = &cx.common.connections;
        // A large request has been counted as input before it is sent on.
        let unsent = if self.counted >= LARGE { self.unsent_len(connections) } else { 0 };
        let held =
            self.input_room() + unsent + self.exchange().map_or(0, |exchange| exchange.held(connections));
        cx.common.memory.recount(mem::replace(&mut self.counted, held), held);
    }

    /// Does the housekeeping. The result says whether the session may have something to do now.
    pub fn tick(&mut self, cx: &mut Context) -> bool {
        let active = mem::take(&mut self.active);
        if !active {
            self.input.release();
        }
        let Phase::Serving(exchange) = &mut self.phase else { return false };
        exchange.tick(active, cx);
        let (gate, blocked) = (exchange.gate(), exchange.pipeline().is_blocked());
        let left = self.leaving.as_ref().is_some_and(Leaving::has_left) && !exchange.awaits_cache();
        let backlog_full = self.waiting && self.input.len() >= cx.view.limits.max_backlog;
        let busy = self.waiting || !exchange.is_settled() || gate.is_closed();
        if gate.is_hopeless() && backlog_full && (blocked || self.reading == Reading::Behind) {
            warn!(
                "closed a client that sent more than limits.max_backlog while it read no replies or was blocked"
            );
            self.close(cx);
        } else if gate.is_hopeless() && left {
            debug!("gave up on the replies for a client that had left");
            self.close(cx);
        } else if left && gate.is_stalled() && !self.waiting && exchange.replies().is_empty() {
            self.tell_redis_of_leaving(cx);
        }
        busy
    }

    /// Passes the end of the client's input on, so that a command that Redis holds takes nothing for it.
    fn tell_redis_of_leaving(&mut self, cx: &mut Context) {
        let Phase::Serving(exchange) = &mut self.phase else { return };
        for own in exchange.pipeline().busy_connections() {
            cx.common.connections.end_requests(own);
            // The client is closed with that connection, so a write on another one would run without a reply.
            if !self.leaving.as_ref().is_some_and(Leaving::has_left) {
                exchange.send_no_more();
            }
        }
    }

    /// Lets go of all that the client has beyond this type.
    pub fn close(&mut self, cx: &mut Context) {
        self.connected(cx);
        if let Phase::Serving(mut exchange) = mem::replace(&mut self.phase, Phase::Over) {
            exchange.close(cx);
        }
    }
}

//! Sends a client's calls to the nodes of a Cluster, so that its commands on each key keep their order.
//!
//! A redirected call is sent again only when it is the first that lacks a reply. From then on nothing new is sent
//! until all calls before it are done.

use std::sync::Arc;

use foldhash::HashSet;

use super::call::{Call, Role, Target};
use super::merge::Combine;
use super::plan::Plan;
use super::queue::{Fate, Queue, Step, Unanswered};
use super::redirect::{self, Retries, Verdict};
use super::routes::{MAIN, Routes};
use super::split::Split;
use crate::command::Family;
use crate::session::arena::ConnectionId;
use crate::session::connections::Connection;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::memory::Allowance;
use crate::session::messages::{Action, Part};
use crate::session::router::outcome::Delivery;
use crate::session::router::route::{Outgoing, Sharing};
use crate::session::state::State;
use crate::topology::{RETRY_PAUSE, Redirect};
use crate::upstream::Node;

/// Past so many calls, or so many bytes of them, further requests wait as input.
const MOST_CALLS: usize = 2048;
const MOST_REQUEST_BYTES: usize = 1024 * 1024;

/// Why new calls wait until all before them are done.
#[derive(Default)]
struct Hazards {
    /// A call may have gone where later ones on the same keys would not. Or it blocks, and nothing may pass it.
    all: bool,
    /// The slots of calls with several keys.
    slots: HashSet<u16>,
    /// The version of the map by which the calls were sent.
    map_version: u64,
}

pub struct Calls {
    routes: Routes,
    queue: Queue,
    /// A request that has not been turned into calls completely.
    split: Option<Box<Split>>,
    hazards: Hazards,
    retries: Retries,
    /// Where the first call is to be sent again, and whether a timer must end first.
    redirect: Option<Redirect>,
    pausing: bool,
    /// The client has been given up, so nothing more may be sent for it.
    halted: bool,
    last_sent: (u16, u64),
}

impl Calls {
    pub fn new(main: Arc<Node>) -> Self {
        Self {
            routes: Routes::new(main),
            queue: Queue::default(),
            split: None,
            hazards: Hazards::default(),
            retries: Retries::default(),
            redirect: None,
            pausing: false,
            halted: false,
            last_sent: (0, 0),
        }
    }

    #[inline]
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    #[inline]
    pub fn routes_mut(&mut self) -> &mut Routes {
        &mut self.routes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether any request under way has replies that are combined in this way.
    pub fn is_merging(&self, how: impl Fn(&Combine) -> bool) -> bool {
        self.queue.has_merge(how)
    }

    pub fn is_splitting(&self) -> bool {
        self.split.is_some()
    }

    /// The slot and the node's id of the last call with keys that was sent.
    pub fn last_sent(&self) -> (u16, u64) {
        self.last_sent
    }

    /// Checks that another request can be taken.
    #[inline]
    pub fn require_room(&mut self) -> Result<(), Wait> {
        if self.queue.len() >= MOST_CALLS || self.queue.request_bytes() >= MOST_REQUEST_BYTES {
            return Err(Wait::Room);
        }
        if self.split.is_some() || self.queue.next_unsent().is_some() { Err(Wait::Order) } else { Ok(()) }
    }

    /// Queues the calls of a plan, and sends those that may go.
    #[inline]
    pub fn push(&mut self, plan: Plan, state: &State, cx: &mut Context) {
        match plan {
            Plan::One(call) => self.queue.push(call),
            Plan::Several(calls, merge) => self.queue.push_parts(calls, merge),
            Plan::Reply(reply) => self.queue.push_reply(reply),
            Plan::Split(split, merge) => {
                self.queue.push_merge(merge);
                self.split = Some(split);
            }
        }
        self.send_new(state, cx);
    }

    /// Makes each call that is still unsent, or is queued later, wait until all before it are done.
    pub fn fence(&mut self) {
        self.hazards.all = true;
    }

    pub fn receive_push(&mut self, connection: ConnectionId, push: &[u8]) {
        self.queue.receive_push(connection, push);
    }

    /// Settles the calls that await a connection of this route, which has ended. See `Queue::lose`.
    pub fn lose(&mut self, route: usize, connection: ConnectionId, fate: impl FnMut(Unanswered) -> Fate) {
        self.routes.get_mut(route).forget(connection);
        self.queue.lose(connection, fate);
        self.fence();
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.queue.release();
    }

    pub fn held(&self) -> usize {
        self.queue.held()
    }

    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        self.queue.held() <= allowance.queued || self.queue.needs(connection)
    }

    pub fn halt(&mut self) {
        self.halted = true;
    }

    pub fn timer_ended(&mut self) {
        self.pausing = false;
    }

    /// Sends the calls that have never been sent, as far as their order allows.
    #[inline]
    fn send_new(&mut self, state: &State, cx: &mut Context) {
        loop {
            let Some((number, call, first)) = self.queue.next_unsent() else {
                let has_room =
                    self.queue.len() < MOST_CALLS / 2 && self.queue.request_bytes() < MOST_REQUEST_BYTES;
                let Some(split) = self.split.as_mut().filter(|_| has_room) else { return };
                split.next_calls().into_iter().for_each(|call| self.queue.push(call));
                self.split.take_if(|split| split.is_done());
                continue;
            };
            let (hazards, version) = (&mut self.hazards, cx.view.map.version());
            if first {
                (hazards.all, hazards.map_version) = (false, version);
                hazards.slots.clear();
            }
            let fenced = matches!(call.target, Target::Slot(slot) if hazards.slots.contains(&slot));
            let index = self.routes.for_target(call.target, &cx.view.map);
            if hazards.all
                || fenced
                || hazards.map_version != version
                || !self.routes.get_mut(index).admits(call.sharing)
            {
                return;
            }
            hazards.all = call.nature.blocks && !matches!(call.role, Role::Part { last: false, .. });
            if let Target::Slot(slot) = call.target {
                self.last_sent = (slot, self.routes.all()[index].node().id());
                hazards.slots.extend(call.nature.several_keys.then_some(slot));
            }
            let (connection, preamble) =
                (send_call(&mut self.routes, index, (call, number), call.sharing, state, cx), call.preamble);
            self.queue.note_sent(number, connection, preamble);
        }
    }

    /// Sends the first call again, if it is parked. Its reply must not queue behind those of later calls, which could
    /// only be read by holding them all. So it waits for its route to be idle, or takes a spare one.
    fn send_parked(&mut self, state: &State, cx: &mut Context) {
        let Some((number, call)) = self.queue.parked().filter(|_| !self.pausing) else { return };
        let mut index = match &self.redirect {
            Some(redirect) => self.routes.to(&(cx.view.node_at)(&redirect.address)),
            None => self.routes.for_target(call.target, &cx.view.map),
        };
        let route = &self.routes.all()[index];
        if !cx.view.map.has(route.node()) {
            // The near cache does not hear of that node's writes, so it must not keep this reply.
            cx.view.near.clear();
        }
        if !route.is_idle() {
            if self.queue.held() <= cx.common.memory.allowance().queued {
                return;
            }
            index = self.routes.spare_to(&route.node().clone());
        }
        let asking = self.redirect.take().is_some_and(|redirect| redirect.asking);
        if asking {
            self.routes.get_mut(index).send(
                Outgoing::one(b"*1\r\n$6\r\nASKING\r\n", Sharing::Never),
                number,
                state,
                cx,
            );
        }
        self.last_sent.1 = self.routes.all()[index].node().id();
        let connection = send_call(&mut self.routes, index, (call, number), Sharing::Never, state, cx);
        self.queue.note_sent(number, connection, call.preamble + u32::from(asking));
    }

    #[inline]
    pub fn receive<'a>(&mut self, call: u32, part: Part<'a>) -> Option<Part<'a>> {
        let index = self.routes.using(self.queue.connection_of(call)?)?;
        self.routes.get_mut(index).note_received(part);
        self.queue.receive(call, part)
    }

    #[inline]
    pub fn next(&mut self, state: &State, cx: &mut Context) -> Option<Delivery> {
        loop {
            if let Some(delivery) = self.queue.next_ready() {
                return Some(delivery);
            }
            let (routes, connections) = (self.routes.all(), &cx.common.connections);
            let shards =
                || routes.iter().map(|route| route.subscriptions(connections).of(Family::Shards)).sum();
            match self.queue.step(cx.common.memory.allowance().queued, shards) {
                Step::Moved => {}
                Step::Failed => self.follow_error(cx),
                Step::Waiting => break,
            }
        }
        if !self.halted {
            self.send_parked(state, cx);
            self.send_new(state, cx);
        }
        None
    }

    #[cold]
    fn follow_error(&mut self, cx: &mut Context) {
        let Some((call, number, connection, replies)) = self.queue.failed() else {
            return self.queue.accept(None);
        };
        if redirect::outdates_map(replies) {
            cx.act(Action::CheckTopology);
        }
        let sender =
            cx.common.connections.get(connection).map_or(self.routes.all()[MAIN].node(), Connection::node);
        match self.retries.judge((call, number), replies, sender.address(), &cx.view.map, cx.now.instant) {
            Verdict::Final(instead) => return self.queue.accept(instead),
            Verdict::Halves(halves) => self.queue.replace(*halves),
            Verdict::Retry { slot, redirect, pause } => {
                self.queue.park(slot);
                (self.redirect, self.pausing) = (redirect, pause);
                if pause {
                    cx.act(Action::StartTimer(cx.client, RETRY_PAUSE));
                }
            }
        }
        self.hazards.all = true;
        cx.view.metrics.redirects.inc();
    }
}

/// Queues a call on a route that admits it.
#[inline]
fn send_call(
    routes: &mut Routes,
    index: usize,
    (call, number): (&Call, u32),
    sharing: Sharing,
    state: &State,
    cx: &mut Context,
) -> ConnectionId {
    if let (Target::Slot(slot), true) = (call.target, call.nature.writes) {
        routes.note_write(index, slot);
    }
    let route = routes.get_mut(index);
    let confirmations =
        call.subscribes.map(|(family, named)| route.confirmations(family, named, &cx.common.connections));
    let outgoing = Outgoing {
        bytes: &call.request,
        replies: call.preamble + 1,
        sharing,
        confirmations,
        added: call.nature.added,
    };
    route.send(outgoing, number, state, cx)
}

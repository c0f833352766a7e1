//! Sends a client's calls to the nodes of a Cluster, so that its commands on each key keep their order.
//!
//! A redirected call is sent again only when it is the first that lacks a reply. From then on nothing new is sent
//! until all calls before it are done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::call::{Call, Nature, Role, Target};
use super::merge::{Combine, Merge};
use super::plan::{self, Plan, Scope};
use super::queue::{Fate, Queue, Step};
use super::redirect::{self, Retries, Verdict};
use super::routes::{MAIN, Routes};
use super::split::Split;
use super::transaction::{CROSSSLOT, Transaction};
use crate::command::{Command, Family, Kind};
use crate::resp::{Request, encode, frame};
use crate::session::arena::ConnectionId;
use crate::session::connections::Connection;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::memory::Allowance;
use crate::session::messages::{Action, Loss, Part};
use crate::session::router::outcome::{Consequence, Delivery};
use crate::session::router::route::{Outgoing, Route, Sharing};
use crate::session::state::{Change, State};
use crate::topology::{RETRY_PAUSE, Redirect, slot_of};
use crate::upstream::Node;

/// Past so many calls, or so many bytes of them, further requests wait as input.
const MOST_CALLS: usize = 2048;
const MOST_REQUEST_BYTES: usize = 1024 * 1024;
/// Reads that were lost with the client's own connection are sent again only once in this time.
const LOSS_MEMORY: Duration = Duration::from_secs(60);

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

pub struct Cluster {
    routes: Routes,
    queue: Queue,
    /// A request that has not been turned into calls completely.
    split: Option<Box<Split>>,
    transaction: Transaction,
    hazards: Hazards,
    retries: Retries,
    /// Where the first call is to be sent again, and whether a timer must end first.
    redirect: Option<Redirect>,
    pausing: bool,
    /// The main node closed the client's connection, and is being asked whether it lives.
    checking: bool,
    /// The client has been given up, so nothing more may be sent for it.
    halted: bool,
    /// When a node last closed one of the client's own connections.
    last_loss: Option<Instant>,
    /// The slot and the node's id of the last call with keys that was sent.
    last_sent: (u16, u64),
    address: Option<(String, u16)>,
}

impl Cluster {
    /// What a node says while a slot has no working primary. Cluster clients try again after it.
    pub const DOWN: &[u8] = b"-CLUSTERDOWN The cluster is down\r\n";

    pub fn new(main: Arc<Node>, address: Option<(String, u16)>) -> Self {
        Self {
            routes: Routes::new(main),
            queue: Queue::default(),
            split: None,
            transaction: Transaction::default(),
            hazards: Hazards::default(),
            retries: Retries::default(),
            redirect: None,
            pausing: false,
            checking: false,
            halted: false,
            last_loss: None,
            last_sent: (0, 0),
            address,
        }
    }

    #[inline]
    pub fn routes(&self) -> &[Route] {
        self.routes.all()
    }

    pub fn main_route(&mut self) -> &mut Route {
        self.routes.get_mut(MAIN)
    }

    pub fn held(&self) -> usize {
        self.queue.held()
    }

    pub fn may_read(&self, connection: ConnectionId, allowance: Allowance) -> bool {
        self.queue.held() <= allowance.queued || self.queue.needs(connection)
    }

    pub fn is_resubscribing(&self) -> bool {
        self.queue.has_merge(|how| matches!(how, Combine::Resubscription(_)))
    }

    pub fn take_uncounted_write(&mut self) -> Option<u16> {
        self.routes.take_uncounted_write()
    }

    pub fn halt(&mut self) {
        self.halted = true;
    }

    pub fn node_checked(&mut self) {
        self.checking = false;
    }

    pub fn timer_ended(&mut self) {
        self.pausing = false;
    }

    #[inline]
    pub fn send(
        &mut self,
        command: &Command,
        request: &Request,
        sharing: Sharing,
        state: &State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        self.make_ready(state, cx)?;
        match self.plan(command, request, sharing, state, cx)? {
            Plan::One(call) => self.queue.push(call),
            Plan::Several(calls, merge) => self.queue.push_parts(calls, merge),
            Plan::Reply(reply) => self.queue.push_reply(reply),
            Plan::Split(split, merge) => {
                self.queue.push_merge(merge);
                self.split = Some(split);
            }
        }
        self.send_new(state, cx);
        Ok(())
    }

    pub fn send_added(
        &mut self,
        bytes: &[u8],
        key: &[u8],
        sharing: Sharing,
        state: &State,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        self.make_ready(state, cx)?;
        let nature = Nature { repeatable: true, added: true, ..Nature::default() };
        self.queue.push(Call { sharing, nature, ..Call::new(Target::Slot(slot_of(key)), bytes) });
        self.send_new(state, cx);
        Ok(())
    }

    /// Checks that another request can be taken, and gives the client a new main connection if it needs one.
    #[inline]
    fn make_ready(&mut self, state: &State, cx: &mut Context) -> Result<(), Wait> {
        if self.queue.len() >= MOST_CALLS || self.queue.request_bytes() >= MOST_REQUEST_BYTES {
            return Err(Wait::Room);
        }
        if self.checking || self.split.is_some() || self.queue.next_unsent().is_some() {
            return Err(Wait::Order);
        }
        let main = &self.routes()[MAIN];
        if self.queue.is_empty()
            && (main.own().is_none() || !(state.is_bound() || cx.view.map.has(main.node())))
            && let Some(node) = cx.view.map.default_node()
        {
            self.routes.set_main(node);
            self.main_route().connect(state, cx);
        }
        Ok(())
    }

    #[inline]
    fn plan(
        &mut self,
        command: &Command,
        request: &Request,
        sharing: Sharing,
        state: &State,
        cx: &mut Context,
    ) -> Result<Plan, Wait> {
        let (kind, listens) = (command.kind, state.only_listens());
        if state.in_transaction() && !matches!(kind, Kind::Reset | Kind::Quit) {
            return self.plan_in_transaction(command, request, state, cx);
        }
        // Data commands on different nodes may run side by side. Anything else sees what came before it.
        if matches!(kind, Kind::Data | Kind::Get | Kind::Mget | Kind::Other)
            && !listens
            && let Some(plan) = plan::by_keys(command, request, sharing)
        {
            return Ok(plan);
        }
        // A client's first MULTI goes to a node, which says whether it may. Under WATCH it evidently may.
        if kind == Kind::Multi && request.len() == 1 && !listens && (state.may_multi() || state.is_watching())
        {
            return Ok(Plan::Reply(encode::OK.into()));
        }
        let main = &self.routes()[MAIN];
        let behind_all = kind == Kind::Other
            && main.own().is_some()
            && self.routes()[MAIN + 1..].iter().all(Route::is_idle);
        if !(self.queue.is_empty() || (behind_all && Scope::of(request) == Scope::Main)) {
            return Err(Wait::Order);
        }
        let other_slot = |slot| request.len() > 1 && slot != slot_of(request.arg(1));
        Ok(match kind {
            Kind::Subscribe(family) | Kind::Unsubscribe(family) => {
                plan::subscription(request, family, &mut self.routes, cx)
            }
            _ if listens && !matches!(kind, Kind::Reset | Kind::Quit) => {
                plan::for_listener(command, request, &self.routes, cx)
            }
            Kind::Watch if self.transaction.slot().is_some_and(other_slot) => Plan::Reply(CROSSSLOT.into()),
            _ => plan::by_keys(command, request, sharing).unwrap_or_else(|| {
                plan::without_keys((command, request), self.address.as_ref(), &mut self.routes, state, cx)
            }),
        })
    }

    fn plan_in_transaction(
        &mut self,
        command: &Command,
        request: &Request,
        state: &State,
        cx: &Context,
    ) -> Result<Plan, Wait> {
        let reply = match command.kind {
            Kind::Exec if self.transaction.slot().is_none() && !self.queue.is_empty() => {
                return Err(Wait::Order);
            }
            Kind::Exec => match self.transaction.exec(request.bytes, state.identity().resp3, &cx.view.map) {
                Ok(call) => return Ok(Plan::One(call)),
                Err(reply) => reply,
            },
            Kind::Discard if request.len() == 1 => encode::OK,
            _ => {
                return Ok(Plan::Reply(self.transaction.queue(
                    command,
                    request,
                    cx.view.limits.max_request_size,
                )));
            }
        };
        self.unwatch();
        Ok(Plan::Reply(reply.into()))
    }

    fn unwatch(&mut self) {
        let nodes = self.transaction.discard();
        self.send_to_connected(&[b"UNWATCH"], Combine::Hidden, |_, route| nodes.contains(&route.node().id()));
    }

    /// Queues a command of the proxy's own for the chosen routes, if the client has its own connection there.
    fn send_to_connected(&mut self, args: &[&[u8]], how: Combine, chosen: impl Fn(usize, &Route) -> bool) {
        let routes = self
            .routes()
            .iter()
            .enumerate()
            .filter(|(index, route)| route.own().is_some() && chosen(*index, route));
        let calls = routes.map(|(index, _)| Call::of(Target::Route(index), args)).collect();
        self.queue.push_parts(calls, Merge::short(how));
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

    /// Redis ends a sharded subscription when its slot moves. The proxy then subscribes anew, and hides the notice.
    pub fn receive_push(&mut self, connection: ConnectionId, push: &[u8], state: &State, cx: &mut Context) {
        let mut words = frame::elements(push).map_while(frame::bulk);
        // A command that is under way may be ending the subscription anyway.
        let undisturbed = self.split.is_none() && !self.queue.has_merge(|how| *how == Combine::Confirmations);
        match (words.next(), words.next()) {
            (Some(b"sunsubscribe"), Some(channel)) if undisturbed && !state.is_raw() => {
                let call = Call::of(Target::Slot(slot_of(channel)), &[b"SSUBSCRIBE", channel]);
                let merge = Merge::short(Combine::Resubscription(push.to_vec()));
                self.queue.push_parts(vec![Call { subscribes: Some((Family::Shards, 1)), ..call }], merge);
                self.hazards.all = true;
                self.send_new(state, cx);
            }
            _ => self.queue.receive_push(connection, push),
        }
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

    pub fn lost(
        &mut self,
        connection: ConnectionId,
        loss: &Loss,
        state: &State,
        cx: &mut Context,
    ) -> Consequence {
        let Some(index) = self.routes.using(connection) else { return Consequence::None };
        let route = self.routes.get_mut(index);
        let (own, node) = (route.own() == Some(connection), route.node().clone());
        route.forget(connection);
        let unsent = *loss == Loss::Unreachable;
        // If Redis closed the connection over its output limit, it would do so each time.
        let retried = match loss {
            Loss::Closed if own => {
                self.last_loss.replace(cx.now.instant).is_none_or(|last| last + LOSS_MEMORY < cx.now.instant)
            }
            Loss::Refused(_) => false,
            _ => true,
        };
        self.queue.lose(connection, |call, wanted| match call.target {
            _ if !wanted => Fate::Answer(encode::OK),
            // What follows a failed SELECT or AUTH in a pipeline must not run without it.
            Target::Route(MAIN) if call.role == Role::Plain => Fate::Lose,
            _ if unsent => Fate::Answer(Self::DOWN),
            _ if call.nature.repeatable && retried => {
                cx.view.metrics.resent_reads.inc();
                Fate::Park
            }
            _ => Fate::Lose,
        });
        self.hazards.all = true;
        match loss {
            _ if !own => Consequence::None,
            // A login that worked once no longer does, and only the client can make another.
            Loss::Refused(_) => Consequence::ClosesAfterReplies,
            _ if state.is_bound() && (index == MAIN || !unsent) => Consequence::ClosesAfterReplies,
            _ if index != MAIN => Consequence::None,
            _ => {
                // A node that still answers closed it on purpose. One that died must not take its clients with it.
                self.checking = *loss == Loss::Closed;
                cx.common.actions.extend(self.checking.then_some(Action::CheckNode(cx.client, node)));
                Consequence::Reconnects
            }
        }
    }

    /// What the nodes are really sent for a change of state.
    pub fn as_sent(change: Change) -> Change {
        if change.kind() == Kind::Tracking {
            Change::of(Kind::Tracking, &plan::tracking_every_key(change.args()))
        } else {
            change
        }
    }

    pub fn follow(&mut self, change: &Change, state: &State, cx: &mut Context) {
        let (kind, common) = (change.kind(), &mut *cx.common);
        for index in 0..self.routes().len() {
            let route = self.routes.get_mut(index);
            route.follow(
                kind,
                state.identity().resp3,
                state.is_monitoring() && index == MAIN,
                &mut common.connections,
            );
            // A message could still come there before the reply to RESET, and be taken for it.
            if let Some(own) = route.own().filter(|_| kind == Kind::Reset && index != MAIN) {
                route.forget(own);
                common.connections.close(own, &mut common.actions);
                self.queue.lose(own, |_, _| Fate::Answer(encode::OK));
            }
        }
        match kind {
            // Unlike DISCARD, EXEC ends the empty transaction even if it is refused.
            Kind::Multi if self.transaction.slot().is_none() => {
                self.send_to_connected(&[b"EXEC"], Combine::Hidden, |index, _| index == MAIN)
            }
            Kind::Watch => self.transaction.note_watch(self.last_sent.0, self.last_sent.1),
            Kind::Unwatch => self.unwatch(),
            Kind::Reset => drop(self.transaction.discard()),
            _ if Change::is_setting(kind) && change.args().len() > 1 => {
                self.send_to_connected(&change.args(), Combine::Setting, |index, _| index != MAIN);
                self.send_new(state, cx);
                self.hazards.all = true;
            }
            _ => {}
        }
        self.connect_for_tracking(state, cx);
    }

    /// A client that tracks prefixes must hear from every primary, whether it reads from that or not.
    fn connect_for_tracking(&mut self, state: &State, cx: &mut Context) {
        for node in cx.view.map.primaries().iter().filter(|_| state.tracks_prefixes()) {
            let index = self.routes.to(node);
            self.routes.get_mut(index).connect(state, cx);
        }
    }

    /// Keeps a client hearing from the Cluster as that changes.
    pub fn tick(&mut self, state: &State, cx: &mut Context) -> Consequence {
        self.connect_for_tracking(state, cx);
        if !self.queue.is_empty() {
            return Consequence::None;
        }
        self.queue.release();
        if !(state.is_subscribed() || state.is_tracking()) || state.is_raw() {
            return Consequence::None;
        }
        // Only the client knows all that it subscribed to, so it must connect again to hear a new primary's keys.
        let (map, notified) = (
            &cx.view.map,
            self.routes.subscribed(&[Family::Channels, Family::Patterns], &cx.common.connections),
        );
        let covered =
            |node: &Arc<Node>| notified.iter().any(|&index| self.routes()[index].node().id() == node.id());
        if notified.iter().any(|&index| index != MAIN) && !map.primaries().iter().all(covered) {
            return Consequence::ClosesAfterReplies;
        }
        // A former primary still passes messages on, unless it hangs. Then an unanswered PING has it given up.
        self.send_to_connected(&[b"PING"], Combine::Hidden, |_, route| !map.has(route.node()));
        Consequence::None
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

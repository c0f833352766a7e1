//! Turns a client's requests into calls to the nodes of a Cluster, and keeps its connections to them in one state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::{Call, Nature, Role, Target};
use super::calls::Calls;
use super::merge::{Combine, Merge};
use super::plan::{self, Plan, Scope};
use super::queue::{Fate, Unanswered};
use super::routes::MAIN;
use super::transaction::{CROSSSLOT, Transaction};
use crate::command::{Command, Family, Kind};
use crate::resp::{Request, encode, frame};
use crate::session::arena::ConnectionId;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::messages::{Action, Loss};
use crate::session::router::outcome::Consequence;
use crate::session::router::route::{Route, Sharing};
use crate::session::state::{Change, State};
use crate::topology::slot_of;
use crate::upstream::Node;

/// Reads that were lost with the client's own connection are sent again only once in this time.
const LOSS_MEMORY: Duration = Duration::from_secs(60);

pub struct Cluster {
    calls: Calls,
    transaction: Transaction,
    /// The main node closed the client's connection, and is being asked whether it lives.
    checking: bool,
    /// When a node last closed one of the client's own connections.
    last_loss: Option<Instant>,
    /// Where the client believes the proxy to be.
    address: Option<(String, u16)>,
}

impl Cluster {
    /// What a node says while a slot has no working primary. Cluster clients try again after it.
    pub const DOWN: &[u8] = b"-CLUSTERDOWN The cluster is down\r\n";

    pub fn new(main: Arc<Node>, address: Option<(String, u16)>) -> Self {
        Self {
            calls: Calls::new(main),
            transaction: Transaction::default(),
            checking: false,
            last_loss: None,
            address,
        }
    }

    #[inline]
    pub fn routes(&self) -> &[Route] {
        self.calls.routes().all()
    }

    #[inline]
    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    #[inline]
    pub fn calls_mut(&mut self) -> &mut Calls {
        &mut self.calls
    }

    pub fn main_route(&mut self) -> &mut Route {
        self.calls.routes_mut().get_mut(MAIN)
    }

    pub fn is_resubscribing(&self) -> bool {
        self.calls.is_merging(|how| matches!(how, Combine::Resubscription(_)))
    }

    pub fn take_uncounted_write(&mut self) -> Option<u16> {
        self.calls.routes_mut().take_uncounted_write()
    }

    pub fn node_checked(&mut self) {
        self.checking = false;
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
        let plan = self.plan(command, request, sharing, state, cx)?;
        self.calls.push(plan, state, cx);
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
        self.calls.push(
            Plan::One(Call { sharing, nature, ..Call::new(Target::Slot(slot_of(key)), bytes) }),
            state,
            cx,
        );
        Ok(())
    }

    /// Checks that another request can be taken, and gives the client a new main connection if it needs one.
    #[inline]
    fn make_ready(&mut self, state: &State, cx: &mut Context) -> Result<(), Wait> {
        self.calls.require_room()?;
        if self.checking {
            return Err(Wait::Order);
        }
        let main = &self.routes()[MAIN];
        if self.calls.is_empty()
            && (main.own().is_none() || !(state.is_bound() || cx.view.map.has(main.node())))
            && let Some(node) = cx.view.map.default_node()
        {
            self.calls.routes_mut().set_main(node);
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
        if matches!(kind, Kind::Data | Kind::Other)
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
        if !(self.calls.is_empty() || (behind_all && Scope::of(request) == Scope::Main)) {
            return Err(Wait::Order);
        }
        let other_slot = |slot| request.len() > 1 && slot != slot_of(request.arg(1));
        Ok(match kind {
            Kind::Subscribe(family) | Kind::Unsubscribe(family) => {
                plan::subscription(request, family, self.calls.routes_mut(), cx)
            }
            _ if listens && !matches!(kind, Kind::Reset | Kind::Quit) => {
                plan::for_listener(command, request, self.calls.routes(), cx)
            }
            Kind::Watch if self.transaction.slot().is_some_and(other_slot) => Plan::Reply(CROSSSLOT.into()),
            _ => plan::by_keys(command, request, sharing).unwrap_or_else(|| {
                plan::without_keys(
                    (command, request),
                    self.address.as_ref(),
                    self.calls.routes_mut(),
                    state,
                    cx,
                )
            }),
        })
    }

    fn plan_in_transaction(
        &mut self,
        command: &Command,
        request: &Request,
        state: &State,
        cx: &mut Context,
    ) -> Result<Plan, Wait> {
        let reply = match command.kind {
            Kind::Exec if self.transaction.slot().is_none() && !self.calls.is_empty() => {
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
        self.unwatch(state, cx);
        Ok(Plan::Reply(reply.into()))
    }

    fn unwatch(&mut self, state: &State, cx: &mut Context) {
        let nodes = self.transaction.discard();
        self.send_to_connected(&[b"UNWATCH"], Combine::Hidden, state, cx, |_, route| {
            nodes.contains(&route.node().id())
        });
    }

    /// Queues a command of the proxy's own for the chosen routes, if the client has its own connection there.
    fn send_to_connected(
        &mut self,
        args: &[&[u8]],
        how: Combine,
        state: &State,
        cx: &mut Context,
        chosen: impl Fn(usize, &Route) -> bool,
    ) {
        let routes = self
            .routes()
            .iter()
            .enumerate()
            .filter(|(index, route)| route.own().is_some() && chosen(*index, route));
        let calls = routes.map(|(index, _)| Call::of(Target::Route(index), args)).collect();
        self.calls.push(Plan::Several(calls, Merge::short(how)), state, cx);
    }

    /// Redis ends a sharded subscription when its slot moves. The proxy then subscribes anew, and hides the notice.
    pub fn receive_push(&mut self, connection: ConnectionId, push: &[u8], state: &State, cx: &mut Context) {
        let mut words = frame::elements(push).map_while(frame::bulk);
        // A command that is under way may be ending the subscription anyway.
        let undisturbed =
            !self.calls.is_splitting() && !self.calls.is_merging(|how| *how == Combine::Confirmations);
        match (words.next(), words.next()) {
            (Some(b"sunsubscribe"), Some(channel)) if undisturbed && !state.is_raw() => {
                let call = Call::of(Target::Slot(slot_of(channel)), &[b"SSUBSCRIBE", channel]);
                let merge = Merge::short(Combine::Resubscription(push.to_vec()));
                self.calls.fence();
                self.calls.push(
                    Plan::Several(vec![Call { subscribes: Some((Family::Shards, 1)), ..call }], merge),
                    state,
                    cx,
                );
            }
            _ => self.calls.receive_push(connection, push),
        }
    }

    pub fn lost(
        &mut self,
        connection: ConnectionId,
        loss: &Loss,
        state: &State,
        cx: &mut Context,
    ) -> Consequence {
        let Some(index) = self.calls.routes_mut().using(connection) else { return Consequence::None };
        let route = self.calls.routes_mut().get_mut(index);
        let (own, node) = (route.own() == Some(connection), route.node().clone());
        let unsent = *loss == Loss::Unreachable;
        // If Redis closed the connection over its output limit, it would do so each time.
        let retried = match loss {
            Loss::Closed if own => {
                self.last_loss.replace(cx.now.instant).is_none_or(|last| last + LOSS_MEMORY < cx.now.instant)
            }
            Loss::Refused(_) => false,
            _ => true,
        };
        self.calls.lose(index, connection, |Unanswered { call, wanted, before_write }| match call.target {
            _ if !wanted => Fate::Answer(encode::OK),
            // What follows a failed SELECT or AUTH in a pipeline must not run without it.
            Target::Route(MAIN) if call.role == Role::Plain => Fate::Lose,
            _ if unsent => Fate::Answer(Self::DOWN),
            _ if call.nature.repeatable && retried && !before_write => {
                cx.view.metrics.resent_reads.inc();
                Fate::Park
            }
            _ => Fate::Lose,
        });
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
            let route = self.calls.routes_mut().get_mut(index);
            route.follow(
                kind,
                state.identity().resp3,
                state.is_monitoring() && index == MAIN,
                &mut common.connections,
            );
            // A message could still come there before the reply to RESET, and be taken for it.
            if let Some(own) = route.own().filter(|_| kind == Kind::Reset && index != MAIN) {
                common.connections.close(own, &mut common.actions);
                self.calls.lose(index, own, |_| Fate::Answer(encode::OK));
            }
        }
        match kind {
            // Unlike DISCARD, EXEC ends the empty transaction even if it is refused.
            Kind::Multi if self.transaction.slot().is_none() => {
                self.send_to_connected(&[b"EXEC"], Combine::Hidden, state, cx, |index, _| index == MAIN)
            }
            Kind::Watch => self.transaction.note_watch(self.calls.last_sent()),
            Kind::Unwatch => self.unwatch(state, cx),
            Kind::Reset => drop(self.transaction.discard()),
            _ if Change::is_setting(kind) && change.args().len() > 1 => {
                self.send_to_connected(&change.args(), Combine::Setting, state, cx, |index, _| index != MAIN);
                self.calls.fence();
            }
            _ => {}
        }
        self.connect_for_tracking(state, cx);
    }

    /// A client that tracks prefixes must hear from every primary, whether it reads from that or not.
    fn connect_for_tracking(&mut self, state: &State, cx: &mut Context) {
        for node in cx.view.map.primaries().iter().filter(|_| state.tracks_prefixes()) {
            let index = self.calls.routes_mut().to(node);
            self.calls.routes_mut().get_mut(index).connect(state, cx);
        }
    }

    /// Keeps a client hearing from the Cluster as that changes.
    pub fn tick(&mut self, state: &State, cx: &mut Context) -> Consequence {
        self.connect_for_tracking(state, cx);
        if !self.calls.is_empty() {
            return Consequence::None;
        }
        self.calls.release();
        if !(state.is_subscribed() || state.is_tracking()) || state.is_raw() {
            return Consequence::None;
        }
        // Only the client knows all that it subscribed to, so it must connect again to hear a new primary's keys.
        let (map, notified) = (
            &cx.view.map,
            self.calls.routes().subscribed(&[Family::Channels, Family::Patterns], &cx.common.connections),
        );
        let covered =
            |node: &Arc<Node>| notified.iter().any(|&index| self.routes()[index].node().id() == node.id());
        if notified.iter().any(|&index| index != MAIN) && !map.primaries().iter().all(covered) {
            return Consequence::ClosesAfterReplies;
        }
        // A former primary still passes messages on, unless it hangs. Then an unanswered PING has it given up.
        self.send_to_connected(&[b"PING"], Combine::Hidden, state, cx, |_, route| !map.has(route.node()));
        Consequence::None
    }
}

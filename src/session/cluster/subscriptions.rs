//! What a client listens to in a Cluster. Messages reach every node; sharded ones, keyspace notifications and
//! invalidations stay on theirs.

use std::sync::Arc;

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Target};
use crate::command::Family;
use crate::resp::frame;
use crate::session::client::Hold;
use crate::session::dispatch::Order;
use crate::session::replies::Task;
use crate::session::turn::Turn;
use crate::topology::slot_of;
use crate::upstream::{Mode, Node};

/// How the channels `__keyspace@0__:…` and `__keyevent@0__:…` begin, and the usual patterns for them.
const NOTIFICATIONS: &[u8] = b"__key";

impl Turn<'_> {
    /// The pieces of a command that begins or ends subscriptions.
    pub fn plan_subscription(&self, order: &Order, family: Family) -> Scatter {
        let request = order.request;
        let whole = |target| Piece::new(target, order.bytes.to_vec());
        let subscribed =
            (0..self.client.routes.len()).filter(|&route| self.subscriptions(route).of(family) > 0);
        if family == Family::Shards {
            let targets = match request.len() {
                1 => self.targets_or_home(subscribed),
                _ => vec![Target::Slot(slot_of(request.arg(1)))],
            };
            return Scatter::new(targets.into_iter().map(whole), Merge::Confirmations);
        }
        // The home has all of the client's subscriptions, so its confirmations are the ones to pass on.
        let node = |route: usize| self.client.routes[route].node.clone();
        let mut pieces = vec![whole(Target::Node(node(0)))];
        let local: Vec<&[u8]> =
            request.args().skip(1).filter(|name| name.starts_with(NOTIFICATIONS)).collect();
        if request.len() == 1 {
            pieces
                .extend(subscribed.filter(|&route| route > 0).map(|route| whole(Target::Node(node(route)))));
        } else if !local.is_empty() {
            let args = [&[request.arg(0)], &local[..]].concat();
            let others = self.view.map.primaries.iter().filter(|other| other.id != node(0).id);
            pieces.extend(others.map(|other| Piece {
                replies: (local.len() as u32, Mode::Confirmations(family)),
                ..Piece::of(Target::Node(other.clone()), &args)
            }));
        }
        Scatter::new(pieces, Merge::Same)
    }

    /// Whether the client is a RESP2 subscriber.
    pub fn only_listens(&self) -> bool {
        self.client.state.subscribed && !self.client.state.identity.resp3
    }

    /// A client that tracks prefixes must hear from every primary, whether it reads from that or not.
    pub fn cover_broadcasts(&mut self) {
        if self.client.state.broadcasts() {
            for node in &self.view.map.primaries {
                let route = self.route_to(node);
                self.home(route);
            }
        }
    }

    /// Keeps a client hearing from the Cluster as that changes.
    pub fn sweep_cluster(&mut self) {
        self.cover_broadcasts();
        let client = &*self.client;
        if !(client.state.subscribed || client.state.tracking)
            || client.state.raw
            || client.outstanding > 0
            || client.hold == Hold::Closed
        {
            return;
        }
        // Only the client knows all that it subscribed to, so it must connect again to hear a new primary's keys.
        let notified = |route| {
            let subscriptions = self.subscriptions(route);
            subscriptions.of(Family::Channels) + subscriptions.of(Family::Patterns) > 0
        };
        let routes = 0..client.routes.len();
        let covered = |node: &Arc<Node>| {
            routes.clone().any(|route| client.routes[route].node.id == node.id && notified(route))
        };
        if routes.clone().skip(1).any(notified) && !self.view.map.primaries.iter().all(covered) {
            self.hang_up_with(b"");
            return self.wake();
        }
        // A former primary still passes messages on, unless it hangs. Then an unanswered PING has it given up.
        for index in 0..client.routes.len() {
            let route = &self.client.routes[index];
            if route.home.is_some() && !self.view.map.has(&route.node) {
                self.enqueue_hidden(index, &[b"PING"]);
            }
        }
    }

    /// Redis ends a sharded subscription when its slot moves. True if `push` said so and the proxy subscribes anew.
    pub fn follow_subscription(&mut self, push: &[u8]) -> bool {
        let mut words = frame::elements(push).map_while(frame::bulk);
        // The reply that is awaited may be to a command that ends the subscription anyway.
        let (Some(b"sunsubscribe"), Some(channel), Hold::None | Hold::Quiet | Hold::Errand) =
            (words.next(), words.next(), self.client.hold)
        else {
            return false;
        };
        let mut piece = Piece::of(Target::Slot(slot_of(channel)), &[b"SSUBSCRIBE", channel]);
        piece.replies = (1, Mode::Confirmations(Family::Shards));
        let scatter = Scatter::new([piece], Merge::Resubscription(push.to_vec()));
        let seq = self.client.replies.push(scatter.into_slot(Task::Confirm));
        self.client.cluster.park(seq, 0..1);
        true
    }
}

//! Transactions in a Cluster. Their commands wait in the proxy until EXEC, because only their keys tell the node.

use smallvec::SmallVec;

use super::merge::Merge;
use super::plan::Scope;
use super::scatter::{Piece, Scatter, Target};
use crate::command::{Command, Kind};
use crate::resp::{Request, encode};
use crate::session::dispatch::Order;
use crate::session::turn::Turn;
use crate::topology::slot_of;
use crate::upstream::Mode;

pub const CROSSSLOT: &[u8] = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n";

#[derive(Default)]
pub struct Queued {
    requests: Vec<u8>,
    slot: Option<u16>,
    failed: bool,
}

pub struct Watch {
    pub slot: u16,
    /// The nodes that watch its keys: more than one only if the slot moved between two WATCHes.
    nodes: SmallVec<[u64; 2]>,
}

impl Watch {
    pub fn new(slot: u16) -> Self {
        Self { slot, nodes: SmallVec::new() }
    }

    pub fn add(&mut self, node: u64) {
        if !self.nodes.contains(&node) {
            self.nodes.push(node);
        }
    }
}

impl Turn<'_> {
    pub fn queue_for_cluster(&mut self, command: &Command, request: &Request) -> bool {
        if command.kind == Kind::Discard && request.len() == 1 {
            if !self.is_quiet() {
                return false;
            }
            self.abort_transaction();
            return self.reply(encode::OK);
        }
        let (watched, most) =
            (self.client.cluster.watch.as_ref().map(|watch| watch.slot), self.limits().request);
        let Some(transaction) = &mut self.client.state.transaction else { return true };
        let queued = &mut transaction.queued;
        queued.slot = queued.slot.or(watched).or_else(|| command.keys(request).next().map(slot_of));
        let too_wide = || {
            encode::proxy_error(format_args!(
                "in a Cluster a transaction runs on one node, so it cannot hold '{}'",
                request.arg(0).escape_ascii()
            ))
        };
        let error = match command.kind {
            Kind::Multi => return self.reply(b"-ERR MULTI calls can not be nested\r\n"),
            Kind::Watch => return self.reply(b"-ERR WATCH inside MULTI is not allowed\r\n"),
            _ if !command.fits(request) => {
                encode::error(format!("ERR wrong number of arguments for '{}' command", command.name))
            }
            _ if command.keys(request).any(|key| Some(slot_of(key)) != queued.slot) => CROSSSLOT.to_vec(),
            _ if queued.requests.len() + request.bytes.len() > most => {
                encode::proxy_error("the transaction is larger than limits.max_request_size")
            }
            _ if matches!(Scope::of(request), Scope::Primaries(_) | Scope::Scan | Scope::Layout) => {
                too_wide()
            }
            Kind::Data
            | Kind::Get
            | Kind::Mget
            | Kind::Blocking
            | Kind::Other
            | Kind::Wait
            | Kind::Unwatch => {
                queued.requests.extend_from_slice(request.bytes);
                self.note_queued(command, request);
                return self.reply(b"+QUEUED\r\n");
            }
            _ => too_wide(),
        };
        queued.failed = true;
        self.reply(&error)
    }

    pub fn exec_on_cluster(&mut self, order: Order) -> bool {
        let Some(transaction) = &self.client.state.transaction else { return true };
        let (watch, failed) = (self.client.cluster.watch.as_ref(), transaction.queued.failed);
        let conflict = if self.client.state.identity.resp3 { encode::nil(true) } else { b"*-1\r\n" };
        let moved = watch.is_some_and(|watch| {
            self.view.map.owner(watch.slot).is_none_or(|owner| *watch.nodes != [owner.id])
        });
        if failed || moved {
            if !self.is_quiet() {
                return false;
            }
            self.unwatch_on_cluster();
            let aborted = b"-EXECABORT Transaction discarded because of previous errors.\r\n";
            return self.reply(if failed { aborted } else { conflict });
        }
        let slot = transaction.queued.slot.or(watch.map(|watch| watch.slot));
        let target = slot.map_or_else(|| Target::Node(self.client.routes[0].node.clone()), Target::Slot);
        let request = [b"*1\r\n$5\r\nMULTI\r\n", &transaction.queued.requests[..], order.bytes].concat();
        let piece = Piece {
            replies: (transaction.length as u32 + 2, Mode::Whole),
            fences: true,
            ..Piece::new(target, request)
        };
        let scatter = Scatter { conflict: watch.map(|_| conflict), ..Scatter::new([piece], Merge::Exec) };
        let sent = self.scatter(order, scatter);
        self.client.cluster.watch.take_if(|_| sent);
        sent
    }

    /// Needs the client to be quiet.
    pub fn unwatch_on_cluster(&mut self) {
        for node in self.client.cluster.watch.take().into_iter().flat_map(|watch| watch.nodes) {
            if let Some(route) = self.client.routes.iter().position(|route| route.node.id == node) {
                self.enqueue_hidden(route, &[b"UNWATCH"]);
            }
        }
    }
}

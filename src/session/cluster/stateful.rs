//! Transactions and connection state in a Cluster, where a client has a connection to each node that it uses.

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Target};
use crate::command::{Command, Kind};
use crate::resp::{Request, encode};
use crate::session::dispatch::Order;
use crate::session::effects::Effect;
use crate::session::replies::Task;
use crate::session::turn::Turn;
use crate::topology::slot_of;
use crate::upstream::Mode;

const CROSSSLOT: &[u8] = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n";

/// A transaction's commands. They wait here until EXEC, because only their keys tell the node.
#[derive(Default)]
pub struct Queued {
    requests: Vec<u8>,
    slot: Option<u16>,
    failed: bool,
}

impl Turn<'_> {
    /// `None` for a command that is treated as it is outside a Cluster.
    pub fn stateful_on_cluster(&mut self, command: &Command, request: &Request) -> Option<bool> {
        let has = |word: &str| (3..request.len()).any(|index| request.arg_is(index, word));
        let state = &self.client.state;
        Some(match command.kind {
            Kind::Multi if state.accepted && request.len() == 1 => {
                self.client.state.begin_transaction();
                self.reply(encode::OK)
            }
            Kind::Multi if request.len() > 1 || self.client.findings.unauthenticated => {
                self.send(Order::new(command, request, Task::Forward))
            }
            Kind::Multi => {
                self.probe();
                false
            }
            Kind::Watch
                if state.watching && request.len() > 1 && self.watched() != Some(slot_of(request.arg(1))) =>
            {
                self.reply(CROSSSLOT)
            }
            Kind::Caching if state.tracking => self.reply(encode::OK),
            Kind::Tracking if has("redirect") => self.reply(&encode::proxy_error(
                "in a Cluster, tracking needs RESP3 and no REDIRECT: a client id names one node's connection",
            )),
            // CLIENT CACHING would have to reach the node of the next command. Tracking every key is always safe.
            Kind::Tracking => {
                let optional =
                    |arg: &[u8]| arg.eq_ignore_ascii_case(b"optin") || arg.eq_ignore_ascii_case(b"optout");
                let args: Vec<&[u8]> = request.args().filter(|arg| has("bcast") || !optional(arg)).collect();
                let effect =
                    Effect { kind: Kind::Tracking, args: args.iter().map(|arg| arg.to_vec()).collect() };
                let mut bytes = Vec::new();
                encode::command(&mut bytes, &args);
                self.send(Order {
                    bytes: &bytes,
                    ..Order::new(command, request, Task::Effect(Box::new(effect)))
                })
            }
            _ => return None,
        })
    }

    fn watched(&self) -> Option<u16> {
        self.client.cluster.watch.filter(|_| self.client.state.watching).map(|watch| watch.0)
    }

    /// Repeats on the client's other connections what has just worked on its first.
    pub fn mirror(&mut self, effect: &Effect) {
        if Effect::is_made_by(effect.kind) || matches!(effect.kind, Kind::Reset | Kind::Unwatch) {
            let args: Vec<&[u8]> = effect.args.iter().map(Vec::as_slice).collect();
            for route in 1..self.client.routes.len() {
                if self.client.routes[route].home.is_some() {
                    self.enqueue_hidden(route, &args);
                }
            }
        }
        self.cover_broadcasts();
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

    pub fn queue_for_cluster(&mut self, command: &Command, request: &Request) -> bool {
        if command.kind == Kind::Discard && request.len() == 1 {
            if !self.is_quiet() {
                return false;
            }
            self.abort_transaction();
            return self.reply(encode::OK);
        }
        let (watched, most) = (self.watched(), self.limits().request);
        let Some(transaction) = &mut self.client.state.transaction else { return true };
        let queued = &mut transaction.queued;
        queued.slot = queued.slot.or(watched).or_else(|| command.keys(request).next().map(slot_of));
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
            _ => encode::proxy_error(format_args!(
                "in a Cluster a transaction runs on one node, so it cannot hold '{}'",
                command.name
            )),
        };
        queued.failed = true;
        self.reply(&error)
    }

    pub fn exec_on_cluster(&mut self, order: Order) -> bool {
        let Some(transaction) = &self.client.state.transaction else { return true };
        let watch = self.client.cluster.watch.filter(|_| self.client.state.watching);
        let conflict = if self.client.state.identity.resp3 { encode::nil(true) } else { b"*-1\r\n" };
        let moved =
            watch.is_some_and(|(slot, node)| self.view.map.owner(slot).is_none_or(|owner| owner.id != node));
        if transaction.queued.failed || moved {
            let reply = if moved {
                conflict
            } else {
                b"-EXECABORT Transaction discarded because of previous errors.\r\n"
            };
            if !self.is_quiet() {
                return false;
            }
            self.unwatch_on_cluster();
            return self.reply(reply);
        }
        let slot = transaction.queued.slot.or(watch.map(|watch| watch.0));
        let target = slot.map_or_else(|| Target::Node(self.client.routes[0].node.clone()), Target::Slot);
        let request = [b"*1\r\n$5\r\nMULTI\r\n", &transaction.queued.requests[..], order.bytes].concat();
        let piece = Piece {
            replies: (transaction.length as u32 + 2, Mode::Whole),
            fences: true,
            ..Piece::new(target, request)
        };
        self.scatter(
            order,
            Scatter { conflict: watch.map(|_| conflict), ..Scatter::new([piece], Merge::Exec) },
        )
    }

    /// Needs the client to be quiet.
    pub fn unwatch_on_cluster(&mut self) {
        let watch = self.client.cluster.watch.take().filter(|_| self.client.state.watching);
        if let Some(route) =
            watch.and_then(|(_, node)| self.client.routes.iter().position(|route| route.node.id == node))
        {
            self.enqueue_hidden(route, &[b"UNWATCH"]);
        }
    }
}

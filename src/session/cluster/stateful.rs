//! Connection state in a Cluster, where a client has a connection to each node that it uses.

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Target};
use super::transaction::CROSSSLOT;
use crate::command::{Command, Kind};
use crate::resp::{Request, encode};
use crate::session::client::Hold;
use crate::session::dispatch::Order;
use crate::session::effects::Effect;
use crate::session::hub::Tag;
use crate::session::replies::Task;
use crate::session::routes::Needs;
use crate::session::turn::Turn;
use crate::topology::slot_of;

impl Turn<'_> {
    /// `None` for a command that is treated as it is outside a Cluster.
    pub fn stateful_on_cluster(&mut self, command: &Command, request: &Request) -> Option<bool> {
        let has = |word: &str| (3..request.len()).any(|index| request.arg_is(index, word));
        let (state, watch) = (&self.client.state, self.client.cluster.watch.as_ref());
        Some(match command.kind {
            _ if self.only_listens() => return None,
            // A client's first MULTI goes to its home, which says whether it may. Under WATCH it evidently may.
            Kind::Multi if (state.may_multi || state.watching) && request.len() == 1 => {
                self.client.state.begin_transaction();
                self.reply(encode::OK)
            }
            Kind::Watch
                if request.len() > 1 && watch.is_some_and(|watch| watch.slot != slot_of(request.arg(1))) =>
            {
                self.reply(CROSSSLOT)
            }
            // A primary that has just become a replica must redirect reads, not answer them from its old data.
            Kind::Label if command.name == "readonly" && request.len() == 1 => self.send(Order {
                bytes: b"*1\r\n$9\r\nREADWRITE\r\n",
                ..Order::new(command, request, Task::Forward)
            }),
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

    /// Brings the client's other connections into line with what has just worked on one.
    pub fn mirror(&mut self, effect: &Effect) {
        match effect.kind {
            // Unlike DISCARD, EXEC ends the empty transaction even if it is refused.
            Kind::Multi => self.enqueue_hidden(0, &[b"EXEC"]),
            Kind::Unwatch => self.unwatch_on_cluster(),
            // A message could still come before the reply to RESET there, and be taken for it.
            Kind::Reset => {
                self.client.cluster.watch = None;
                for route in self.client.routes.drain(1..) {
                    self.client.outstanding -= route.waiting;
                    route.home.and_then(|home| self.hub.close(home));
                }
            }
            kind if Effect::is_made_by(kind) => self.repeat(effect),
            _ => {}
        }
        self.cover_broadcasts();
    }

    fn repeat(&mut self, effect: &Effect) {
        let args: Vec<&[u8]> = effect.args.iter().map(Vec::as_slice).collect();
        let (seq, mut pieces) = (self.client.replies.last_seq() + 1, Vec::new());
        for route in 1..self.client.routes.len() {
            if self.client.routes[route].home.is_some() {
                let mut piece = Piece::of(Target::Node(self.client.routes[route].node.clone()), &args);
                let tag = Tag { client: self.id, seq, piece: pieces.len() as u32 };
                self.send_piece(route, Needs::HOME, tag, &mut piece, None);
                pieces.push(piece);
            }
        }
        if !pieces.is_empty() {
            self.push_slot(Scatter::new(pieces, Merge::Mirror).into_slot(Task::Forward));
            if self.client.hold == Hold::None {
                self.client.hold = Hold::Reply(seq);
            }
        }
    }
}

//! Sends a request's pieces, and keeps them until all are answered.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tracing::warn;

use super::merge::Merge;
use crate::command::Kind;
use crate::resp::{encode, frame};
use crate::session::arena::Id;
use crate::session::client::Hold;
use crate::session::dispatch::Order;
use crate::session::hub::Tag;
use crate::session::replies::{Slot, Task};
use crate::session::routes::{LANE_DEPTH, Needs};
use crate::session::turn::Turn;
use crate::topology::{Redirect, slot_of};
use crate::upstream::{Mode, Node};

pub enum Target {
    Slot(u16),
    Node(Arc<Node>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Unsent,
    Sent(Id),
    Over,
}

pub struct Piece {
    pub target: Target,
    pub stage: Stage,
    /// Kept, since a redirect means that it did not run and must be sent elsewhere.
    pub request: Vec<u8>,
    pub replies: (u32, Mode),
    pub reply: Vec<u8>,
    /// It has several keys, so a migration may put it off while later requests on those keys would succeed.
    pub fences: bool,
    /// A PTTL that the proxy added. Its reply follows the merged one.
    pub extra: bool,
    pub redirect: Option<Redirect>,
    /// How often it was turned away, and when first.
    pub refusals: Option<(u32, Instant)>,
}

impl Piece {
    pub fn new(target: Target, request: Vec<u8>) -> Self {
        let reply = Vec::new();
        Self {
            target,
            stage: Stage::Unsent,
            request,
            replies: (1, Mode::Whole),
            reply,
            fences: false,
            extra: false,
            redirect: None,
            refusals: None,
        }
    }

    pub fn of(target: Target, args: &[&[u8]]) -> Self {
        let mut request = Vec::new();
        encode::command(&mut request, args);
        Self::new(target, request)
    }
}

pub struct Scatter {
    pub pieces: SmallVec<[Piece; 1]>,
    pub merge: Merge,
    pub unanswered: usize,
    /// If a piece may be sent key by key: the arguments that each key has.
    pub divisible: Option<usize>,
    /// For a transaction under WATCH, which cannot follow its slot: the reply that tells of a conflict.
    pub conflict: Option<&'static [u8]>,
}

impl Scatter {
    pub fn new(pieces: impl IntoIterator<Item = Piece>, merge: Merge) -> Self {
        Self { pieces: pieces.into_iter().collect(), merge, unanswered: 0, divisible: None, conflict: None }
    }

    /// Whether it cannot end unless `conn` is read. A parked piece is sent only once all else is answered.
    pub fn awaits(&self, conn: Id) -> bool {
        self.pieces.iter().any(|piece| piece.stage == Stage::Unsent || piece.stage == Stage::Sent(conn))
    }

    pub fn into_slot(mut self, task: Task) -> Slot {
        self.unanswered = self.pieces.len();
        let mut slot = Slot::new(task);
        slot.scatter = Some(Box::new(self));
        slot
    }
}

impl Turn<'_> {
    pub fn send_to_cluster(&mut self, mut order: Order) -> bool {
        match self.plan(&mut order) {
            Ok(scatter) => self.scatter(order, scatter),
            Err(refusal) => self.reply(&refusal),
        }
    }

    pub fn scatter(&mut self, order: Order, mut scatter: Scatter) -> bool {
        for key in order.pttls {
            let piece = Piece::of(Target::Slot(slot_of(key)), &[b"PTTL", key]);
            scatter.pieces.push(Piece { extra: true, ..piece });
        }
        let mut needs = self.needs(&order);
        needs.shareable &= scatter.pieces.len() <= LANE_DEPTH as usize;
        let kind = order.command.kind;
        // Data commands on different nodes may run side by side. Anything else sees what came before it.
        let keyed = scatter.pieces.iter().all(|piece| matches!(piece.target, Target::Slot(_)));
        let concurrent =
            keyed && matches!(kind, Kind::Data | Kind::Get | Kind::Mget | Kind::Other | Kind::Exec);
        let routes: SmallVec<[usize; 2]> =
            scatter.pieces.iter().map(|piece| self.route_for(&piece.target)).collect();
        let in_line =
            routes.iter().all(|&route| self.client.routes[route].waiting == self.client.outstanding);
        let fenced = scatter.pieces.iter().any(|piece| self.client.cluster.is_fenced(&piece.target));
        let waits = fenced || !(concurrent || (in_line && kind == Kind::Other));
        if (waits && !self.is_quiet()) || !routes.iter().all(|&route| self.is_open(route, needs)) {
            return false;
        }

        if kind == Kind::Wait {
            for &route in &routes {
                self.cover_lane_writes(route);
                // A WAIT that timed out may be repeated, so only a former primary is forgotten.
                let route = &mut self.client.routes[route];
                route.wrote = route.wrote.filter(|_| self.view.map.has(&route.node));
            }
        }
        let seq = self.client.replies.last_seq() + 1;
        for (index, (piece, &route)) in scatter.pieces.iter_mut().zip(&routes).enumerate() {
            if matches!(order.task, Task::Confirm) && piece.replies.1 == Mode::Whole {
                piece.replies = self.confirmations(route, &order);
            }
            let writes = needs.writes || kind == Kind::Exec;
            let seat = order.seat.map(|hash| hash.wrapping_add(index as u64));
            self.send_piece(
                route,
                Needs { writes, ..needs },
                Tag { client: self.id, seq, piece: index as u32 },
                piece,
                seat,
            );
        }
        let mut slot = scatter.into_slot(order.task);
        (slot.muted, slot.may_block) =
            (self.client.state.mutes_next(), matches!(kind, Kind::Blocking | Kind::Wait));
        // In Redis nothing runs while its client is blocked, on whatever key.
        let blocks = slot.may_block;
        self.push_slot(slot);
        if blocks {
            self.client.hold = Hold::Reply(seq);
        }
        true
    }

    pub fn route_for(&mut self, target: &Target) -> usize {
        let node = match target {
            Target::Slot(slot) => self.view.map.owner(*slot),
            Target::Node(node) => Some(node),
        };
        node.map_or(0, |node| self.route_to(node))
    }

    pub fn send_piece(&mut self, route: usize, needs: Needs, tag: Tag, piece: &mut Piece, seat: Option<u64>) {
        let conn = self.choose(route, needs);
        self.enqueue(route, conn, tag, &piece.request, piece.replies, seat);
        piece.stage = Stage::Sent(conn);
        if let Target::Slot(slot) = piece.target {
            if needs.writes {
                self.client.routes[route].wrote = Some(slot);
            }
            if piece.fences {
                self.client.cluster.fence(slot);
            }
        }
    }

    pub fn on_piece(&mut self, node: u64, tag: Tag, reply: &[u8]) {
        let Some(reply) = self.follow_redirect(node, tag, reply) else { return };
        let Some(slot) = self.client.replies.slot(tag.seq) else { return };
        let Some(scatter) = &mut slot.scatter else { return };
        scatter.unanswered -= 1;
        if scatter.pieces.len() == 1 && matches!(scatter.merge, Merge::Same) {
            slot.scatter = None;
            return self.finish(tag.seq, &reply);
        }
        let piece = &mut scatter.pieces[tag.piece as usize];
        // The connection would go on as another user, or in another database, than the client believes.
        let astray = matches!(scatter.merge, Merge::Mirror)
            && frame::is_error(&reply)
            && self.client.routes.iter().any(|route| route.home.map(Stage::Sent) == Some(piece.stage));
        (piece.reply, piece.stage) = (reply.to_vec(), Stage::Over);
        match slot.scatter.take_if(|scatter| scatter.unanswered == 0) {
            Some(scatter) => {
                let merged = self.merge(&scatter);
                self.finish(tag.seq, &merged);
            }
            None => self.client.replies.charge(tag.seq, reply.len()),
        }
        if astray {
            warn!(
                "closed a client whose AUTH or setting one node took and another refused; do their ACLs differ?"
            );
            self.hang_up_with(b"");
        }
    }
}

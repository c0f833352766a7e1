//! Follows MOVED, ASK and TRYAGAIN. A piece that got one did not run, so sending it again repeats nothing.
//!
//! Such pieces are parked. Nothing new is sent until all else is answered and they have been sent again, one at a
//! time and in order. So a client's commands on a key keep their order.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use foldhash::HashSet;

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Stage, Target};
use super::transaction::Watch;
use crate::resp::{encode, frame};
use crate::session::hub::Tag;
use crate::session::mailbox::News;
use crate::session::replies::Task;
use crate::session::routes::Needs;
use crate::session::turn::Turn;
use crate::topology::{MIGRATION_PATIENCE, PROMPT_RETRIES, RETRY_PAUSE, Redirect};

/// The errors of a command that did not run. The last is what a failover tells the clients that are blocked.
const REFUSALS: [&[u8]; 4] = [b"-MOVED ", b"-ASK ", b"-TRYAGAIN Multiple keys", b"-UNBLOCKED force unblock"];

/// A client's dealings with a Cluster.
#[derive(Default)]
pub struct Progress {
    parked: BTreeSet<(u64, u32)>,
    pausing: bool,
    checking: bool,
    /// Requests in flight may have gone where later ones on the same keys would not.
    unsettled: bool,
    version: u64,
    fenced: HashSet<u16>,
    pub watch: Option<Watch>,
}

impl Progress {
    /// Whether new requests may be sent.
    #[inline]
    pub fn is_settled(&mut self, outstanding: u32, version: u64) -> bool {
        if outstanding == 0 && self.parked.is_empty() {
            (self.unsettled, self.version) = (false, version);
            if !self.fenced.is_empty() {
                self.fenced = HashSet::default();
            }
        }
        !self.unsettled && !self.checking && self.version == version
    }

    pub fn park(&mut self, seq: u64, pieces: Range<u32>) {
        self.unsettled = true;
        self.parked.extend(pieces.map(|piece| (seq, piece)));
    }

    pub fn fence(&mut self, slot: u16) {
        self.fenced.insert(slot);
    }

    pub fn is_fenced(&self, target: &Target) -> bool {
        matches!(target, Target::Slot(slot) if self.fenced.contains(slot))
    }

    pub fn resume(&mut self) {
        self.pausing = false;
    }

    pub fn begin_check(&mut self) {
        self.checking = true;
    }

    pub fn end_check(&mut self) {
        self.checking = false;
    }
}

impl Turn<'_> {
    /// The piece's reply, or `None` if it was parked.
    #[inline]
    pub fn follow_redirect<'r>(&mut self, node: u64, tag: Tag, reply: &'r [u8]) -> Option<Cow<'r, [u8]>> {
        let slot = self.client.replies.slot(tag.seq)?;
        let scatter = slot.scatter.as_mut()?;
        let is_exec = matches!(scatter.merge, Merge::Exec);
        let is_refusal =
            |line: &&[u8]| line.starts_with(b"-") && REFUSALS.iter().any(|start| line.starts_with(start));
        // Had MULTI been refused, some commands would have run.
        let refusal = if is_exec && !frame::is_error(reply) {
            frame::split(reply).find(is_refusal)
        } else {
            Some(reply).filter(is_refusal)
        };
        let alone = scatter.pieces.len() == 1 && (is_exec || matches!(scatter.merge, Merge::Same));
        let piece = &mut scatter.pieces[tag.piece as usize];
        let Some(refusal) = refusal else {
            if reply.starts_with(b"-CLUSTERDOWN") {
                self.hub.shared.topology.doubt();
            }
            if let (Task::Effect(_), &Target::Slot(watched), false) =
                (&slot.task, &piece.target, frame::is_error(reply))
            {
                self.client.cluster.watch.get_or_insert_with(|| Watch::new(watched)).add(node);
            }
            return Some(reply.into());
        };
        let sender = self.client.routes.iter().find(|route| route.node.id == node)?;
        let (code, detail) =
            str::from_utf8(&refusal[1..]).ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        piece.redirect = Redirect::parse(code, detail, &sender.node.address);
        let key_slot = match (&piece.target, &piece.redirect) {
            (&Target::Slot(own), Some(redirect)) if redirect.slot == own => own,
            (&Target::Slot(own), None) if code == "TRYAGAIN" || code == "UNBLOCKED" => own,
            // Its keys were not known, as a module's may not be. The client must not learn of other nodes.
            (Target::Node(_), Some(redirect)) if alone => redirect.slot,
            _ => return Some(reply.into()),
        };
        piece.target = Target::Slot(key_slot);
        if code == "MOVED" {
            self.hub.shared.topology.doubt();
        }
        if let Some(conflict) = scatter.conflict {
            // The watch stays behind on the old node. The client tries again, as after any conflict.
            return Some(conflict.into());
        }
        // A command that blocks may see its slot move any number of times.
        let Some(count) = piece.count_refusal(self.hub.now, slot.may_block && code != "TRYAGAIN") else {
            return Some(
                encode::error(format!("TRYAGAIN herdgate: slot {key_slot} is still being moved")).into(),
            );
        };
        let pauses = count > PROMPT_RETRIES || piece.redirect.is_none();
        piece.stage = Stage::Unsent;
        if let Task::Read { reads, .. } = &mut slot.task {
            // The node that has the key now may not be one that the near cache listens to.
            reads.iter_mut().for_each(|read| read.near = None);
        }
        self.hub.shared.metrics.redirects.inc();
        let progress = &mut self.client.cluster;
        if code == "TRYAGAIN"
            && let Some(singles) = scatter.take_apart(tag.piece, key_slot)
        {
            progress.park(tag.seq, singles);
            return None;
        }
        progress.park(tag.seq, tag.piece..tag.piece + 1);
        if pauses && !std::mem::replace(&mut progress.pausing, true) {
            self.hub.run_errand(self.id, async {
                tokio::time::sleep(RETRY_PAUSE).await;
                News::RetryDue
            });
        }
        None
    }

    /// Sends the first parked piece, once nothing else is outstanding.
    #[inline]
    pub fn resend(&mut self) {
        while self.client.outstanding == 0
            && !self.client.cluster.pausing
            && let Some((seq, index)) = self.client.cluster.parked.pop_first()
        {
            let Some(mut scatter) = self.client.replies.slot(seq).and_then(|slot| slot.scatter.take()) else {
                continue;
            };
            let piece = &mut scatter.pieces[index as usize];
            let redirect = piece.redirect.take();
            let route = match &redirect {
                Some(redirect) => self.route_to(&self.hub.shared.topology.node(&redirect.address)),
                None => self.route_for(&piece.target),
            };
            if redirect.is_some_and(|redirect| redirect.asking) {
                self.enqueue_hidden(route, &[b"ASKING"]);
            }
            // Counted as a write, which at worst makes a later WAIT ask one node more.
            self.send_piece(
                route,
                Needs { shareable: false, writes: true },
                Tag { client: self.id, seq, piece: index },
                piece,
                None,
            );
            if let Some(slot) = self.client.replies.slot(seq) {
                slot.scatter = Some(scatter);
            }
        }
    }
}

impl Piece {
    /// How often it has been turned away, or `None` if that has gone on too long.
    fn count_refusal(&mut self, now: Instant, endless: bool) -> Option<u32> {
        let (count, since) = self.refusals.get_or_insert((0, now));
        *count += 1;
        // The time alone would count its wait behind other parked pieces.
        (endless || *count <= PROMPT_RETRIES || now < *since + MIGRATION_PATIENCE).then_some(*count)
    }
}

impl Scatter {
    /// Replaces a piece of an MGET, a DEL or the like with one for each key, which a migration cannot put off.
    fn take_apart(&mut self, index: u32, slot: u16) -> Option<Range<u32>> {
        let (width, first) = (self.divisible?, self.pieces.len() as u32);
        if let Merge::Gather(order) = &mut self.merge {
            order.iter_mut().filter(|piece| **piece == index).zip(first..).for_each(|(old, new)| *old = new);
        }
        let whole = &mut self.pieces[index as usize];
        whole.stage = Stage::Over;
        let request = std::mem::take(&mut whole.request);
        let args: Vec<&[u8]> = frame::elements(&request).filter_map(frame::bulk).collect();
        let singles = args[1..].chunks(width).map(|key| [&args[..1], key].concat());
        self.pieces.extend(singles.map(|args| Piece::of(Target::Slot(slot), &args)));
        let singles = first..self.pieces.len() as u32;
        self.unanswered = self.unanswered + singles.len() - 1;
        Some(singles)
    }
}

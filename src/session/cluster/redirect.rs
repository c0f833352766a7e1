//! Follows MOVED, ASK and TRYAGAIN. A piece that got one did not run, so sending it again repeats nothing.
//!
//! Such pieces are parked. Nothing new is sent until all else is answered and they have been sent again, one at a
//! time and in order. So a client's commands on a key keep their order.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashSet;

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Target};
use crate::resp::{encode, frame};
use crate::session::hub::Tag;
use crate::session::mailbox::News;
use crate::session::replies::Task;
use crate::session::routes::Needs;
use crate::session::turn::Turn;
use crate::topology::Redirect;

/// Longer than the migration of one slot takes.
const PATIENCE: Duration = Duration::from_secs(5);
/// A MOVED and then an ASK are followed at once. More means that the nodes do not agree yet.
const PROMPT_RETRIES: u32 = 2;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const TRY_AGAIN: &[u8] = b"-TRYAGAIN Multiple keys";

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
    /// The slot that is watched, and the node that watches it.
    pub watch: Option<(u16, u64)>,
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
        let turned_away = |line: &&[u8]| {
            line.starts_with(b"-MOVED ") || line.starts_with(b"-ASK ") || line.starts_with(TRY_AGAIN)
        };
        let is_exec = matches!(scatter.merge, Merge::Exec);
        let refusal =
            if is_exec { frame::split(reply).find(turned_away) } else { Some(reply).filter(turned_away) };
        let piece = &mut scatter.pieces[tag.piece as usize];
        let (Some(refusal), &Target::Slot(key_slot)) = (refusal, &piece.target) else {
            if reply.starts_with(b"-CLUSTERDOWN") {
                self.hub.shared.topology.doubt();
            }
            if let (Task::Effect(_), Target::Slot(watched), false) =
                (&slot.task, &piece.target, frame::is_error(reply))
            {
                self.client.cluster.watch = Some((*watched, node));
            }
            return Some(reply.into());
        };
        // Had MULTI been refused, some commands would have run.
        if is_exec && frame::is_error(reply) {
            return Some(reply.into());
        }
        let sender = self.client.routes.iter().find(|route| route.node.id == node)?;
        let (code, detail) =
            str::from_utf8(&refusal[1..]).ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        piece.redirect = Redirect::parse(code, detail, &sender.node.address);
        if code != "TRYAGAIN" && (piece.redirect.is_none() || !detail.starts_with(&format!("{key_slot} "))) {
            return Some(reply.into());
        }
        if code == "MOVED" {
            self.hub.shared.topology.doubt();
        }
        if let Some(conflict) = scatter.conflict {
            // The watch stays behind on the old node. The client tries again, as after any conflict.
            return Some(conflict.into());
        }
        let (count, since) = piece.refusals.get_or_insert((0, self.hub.now));
        *count += 1;
        if self.hub.now > *since + PATIENCE {
            return Some(
                encode::error(format!("TRYAGAIN herdgate: slot {key_slot} is still being moved")).into(),
            );
        }
        let pauses = *count > PROMPT_RETRIES || piece.redirect.is_none();
        if let Task::Read { reads, .. } = &mut slot.task {
            // The node that has the key now may not be one that the near cache listens to.
            reads.iter_mut().for_each(|read| read.near = None);
        }
        self.hub.shared.metrics.redirects.inc();
        let progress = &mut self.client.cluster;
        progress.unsettled = true;
        if code == "TRYAGAIN"
            && let Some(singles) = scatter.take_apart(tag.piece, key_slot)
        {
            progress.parked.extend(singles.map(|piece| (tag.seq, piece)));
            return None;
        }
        progress.parked.insert((tag.seq, tag.piece));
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

impl Scatter {
    /// Replaces a piece of an MGET, a DEL or the like with one for each key, which a migration cannot put off.
    fn take_apart(&mut self, index: u32, slot: u16) -> Option<std::ops::Range<u32>> {
        let first = self.pieces.len() as u32;
        match &mut self.merge {
            Merge::Sum => {}
            Merge::Gather(order) => order
                .iter_mut()
                .filter(|piece| **piece == index)
                .zip(first..)
                .for_each(|(old, new)| *old = new),
            _ => return None,
        }
        let request = std::mem::take(&mut self.pieces[index as usize].request);
        let mut args = frame::elements(&request);
        let name = args.next().unwrap_or_default();
        self.pieces.extend(args.map(|key| Piece::new(Target::Slot(slot), [b"*2\r\n", name, key].concat())));
        let singles = first..self.pieces.len() as u32;
        self.unanswered = self.unanswered + singles.len() - 1;
        Some(singles)
    }
}

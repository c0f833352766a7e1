//! Hands a client what has come for it, from Redis or from an errand.

use std::mem;

use super::client::Hold;
use super::hub::{HIDDEN, Tag};
use super::mailbox::News;
use super::replies::Task;
use super::turn::Turn;
use crate::resp::frame;

/// Copying a piece of this size costs more than a write of its own.
const WRITTEN_AT_ONCE: usize = 16 * 1024;

impl Turn<'_> {
    #[inline]
    pub fn on_part(&mut self, node: u64, seq: u64, bytes: &[u8], frames: u32, torn: bool) {
        self.settle(node, frames, bytes.len());
        if let Some(slot) = self.client.replies.slot(seq) {
            let continued = mem::replace(&mut slot.torn, torn);
            self.client.state.accepted |= !continued && !frame::is_error(bytes);
            let due = bytes.len() >= WRITTEN_AT_ONCE && !slot.muted && self.client.replies.is_due(seq);
            let written = if due { self.client.socket.offer(bytes) } else { 0 };
            self.client.replies.write(seq, &bytes[written..], frames);
        }
    }

    #[inline]
    pub fn on_whole(&mut self, node: u64, tag: Tag, bytes: &[u8]) {
        self.settle(node, 1, bytes.len());
        match self.client.replies.slot(tag.seq) {
            Some(_) if tag.piece == HIDDEN => {}
            Some(slot) if slot.scatter.is_some() => self.on_piece(node, tag, bytes),
            _ => self.finish(tag.seq, bytes),
        }
    }

    /// Does a slot's task with its whole reply.
    #[inline]
    pub fn finish(&mut self, seq: u64, reply: &[u8]) {
        self.lift(seq);
        let Some(slot) = self.client.replies.slot(seq).filter(|slot| !matches!(slot.task, Task::Hangup))
        else {
            return;
        };
        let task = mem::replace(&mut slot.task, Task::Forward);
        slot.conn = None;
        self.client.state.accepted |= !frame::is_error(reply) && !self.client.guarded;
        match task {
            Task::Read { reads, array } => self.finish_read(seq, reads, array, reply),
            Task::Write(aftermath) => self.finish_write(seq, &aftermath, reply),
            Task::Effect(effect) => self.finish_effect(seq, &effect, reply),
            Task::Probe => self.finish_probe(seq, reply),
            Task::Confirm => {
                // Redis confirms subscriptions even with replies off.
                if let Some(slot) = self.client.replies.slot(seq) {
                    slot.muted &= frame::is_error(reply);
                }
                self.note_subscriptions();
                self.client.replies.write(seq, reply, 1);
            }
            Task::Replace(instead) if !frame::is_error(reply) => self.client.replies.write(seq, &instead, 1),
            Task::Forward | Task::Replace(_) | Task::Load(_) | Task::Hangup => {
                self.client.replies.write(seq, reply, 1)
            }
        }
    }

    pub fn on_push(&mut self, after: Option<Tag>, bytes: &[u8]) {
        if self.client.state.subscribed && self.view.map.is_cluster() {
            self.note_subscriptions();
            if self.follow_subscription(bytes) {
                return;
            }
        }
        self.client.replies.push_after(after.map_or(0, |tag| tag.seq), bytes);
    }

    pub fn on_news(&mut self, news: News) {
        let client = &mut *self.client;
        match news {
            News::Loaded { seq, part, answer } => return self.finish_load(seq, part, answer),
            News::RetryDue => return client.cluster.resume(),
            News::Checked { alive: true } => return self.hang_up_with(b""),
            News::Checked { alive: false } => return client.cluster.end_check(),
            News::Revoked(Ok(length)) => client.revoked = length,
            News::Revoked(Err(refusal)) => client.findings.refusal = Some(refusal),
            News::Surveyed => {}
        }
        if client.hold == Hold::Errand {
            client.hold = Hold::None;
        }
    }
}

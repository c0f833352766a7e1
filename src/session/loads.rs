//! A reply that waits for values to be loaded.

use std::mem;

use bytes::Bytes;

use super::effects::invalidation;
use super::mailbox::{Message, News};
use super::reads::Read;
use super::replies::Task;
use super::turn::Turn;
use crate::cache::{Answer, epoch_millis};
use crate::resp::encode;
use crate::telemetry::Outcome;

/// Loads that one client may have under way: a full batch query, yet too few to overflow an origin's queue alone.
const MOST_LOADS: usize = 512;

#[derive(Default)]
pub struct Loading {
    parts: Vec<Part>,
    /// The reply, in place of all the parts.
    error: Option<Vec<u8>>,
    resp3: bool,
}

enum Part {
    /// Bytes of Redis's own reply.
    Frames(Vec<u8>),
    Value(Bytes),
    Nil,
    Pending(Box<Read>, Option<Vec<u8>>),
}

impl Loading {
    pub fn add_frames(&mut self, frames: &[u8]) {
        if !frames.is_empty() {
            self.parts.push(Part::Frames(frames.to_vec()));
        }
    }

    pub fn add_value(&mut self, value: Bytes) {
        self.parts.push(Part::Value(value));
    }

    pub fn add_pending(&mut self, read: Read, stale: Option<Vec<u8>>) {
        self.parts.push(Part::Pending(Box::new(read), stale));
    }

    pub fn pending(&self) -> impl Iterator<Item = &Read> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Pending(read, _) = part { Some(&**read) } else { None })
    }

    pub fn render(&self, out: &mut Vec<u8>) {
        if let Some(error) = &self.error {
            return out.extend_from_slice(error);
        }
        for part in &self.parts {
            match part {
                Part::Frames(frames) => out.extend_from_slice(frames),
                Part::Value(value) => encode::bulk(out, value),
                Part::Nil | Part::Pending(..) => out.extend_from_slice(encode::nil(self.resp3)),
            }
        }
    }
}

impl Turn<'_> {
    pub fn await_loads(&mut self, seq: u64, mut loading: Loading) {
        let client = &mut *self.client;
        let Some(slot) = client.replies.slot(seq) else { return };
        (slot.waiting, slot.conn, loading.resp3) = (0, None, client.state.identity.resp3);
        for (index, _) in loading.parts.iter().enumerate().filter(|part| matches!(part.1, Part::Pending(..)))
        {
            client.unstarted.insert((seq, index));
            slot.waiting += 1;
        }
        slot.task = Task::Load(Box::new(loading));
        client.replies.advance();
    }

    /// A client that is behind has only its next reply loaded.
    #[inline]
    pub fn start_loads(&mut self) {
        let client = &mut *self.client;
        while let Some(&(seq, part)) = client.unstarted.first()
            && client.loading < MOST_LOADS
            && (seq <= client.replies.first_seq() || !client.replies.is_behind())
        {
            client.unstarted.pop_first();
            if let Some(Task::Load(loading)) = client.replies.slot(seq).map(|slot| &slot.task)
                && let Part::Pending(read, _) = &loading.parts[part]
            {
                let (id, mailbox) = (self.id, self.hub.mailbox.clone());
                let reply = move |answer| mailbox.send(Message::News(id, News::Loaded { seq, part, answer }));
                self.hub.shared.cache.read(&read.rule, &read.key, reply);
                client.loading += 1;
            }
        }
    }

    pub fn finish_load(&mut self, seq: u64, part: usize, answer: Answer) {
        let client = &mut *self.client;
        client.loading -= 1;
        let Some(Task::Load(loading)) = client.replies.slot(seq).map(|slot| &mut slot.task) else { return };
        let Part::Pending(read, stale) = mem::replace(&mut loading.parts[part], Part::Nil) else { return };
        let (value, outcome, stored) = match (answer, stale) {
            (Answer::Value { bytes, outcome, stored }, _) => (Some(bytes), outcome, stored),
            (Answer::Absent, _) => (None, Outcome::Absent, false),
            (Answer::Failed(_), Some(stale)) => {
                let stale = read.rule.policy().stale_form(&stale, epoch_millis()).unwrap_or(stale);
                (Some(stale.into()), Outcome::Stale, true)
            }
            (Answer::Failed(cause), None) => {
                if !read.rule.policy().nil_on_error {
                    let name = &read.rule.config.name;
                    loading
                        .error
                        .get_or_insert_with(|| encode::proxy_error(format_args!("rule {name}: {cause}")));
                }
                (None, Outcome::Error, false)
            }
        };
        read.rule.metrics.read(outcome, &read.key);
        // Redis will never tell a client that caches this when it stops being true.
        let untracked = client.state.tracking && loading.resp3 && !stored;
        if let Some(value) = value {
            let size = value.len();
            loading.parts[part] = Part::Value(value);
            client.replies.charge(seq, size);
        }
        if untracked {
            client.replies.push_after(seq, &invalidation(&read.key));
        }
        client.replies.write(seq, b"", 1);
    }
}

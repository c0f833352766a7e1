//! Makes writes win: what must happen before a write to a matching key is sent, and before it is acknowledged.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use smallvec::SmallVec;

use super::client::Hold;
use super::effects::Effect;
use super::mailbox::News;
use super::replies::Task;
use super::turn::Turn;
use crate::cache::Rule;
use crate::command::{Command, Kind};
use crate::resp::{Parsed, Request, RequestParser, encode, frame};
use crate::upstream::CallError;

/// Later writes of a pipeline are revoked along with the first, up to so many keys and so far.
const MOST_AHEAD: usize = 1024;
const MOST_BYTES_AHEAD: usize = 256 * 1024;

type Written<'r, 'k> = SmallVec<[(&'r Arc<Rule>, &'k [u8]); 2]>;

/// What is left to do when a write's reply comes.
#[derive(Default)]
pub struct Aftermath {
    /// Keys that a read may have put back in the near cache while the write was on its way.
    evicted: Vec<Bytes>,
    pub sweeping: bool,
    pub effects: Vec<(usize, Effect)>,
}

impl<'a> Turn<'a> {
    /// The matching keys that a request writes.
    #[inline]
    pub fn written<'k>(&self, command: &'k Command, request: &'k Request, db: u32) -> Written<'a, 'k> {
        let rules = &*self.view.rules;
        // These write in another database than the client's, or in one that is not known.
        let anywhere =
            self.client.state.raw || command.name == "move" || (command.name == "copy" && request.len() > 4);
        let mut written = Written::new();
        for key in command.written_keys(request) {
            if anywhere {
                written.extend(rules.find_anywhere(key).map(|rule| (rule, key)));
            } else if let Some(rule) = rules.find(db, key) {
                written.push((rule, key));
            }
        }
        written
    }

    /// The task to send a write with, or `None` if it must wait.
    #[inline]
    pub fn guard_write(&mut self, command: &Command, request: &Request, rest: &[u8]) -> Option<Task> {
        let written = self.written(command, request, self.client.state.identity.db);
        let sweeping = command.kind == Kind::Sweeping;
        if written.is_empty() && !sweeping {
            return Some(Task::Forward);
        }
        self.guard(&written, Aftermath { sweeping, ..Aftermath::default() }, request.consumed, rest)
    }

    pub fn guard_exec(&mut self, request: &Request) -> Option<Task> {
        let transaction = self.client.state.transaction.as_ref()?;
        let (owned, sweeping, effects) =
            (transaction.written.clone(), transaction.sweeping, transaction.effects.clone());
        let written: Written = owned.iter().map(|(rule, key)| (rule, &key[..])).collect();
        self.guard(&written, Aftermath { evicted: Vec::new(), sweeping, effects }, request.consumed, &[])
    }

    fn guard(
        &mut self,
        written: &Written,
        mut aftermath: Aftermath,
        length: usize,
        rest: &[u8],
    ) -> Option<Task> {
        // In `GET k; SET k v` the load that the GET needs must be over first, or it could find `v`.
        let waits = match &written[..] {
            _ if aftermath.sweeping => self.pending_reads().next().is_some(),
            [(_, key)] => self.pending_reads().any(|read| read == *key),
            _ => {
                let read: HashSet<&[u8]> = self.pending_reads().collect();
                written.iter().any(|(_, key)| read.contains(key))
            }
        };
        if waits {
            return None;
        }
        if !written.is_empty() && self.client.revoked < length && !self.client.findings.unauthenticated {
            if self.client.state.accepted {
                self.revoke(written, length, rest);
            } else {
                self.probe();
            }
            return None;
        }
        for (rule, key) in written.iter().filter(|_| self.client.state.accepted) {
            self.hub.memo.forget(self.hub.memo.hash(rule.config.db, key));
            if rule.policy().near_ttl.is_some() {
                self.hub.shared.cache.near.evict(key);
                aftermath.evicted.push(Bytes::copy_from_slice(key));
            }
        }
        if !written.is_empty() {
            self.hub.seal_lanes();
        }
        let plain = aftermath.evicted.is_empty() && !aftermath.sweeping && aftermath.effects.is_empty();
        Some(if plain { Task::Forward } else { Task::Write(Box::new(aftermath)) })
    }

    /// Revoking early is as good, since the client has sent those writes: a load that begins later is not older.
    /// The look-ahead stops at a write that must undo the load of an earlier read, and at a change of state.
    fn revoke(&mut self, written: &Written, length: usize, rest: &[u8]) {
        let own = |(rule, key): &(&Arc<Rule>, &[u8])| ((*rule).clone(), Bytes::copy_from_slice(key));
        let mut keys: Vec<_> = written.iter().map(own).collect();
        let mut read: HashSet<Vec<u8>> = self.pending_reads().map(<[u8]>::to_vec).collect();
        let (mut parser, mut ahead) = (RequestParser::default(), 0);
        while keys.len() < MOST_AHEAD
            && ahead < MOST_BYTES_AHEAD
            && let Ok(Parsed::Request(request)) = parser.parse(&rest[ahead..], self.limits())
        {
            let (command, db) = (self.view.map.commands.find(&request), self.client.state.identity.db);
            let written = self.written(command, &request, db);
            match command.kind {
                Kind::Get | Kind::Mget => read.extend(command.keys(&request).map(<[u8]>::to_vec)),
                Kind::Data if !written.iter().any(|(_, key)| read.contains(*key)) => {
                    keys.extend(written.iter().map(own))
                }
                _ => break,
            }
            ahead += request.consumed;
            drop(written);
            parser.reset();
        }
        let cache = self.hub.shared.cache.clone();
        self.client.hold = Hold::Errand;
        self.hub.run_errand(self.id, async move {
            News::Revoked(cache.revoke(keys).await.map(|()| length + ahead).map_err(|error| match error {
                // Such as LOADING or CLUSTERDOWN, which clients know how to handle.
                CallError::Refused { code, detail } if code != "MOVED" && code != "ASK" => {
                    encode::error(format!("{code} {detail}"))
                }
                error => encode::proxy_error(format_args!(
                    "the write was not sent, as loads of its key could not be stopped: {error}"
                )),
            }))
        });
    }

    pub fn finish_write(&mut self, seq: u64, aftermath: &Aftermath, reply: &[u8]) {
        let cache = &self.hub.shared.cache;
        aftermath.evicted.iter().for_each(|key| cache.near.evict(key));
        if aftermath.sweeping && self.client.state.accepted {
            cache.note_sweep();
        }
        let mut effects = aftermath.effects.iter().peekable();
        let results = frame::elements(reply).filter(|result| result[0] != b'>');
        for (place, result) in results.enumerate().take(aftermath.effects.last().map_or(0, |last| last.0 + 1))
        {
            if let Some((_, effect)) = effects.next_if(|next| next.0 == place) {
                self.apply(effect, result);
            }
        }
        self.client.replies.write(seq, reply, 1);
    }
}

//! Makes writes win. Before a write of a matching key runs, the key's lease is revoked, so no older load is stored.
//!
//! The revocation travels just ahead of the write on the same connection, where the client's user may touch the side
//! key. Otherwise the write waits while the proxy's own user revokes. A client-filled key has no load to stop, so
//! its waiters are woken after the write instead.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::follow_ups::FollowUps;
use crate::cache::{Rule, revocation};
use crate::resp::frame;
use crate::session::context::Context;
use crate::session::expected::Purpose;
use crate::session::gate::Wait;
use crate::session::keys::{Key, Keys};
use crate::session::messages::{Action, FollowUp};
use crate::session::permissions::Permission;
use crate::session::pipeline::Pipeline;
use crate::session::replies::Replies;
use crate::session::router::{Added, Sharing};
use crate::session::state::State;

/// A write with more matching keys than this is revoked in batches by the proxy's own user.
pub const FEW_KEYS: usize = 16;
/// These errors come in place of running a command. After any other, a script may have written before it failed.
const NOT_RUN: [&str; 9] =
    ["NOAUTH", "NOPERM", "NOSCRIPT", "NOREPLICAS", "READONLY", "LOADING", "BUSY ", "MISCONF", "EXECABORT"];

/// One request's writes.
#[derive(Default)]
pub struct Write {
    pub keys: Keys,
    /// It may change any key, as FLUSHDB does.
    pub flushes: bool,
    /// It does nothing but delete its keys.
    pub deletes: bool,
}

impl Write {
    fn loaded(&self) -> impl Iterator<Item = (&Arc<Rule>, &[u8])> {
        self.keys.iter().filter(|(rule, _)| !rule.is_client_filled())
    }
}

/// How far the revocation for the client's present request has come.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
enum Stage {
    #[default]
    Needed,
    /// It was sent as the client's user, who has not done that before, and its reply is awaited.
    Trying,
    Done,
}

#[derive(Default)]
pub struct Writes {
    /// The client's present request, if that is a write which has not been sent.
    present: Option<Write>,
    stage: Stage,
    /// The writes whose replies have not begun.
    sent: VecDeque<Write>,
    /// Redis refused the revocation that went ahead of the next of them.
    refused: bool,
    scratch: Vec<u8>,
}

impl Writes {
    #[inline]
    pub fn present(&self) -> Option<&Write> {
        self.present.as_ref()
    }

    #[inline]
    pub fn begin(&mut self, write: Write) {
        (self.present, self.stage) = (Some(write), Stage::Needed);
    }

    /// Whether the present write needs a revocation that has not been made.
    #[inline]
    pub fn needs_revocation(&self) -> bool {
        self.stage != Stage::Done
            && self.present.as_ref().is_some_and(|write| write.loaded().next().is_some())
    }

    /// Notes that the present write needs no further revocation.
    pub fn note_revoked(&mut self) {
        self.stage = Stage::Done;
    }

    /// Sends the revocation as the client's user, if that can be done. It is `None` if the proxy's own user must do it.
    #[inline]
    pub fn revoke_ahead(
        &mut self,
        sharing: Sharing,
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Option<Result<(), Wait>> {
        let write = self.present.as_ref()?;
        if self.stage == Stage::Trying {
            self.stage = if mem::take(&mut self.refused) { Stage::Needed } else { Stage::Done };
            return (self.stage == Stage::Done).then_some(Ok(()));
        }
        let state = pipeline.state();
        let permission = cx.common.permissions.of(state.identity(), cx.now.instant);
        let here =
            write.keys.len() <= FEW_KEYS && write.loaded().all(|(rule, _)| rule.config.db == state.db());
        if permission == Permission::Denied || !here || !state.is_plain() || !pipeline.router().is_direct() {
            return None;
        }
        let mut send = || {
            if permission == Permission::Unknown {
                // No earlier revocation may be under way, or its refusal would be taken for this one's.
                pipeline.require_idle()?;
            }
            self.scratch.clear();
            let count = write
                .loaded()
                .map(|(rule, key)| revocation(&cx.view.key_prefix, rule, key, &mut self.scratch))
                .sum();
            pipeline.send_added(
                Added { bytes: &self.scratch, count, key: b"", sharing },
                Purpose::Revocation,
                cx,
            )?;
            for (rule, key) in write.loaded() {
                cx.act(Action::NoteWrite { rule: rule.clone(), key: Key::from_slice(key) });
            }
            self.stage = if permission == Permission::Unknown { Stage::Trying } else { Stage::Done };
            if self.stage == Stage::Trying { Err(Wait::Reply) } else { Ok(()) }
        };
        Some(send())
    }

    /// The keys of the present write whose leases must be revoked.
    pub fn keys_to_revoke(&self) -> Keys {
        self.present.iter().flat_map(Write::loaded).collect()
    }

    /// Takes one reply to a revocation that went ahead. The result says whether a request waits for the last of them.
    #[inline]
    pub fn receive_revocation(&mut self, reply: &[u8], state: &State, cx: &mut Context) -> bool {
        let trying = self.stage == Stage::Trying;
        if frame::is_error(reply) {
            self.refused = true;
            let denied = reply.starts_with(b"-NOPERM") || reply.starts_with(b"-ERR");
            let permission = if denied { Permission::Denied } else { Permission::Unknown };
            cx.common.permissions.learn(state.identity(), permission, cx.now.instant);
            cx.common.actions.extend(reply.starts_with(b"-READONLY").then_some(Action::CheckTopology));
        } else if trying && !self.refused {
            cx.common.permissions.learn(state.identity(), Permission::Granted, cx.now.instant);
        }
        trying
    }

    /// Notes that a request has been sent whose reply will be given to `answered`.
    #[inline]
    pub fn sent(&mut self) {
        self.sent.push_back(self.present.take().unwrap_or_default());
    }

    /// Forgets the present write, which was refused.
    pub fn cancel(&mut self) {
        (self.present, self.stage) = (None, Stage::Needed);
    }

    /// Does what must be done between a write's running and its acknowledgement. `start` is the start of its reply.
    #[inline]
    pub fn answered(
        &mut self,
        start: &[u8],
        follow_ups: &mut FollowUps,
        replies: &mut Replies,
        cx: &mut Context,
    ) {
        let (Some(write), refused) = (self.sent.pop_front(), mem::take(&mut self.refused)) else { return };
        if frame::is_error(start) && NOT_RUN.iter().any(|code| start[1..].starts_with(code.as_bytes())) {
            return;
        }
        if write.flushes {
            cx.view.near.clear();
            cx.act(Action::NoteFlush);
        }
        // A read may have put a key back in the near cache while the write was on its way.
        evict(&write.keys, cx);
        if refused {
            let work = if write.deletes { FollowUp::Invalidate } else { FollowUp::Revoke };
            follow_ups.add(work, write.loaded().collect(), Some(replies.reserve()), cx);
        }
        if write.keys.iter().any(|(rule, _)| rule.is_client_filled()) {
            let keys: Keys = write.keys.iter().filter(|(rule, _)| rule.is_client_filled()).collect();
            // A copy that is kept beside its key would undo the write, so the acknowledgement waits until that is gone.
            let holds = keys.iter().any(|(rule, _)| rule.policy().refresh_ahead);
            follow_ups.add(FollowUp::EndBuilds, keys, holds.then(|| replies.reserve()), cx);
        }
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.sent.shrink_to_fit();
        self.scratch = Vec::new();
    }
}

/// Makes this worker forget what it knows of the values of keys.
#[inline]
pub fn evict(keys: &Keys, cx: &mut Context) {
    for (rule, key) in keys.iter() {
        if rule.policy().needs_pttl() {
            cx.common.freshness.forget(cx.common.freshness.hash(rule.config.db, key));
        }
        if rule.policy().near_ttl.is_some() {
            cx.view.near.evict(key);
        }
    }
}

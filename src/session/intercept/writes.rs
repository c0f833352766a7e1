//! A client's writes of matching keys, from the first offer of each to its reply. `cache::writes` says what they need.
//!
//! What goes before a write travels just ahead of it on the same connection, where the client's user may touch the side
//! keys. Otherwise the write waits while the proxy's own user sends it.

use std::collections::VecDeque;
use std::mem;

use super::arrivals::Turn;
use super::follow_ups::FollowUps;
use super::written::{add_written, combine, look_ahead};
use crate::cache::writes::{self, After, Seen};
use crate::cache::{Job, KeyBytes, KeyList};
use crate::command::{Command, Effect, Kind};
use crate::resp::{Request, encode, frame};
use crate::session::context::Context;
use crate::session::expected::Purpose;
use crate::session::gate::Wait;
use crate::session::messages::Action;
use crate::session::permissions::Permission;
use crate::session::pipeline::Pipeline;
use crate::session::replies::Replies;
use crate::session::router::{Added, Sharing};
use crate::session::state::State;

/// A write with more matching keys than this is prepared in batches by the proxy's own user.
const FEW_KEYS: usize = 16;
/// A transaction's keys are prepared at EXEC. Beyond this size they are prepared as they come, and then forgotten.
const MOST_QUEUED_BYTES: usize = 8 * 1024 * 1024;
/// A write is compared with so many of its client's unanswered reads. If there are more, it waits for them.
const MOST_COMPARED: usize = 2048;

/// One request's writes.
#[derive(Default)]
struct Write {
    keys: KeyList<Effect>,
    /// It may change any key, and it also erases the proxy's own, as FLUSHDB does.
    sweeps: bool,
    flushes: bool,
    /// It is an EXEC, whose reply is not about any one key.
    is_transaction: bool,
    follows_delete: bool,
    /// It answers a nil that this proxy gave, so Redis need not be asked whether its key has a record.
    is_awaited: bool,
    /// Redis was asked that.
    checked: bool,
    /// It is the first write of a refresh, and would be refused since the old value is still there.
    overwrites: bool,
}

/// How far what goes before the client's present request has come.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
enum Preparation {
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
    preparation: Preparation,
    /// The writes in so many bytes of input, from the present request on, have been prepared.
    prepared_ahead: usize,
    /// What the open transaction writes.
    queued: Option<Box<Write>>,
    /// The writes whose replies have not begun.
    sent: VecDeque<Write>,
    /// What Redis said to the commands that went ahead of the next of them: it refused one, or found a record.
    refused: bool,
    found: bool,
    /// The number of the last request that deleted one key, and the hash of that.
    last_delete: (u64, u64),
    /// The hash of the present request's key, once it is sent.
    subject: Option<u64>,
    scratch: Vec<u8>,
}

impl Writes {
    /// Notes what a request writes, if it is the first time that it is offered. The result says whether that is any
    /// matching key. If so, [`Self::prepare`] must let it go.
    #[inline]
    pub fn begin(
        &mut self,
        (command, request, rest): (&Command, &Request, &[u8]),
        state: &State,
        cx: &Context,
    ) -> bool {
        if self.present.is_some() {
            return true;
        }
        let mut write = match command.kind {
            Kind::Exec => {
                let queued = self.queued.take().map(|queued| *queued).unwrap_or_default();
                Write { keys: combine(&queued.keys), is_transaction: true, ..queued }
            }
            _ if cx.view.rules.is_empty() || !(command.writes || command.kind == Kind::Sweeping) => {
                return false;
            }
            _ => Write::default(),
        };
        write.add((command, request, rest), state, cx);
        if write.keys.is_empty() && !write.sweeps {
            return false;
        }
        let now = cx.now.instant;
        for (rule, key, effect) in write.keys.iter().take(FEW_KEYS) {
            let Some(builds) = rule.builds().filter(|builds| builds.unanswered(key, now).is_some()) else {
                continue;
            };
            write.is_awaited = true;
            write.overwrites = effect != Effect::Touch
                && builds.take_refresh(key, now)
                && effect == Effect::Create
                && command.has_short_reply(request)
                && command.name != "msetnx";
        }
        (self.present, self.preparation) = (Some(write), Preparation::Needed);
        true
    }

    /// The present write as a plain SET, if it must overwrite the value that its client was told is missing.
    pub fn as_plain_set(&self, request: &Request) -> Option<Vec<u8>> {
        self.present.as_ref().filter(|write| write.overwrites)?;
        let kept =
            (1..request.len()).filter(|&at| at < 3 || !request.arg_is(at, "nx")).map(|at| request.arg(at));
        let mut bytes = Vec::new();
        encode::command(&mut bytes, &[&b"SET"[..]].into_iter().chain(kept).collect::<Vec<_>>());
        Some(bytes)
    }

    /// Lets the present write go once nothing older can be stored unnoticed. `loading` gives the keys under loaders whose
    /// reads have no answer yet.
    #[inline]
    pub fn prepare<'a, Keys: Iterator<Item = &'a [u8]>>(
        &mut self,
        (request, rest): (&Request, &[u8]),
        (sharing, loading): (Sharing, impl Fn() -> Keys),
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let Some(write) = &self.present else { return Ok(()) };
        // In `GET k; SET k v` the load that the GET needs must be over first, or it could find `v`.
        let overwrites = |(number, read): (usize, &[u8])| {
            write.sweeps
                || write.keys.len() > FEW_KEYS
                || number >= MOST_COMPARED
                || write.keys.iter().any(|(_, key, _)| key == read)
        };
        let has_loads = write.sweeps || write.keys.iter().any(|(rule, ..)| !rule.is_client_filled());
        if has_loads && loading().enumerate().any(overwrites) {
            return Err(Wait::OwnRead);
        }
        if self.preparation == Preparation::Trying {
            self.preparation =
                if mem::take(&mut self.refused) { Preparation::Needed } else { Preparation::Done };
        } else if self.preparation == Preparation::Needed && self.prepared_ahead < request.consumed {
            self.send_ahead(sharing, pipeline, cx)?;
        }
        let is_prepared = mem::replace(&mut self.preparation, Preparation::Done) == Preparation::Done;
        let Some(write) =
            self.present.as_ref().filter(|_| !is_prepared && self.prepared_ahead < request.consumed)
        else {
            return Ok(());
        };
        let mut keys: KeyList<Effect> = write
            .keys
            .iter()
            .filter(|(rule, key, effect)| writes::before(rule, key, *effect).is_required())
            .collect();
        if keys.is_empty() {
            return Ok(());
        }
        let (ahead, length) = look_ahead(rest, loading(), pipeline.state(), cx);
        keys.extend(ahead.iter());
        self.prepared_ahead = request.consumed + length;
        cx.ask(Job::Prepare(keys));
        Err(Wait::Preparation)
    }

    /// Sends what goes before the present write as the client's user, if that can be done.
    #[inline]
    fn send_ahead(
        &mut self,
        sharing: Sharing,
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let (Some(write), state, view) = (&mut self.present, pipeline.state(), cx.view) else {
            return Ok(());
        };
        let permission = cx.common.permissions.of(state.identity(), cx.now.instant);
        let here =
            write.keys.len() <= FEW_KEYS && write.keys.iter().all(|(rule, ..)| rule.config.db == state.db());
        if permission == Permission::Denied || !here || !state.is_plain() || !pipeline.router().is_direct() {
            return Ok(());
        }
        let plans =
            write.keys.iter().map(|(rule, key, effect)| (rule, key, writes::before(rule, key, effect)));
        let is_trial = permission == Permission::Unknown && plans.clone().any(|plan| plan.2.is_required());
        if is_trial {
            // No earlier write may be under way, or its refusal would be taken for this one's.
            pipeline.require_idle()?;
        }
        let (scratch, mut count) = (&mut self.scratch, 0);
        scratch.clear();
        for (rule, key, before) in plans.clone() {
            before.commands(rule, key, (cx.now.instant, cx.common.random.u64(..)), |key, command| {
                command.encode(&view.key_prefix, key, scratch);
                count += 1;
            });
        }
        let checked = plans.clone().filter(|plan| plan.2.checks && !write.is_awaited).map(|plan| plan.1);
        let checks = checked.clone().next().is_some();
        if checks {
            writes::encode_check(&view.key_prefix, checked, scratch);
        }
        count += u32::from(checks);
        if count > 0 {
            pipeline.send_added(Added { bytes: scratch, count, key: b"", sharing }, Purpose::Before, cx)?;
        }
        for (rule, key, _) in plans.filter(|plan| plan.2.revokes) {
            cx.ask(Job::NoteWrite(rule.clone(), KeyBytes::from_slice(key)));
        }
        write.checked = checks;
        self.preparation = if is_trial { Preparation::Trying } else { Preparation::Done };
        if is_trial { Err(Wait::Reply) } else { Ok(()) }
    }

    /// Takes the reply to a command that went ahead of a write. The question about records is the `last`. The result says
    /// whether the present request waits for these replies.
    #[inline]
    pub fn receive_before(&mut self, reply: &[u8], last: bool, state: &State, cx: &mut Context) -> bool {
        let trying = self.preparation == Preparation::Trying;
        self.found |= last && reply != b":0\r\n";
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

    /// Notes that a request has been sent whose reply will be given to [`Self::answered`].
    #[inline]
    pub fn sent(&mut self, turn: Turn, cx: &mut Context) {
        let mut write = self.present.take().unwrap_or_default();
        write.evict(cx);
        if write.keys.len() == 1 {
            let (rule, key, effect) = write.keys.get(0);
            let hash = *self.subject.insert(cx.common.freshness.hash(rule.config.db, key));
            write.follows_delete = self.last_delete == (turn.request.wrapping_sub(1), hash);
            if effect == Effect::Delete {
                self.last_delete = (turn.request, hash);
            }
        }
        self.sent.push_back(write);
    }

    /// Notes that the present request, which took so many bytes of input, is done with. If it wrote one matching key, the
    /// result is the hash of that.
    #[inline]
    pub fn note_request(&mut self, consumed: usize) -> Option<u64> {
        self.prepared_ahead = self.prepared_ahead.saturating_sub(consumed);
        self.subject.take()
    }

    /// Forgets the present request, which is refused. Nothing that was prepared along with it can be trusted either.
    pub fn cancel(&mut self) {
        (self.present, self.preparation, self.prepared_ahead) = (None, Preparation::Needed, 0);
    }

    /// Lets a command be queued in a transaction, once there is room to remember its keys.
    pub fn prepare_queued(&mut self, follow_ups: &mut FollowUps, cx: &mut Context) -> Result<(), Wait> {
        let Some(queued) = self.queued.as_mut().filter(|queued| queued.keys.size() > MOST_QUEUED_BYTES)
        else {
            return Ok(());
        };
        follow_ups.require_room()?;
        let keys = mem::take(&mut queued.keys);
        queued.sweeps = true;
        for (rule, key, effect) in keys.iter() {
            writes::after(rule, key, effect, Seen::NotAsked)
                .inspect(|after| follow_ups.add(rule, key, *after));
        }
        cx.ask(Job::Prepare(keys));
        Err(Wait::Preparation)
    }

    /// Remembers until EXEC what a queued command writes.
    pub fn note_queued(&mut self, command: &Command, request: &Request, state: &State, cx: &Context) {
        if !cx.view.rules.is_empty() && (command.writes || command.kind == Kind::Sweeping) {
            self.queued.get_or_insert_default().add((command, request, b""), state, cx);
        }
        self.follow_transaction(state);
    }

    /// Forgets what was queued, if the transaction is over.
    pub fn follow_transaction(&mut self, state: &State) {
        self.queued.take_if(|_| !state.in_transaction());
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
        let (refused, found) = (mem::take(&mut self.refused), mem::take(&mut self.found));
        let Some(write) = self.sent.pop_front().filter(|_| !Effect::never_ran(start)) else { return };
        if write.sweeps {
            cx.view.near.clear();
            cx.ask(Job::NoteSweep);
        }
        // A read may have put a key back in the near cache while the write was on its way.
        write.evict(cx);
        let seen = match write.checked {
            _ if refused => Seen::Refused,
            _ if write.is_awaited => Seen::Record,
            true if found => Seen::Record,
            true => Seen::NoRecord,
            false => Seen::NotAsked,
        };
        let mut withholds = write.flushes && cx.view.rules.iter().any(|rule| rule.is_client_filled());
        if withholds {
            follow_ups.add_flush();
        }
        for (rule, key, effect) in write.keys.iter() {
            let effect = if write.is_transaction { Some(effect) } else { effect.given(start) };
            if let Some(after) = effect.and_then(|effect| writes::after(rule, key, effect, seen)) {
                follow_ups.add(rule, key, After { follows_delete: write.follows_delete, ..after });
                withholds |= after.withholds;
            }
        }
        if withholds {
            follow_ups.withhold(replies.reserve());
        }
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.sent.shrink_to_fit();
        self.scratch = Vec::new();
    }
}

impl Write {
    #[inline]
    fn add(&mut self, request: (&Command, &Request, &[u8]), state: &State, cx: &Context) {
        add_written(&mut self.keys, request, state, cx);
        self.sweeps |= request.0.kind == Kind::Sweeping;
        self.flushes |= request.0.kind == Kind::Sweeping && request.0.flushes();
    }

    /// Makes this proxy forget what it knows of the keys' values.
    #[inline]
    fn evict(&self, cx: &mut Context) {
        for (rule, key, effect) in self.keys.iter() {
            if rule.needs_pttl() {
                cx.common.freshness.forget(cx.common.freshness.hash(rule.config.db, key));
            }
            if rule.policy().near_ttl.is_some() {
                cx.view.near.evict(key);
            }
            if let Some(builds) = rule.builds().filter(|_| effect != Effect::Touch) {
                builds.refreshes.forget(key);
            }
        }
    }
}

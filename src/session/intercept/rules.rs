//! Applies the rules to one client's requests, and keeps its reads and writes of one key in order.

use std::mem;

use bytes::Bytes;

use super::builds::Builds;
use super::follow_ups::FollowUps;
use super::mget::Mget;
use super::misses::{Misses, Source};
use super::reads::Reads;
use super::values::Outlet;
use super::writes::{self, FEW_KEYS, Write, Writes};
use super::written::{add_written, look_ahead};
use crate::cache::{Answer, Fill};
use crate::command::{Command, Kind};
use crate::resp::Request;
use crate::session::context::Context;
use crate::session::gate::Wait;
use crate::session::messages::{Action, FollowUp, Part};
use crate::session::pipeline::Pipeline;
use crate::session::replies::{Place, Replies};
use crate::session::router::Sharing;
use crate::session::state::State;
use crate::telemetry::Outcome;

/// So many bytes from the near cache may wait behind replies from Redis.
const MOST_LOCAL_BYTES: usize = 256 * 1024;
/// A transaction's keys are revoked at EXEC. Beyond this size they are revoked as they come, and then forgotten.
const MOST_QUEUED_BYTES: usize = 8 * 1024 * 1024;

/// A write is compared with so many of its client's unanswered reads. If there are more, it waits for them.
const MOST_COMPARED: usize = 2048;

/// What is to be done with a GET or an MGET.
pub enum ReadPlan {
    /// No key matches.
    Forward,
    /// The near cache has this reply.
    Reply(Bytes),
    /// It is sent like this, and its reply comes back here.
    Send(Sharing),
}

#[derive(Default)]
pub struct Intercept {
    reads: Reads,
    misses: Misses,
    builds: Builds,
    writes: Writes,
    follow_ups: FollowUps,
    /// What the open transaction writes.
    queued: Option<Box<Write>>,
    /// The writes in so many bytes of input, from the present request on, have had their leases revoked.
    revoked_ahead: usize,
    /// A hash of the client-filled keys that the present request is about.
    subject: Option<u64>,
}

impl Intercept {
    /// `has_room` says whether there is room for a reply that Redis is not asked for.
    #[inline]
    pub fn plan_read(
        &mut self,
        (command, request): (&Command, &Request),
        (sharing, has_room): (Sharing, bool),
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<ReadPlan, Wait> {
        if !self.reads.has_unsent() {
            let (state, expected) = (pipeline.state(), pipeline.expected());
            let (view, db, source) = (cx.view, state.db(), Source::new(self.builds.next_number(), state));
            if command.kind == Kind::Mget {
                self.reads.require_room()?;
                let Some(mget) = Mget::new(request, db, source, cx) else { return Ok(ReadPlan::Forward) };
                self.subject = Some(cx.common.freshness.hash(db, request.bytes));
                self.reads.add_mget(mget, sharing);
            } else {
                let key = request.arg(1);
                let Some(rule) = view.rules.find(db, key).filter(|_| request.len() == 2) else {
                    return Ok(ReadPlan::Forward);
                };
                let near = rule.policy().near_ttl.filter(|_| state.is_plain() && request.regular);
                let near = near.and_then(|_| view.near.version(key, cx.now.instant));
                if let Some(version) = near
                    .filter(|_| has_room && expected.only_reads() && expected.local_len() < MOST_LOCAL_BYTES)
                    && let Some(entry) = view.near.get(key, version, state.identity(), cx.now.instant)
                {
                    rule.metrics.read(Outcome::Near, key);
                    return Ok(ReadPlan::Reply(entry.reply().clone()));
                }
                self.reads.require_room()?;
                let hash = cx.common.freshness.hash(db, key);
                self.reads.add_get((rule, key, hash), near, (sharing, source), pipeline, cx)?;
                self.subject = Some(hash);
            }
        }
        self.reads.ready(pipeline, cx).map(ReadPlan::Send)
    }

    /// Notes what a request writes, if it is the first time that it is offered. The result says whether that is any
    /// matching key. If so, `prepare_write` must let it go.
    #[inline]
    pub fn is_write(&mut self, command: &Command, request: &Request, state: &State, cx: &Context) -> bool {
        if self.writes.present().is_some() {
            return true;
        }
        let mut write = match command.kind {
            Kind::Exec => self.queued.take().map(|queued| *queued).unwrap_or_default(),
            _ if cx.view.rules.is_empty() || !(command.writes || command.kind == Kind::Sweeping) => {
                return false;
            }
            kind => Write { flushes: kind == Kind::Sweeping, ..Write::default() },
        };
        add_written(&mut write.keys, command, request, state, cx.view);
        let matches = write.flushes || !write.keys.is_empty();
        if matches {
            write.deletes = matches!(command.name.as_str(), "del" | "unlink" | "getdel");
            self.writes.begin(write);
        }
        matches
    }

    /// Lets the present write go once nothing older can be stored. `rest` is the input behind it.
    #[inline]
    pub fn prepare_write(
        &mut self,
        (request, rest): (&Request, &[u8]),
        sharing: Sharing,
        pipeline: &mut Pipeline,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        let Some(write) = self.writes.present() else { return Ok(()) };
        self.follow_ups.require_room()?;
        // In `GET k; SET k v` the load that the GET needs must be over first, or it could find `v`.
        let overwrites = |(number, read): (usize, &[u8])| {
            write.flushes
                || write.keys.len() > FEW_KEYS
                || number >= MOST_COMPARED
                || write.keys.iter().any(|(_, key)| key == read)
        };
        if self.reads.unanswered().chain(self.misses.undecided()).enumerate().any(overwrites) {
            return Err(Wait::OwnRead);
        }
        if self.writes.needs_revocation() && self.revoked_ahead < request.consumed {
            self.writes.revoke_ahead(sharing, pipeline, cx).unwrap_or_else(|| {
                let (ahead, length) = look_ahead(
                    rest,
                    self.reads.unanswered().chain(self.misses.undecided()),
                    pipeline.state(),
                    cx.view,
                );
                let mut keys = self.writes.keys_to_revoke();
                keys.extend(ahead.iter());
                self.revoked_ahead = request.consumed + length;
                cx.act(Action::Revoke(cx.client, keys));
                Err(Wait::Revocation)
            })?;
        }
        self.writes.note_revoked();
        Ok(())
    }

    /// Notes that a request has been sent whose reply will be given to `write_answered`.
    #[inline]
    pub fn write_sent(&mut self, cx: &mut Context) {
        let Some(write) = self.writes.present() else { return self.writes.sent() };
        writes::evict(&write.keys, cx);
        for (rule, key) in write.keys.iter().filter(|(rule, _)| rule.is_client_filled()) {
            let hash = cx.common.freshness.hash(rule.config.db, key);
            self.builds.note_written(hash);
            self.subject = Some(hash).filter(|_| write.keys.len() == 1);
            if write.keys.len() <= FEW_KEYS {
                self.misses.note_written(key);
            }
        }
        self.writes.sent();
    }

    /// Forgets the present request, which is refused. No revocation ahead of it can be trusted either.
    pub fn cancel(&mut self) {
        self.writes.cancel();
        self.revoked_ahead = 0;
    }

    /// Lets a command be queued in a transaction, once there is room to remember its keys.
    pub fn prepare_queued(&mut self, cx: &mut Context) -> Result<(), Wait> {
        let Some(queued) = self.queued.as_mut().filter(|queued| queued.keys.size() > MOST_QUEUED_BYTES)
        else {
            return Ok(());
        };
        self.follow_ups.require_room()?;
        let keys = mem::take(&mut queued.keys);
        queued.flushes = true;
        self.follow_ups.add(FollowUp::EndBuilds, keys.clone(), None, cx);
        cx.act(Action::Revoke(cx.client, keys));
        Err(Wait::Revocation)
    }

    /// Remembers until EXEC what a queued command writes.
    pub fn note_queued(&mut self, command: &Command, request: &Request, state: &State, cx: &Context) {
        if !cx.view.rules.is_empty() && (command.writes || command.kind == Kind::Sweeping) {
            let queued = self.queued.get_or_insert_default();
            add_written(&mut queued.keys, command, request, state, cx.view);
            queued.flushes |= command.kind == Kind::Sweeping;
        }
        self.follow_transaction(state);
    }

    /// Forgets what was queued, if the transaction is over.
    pub fn follow_transaction(&mut self, state: &State) {
        self.queued.take_if(|_| !state.in_transaction());
    }

    /// Notes that more input has come.
    #[inline]
    pub fn note_input(&mut self) {
        self.builds.note_input();
    }

    /// Notes that the present request, which took so many bytes of input, is done with.
    #[inline]
    pub fn note_request(&mut self, consumed: usize) {
        self.reads.sent();
        self.builds.note_request(self.subject.take());
        self.misses.note_request();
        self.revoked_ahead = self.revoked_ahead.saturating_sub(consumed);
    }

    #[inline]
    pub fn receive_age(&mut self, reply: &[u8]) {
        self.reads.receive_age(reply);
    }

    #[inline]
    pub fn receive_reads(&mut self, part: Part, state: &State, replies: &mut Replies, cx: &mut Context) {
        let mut outlet = Outlet { misses: &mut self.misses, replies };
        match part {
            Part::Whole { bytes, count } => {
                self.reads.receive_whole(bytes, count, state.identity(), &mut outlet, cx)
            }
            Part::Piece { .. } => self.reads.receive_piece(part, state.identity(), &mut outlet, cx),
        }
    }

    /// The result says whether the present request waits for this revocation.
    #[inline]
    pub fn receive_revocation(&mut self, reply: &[u8], state: &State, cx: &mut Context) -> bool {
        self.writes.receive_revocation(reply, state, cx)
    }

    /// Notes that the reply to a write has begun with these bytes.
    #[inline]
    pub fn write_answered(&mut self, start: &[u8], replies: &mut Replies, cx: &mut Context) {
        self.writes.answered(start, &mut self.follow_ups, replies, cx);
    }

    pub fn loaded(&mut self, place: Place, answer: Answer, replies: &mut Replies, cx: &mut Context) {
        self.misses.loaded(place, answer, replies, cx);
    }

    pub fn old_value(&mut self, place: Place, value: Option<Bytes>, replies: &mut Replies, cx: &mut Context) {
        self.misses.old_value(place, value, replies, cx);
    }

    pub fn filled(&mut self, place: Place, fill: Fill, replies: &mut Replies, cx: &mut Context) {
        self.misses.filled(place, fill, &mut self.builds, replies, cx);
    }

    /// Notes the end of a follow-up, and gives the places among the client's replies that waited for it.
    pub fn followed_up(&mut self, cx: &mut Context) -> Vec<Place> {
        self.follow_ups.finish(cx)
    }

    pub fn note_left(&mut self, replies: &mut Replies, cx: &mut Context) {
        self.misses.note_left(replies, cx);
    }

    /// Starts what the misses need, and releases those that may no longer wait.
    #[inline]
    pub fn advance(&mut self, replies: &mut Replies, cx: &mut Context) {
        self.misses.review(&self.builds, replies, cx);
        self.misses.start_loads(replies, cx);
        // In `DEL k; GET k` the read must not find the copy that the follow-up is about to remove.
        self.misses.start_claims(self.follow_ups.first_place(), replies, cx);
    }

    /// Whether a reply waits for something other than the client's own connections.
    pub fn is_waiting(&self) -> bool {
        !self.misses.is_empty() || self.follow_ups.first_place().is_some()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.misses.is_full()
    }

    /// How many bytes of an unfinished value it holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.reads.held()
    }

    /// Gives up on all replies that have not ended.
    pub fn abandon(&mut self, replies: &mut Replies) {
        if let Some(start) = self.reads.abandon() {
            self.misses.arrays().end(start, replies);
        }
    }

    /// Notes that the client is gone.
    pub fn close(&mut self, cx: &mut Context) {
        self.follow_ups.close(cx);
        self.misses.stop_waiting(cx);
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.reads.release();
        self.writes.release();
    }
}

//! GET and MGET of matching keys. They go to Redis as they came; its reply decides whether anything is loaded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::dispatch::Order;
use super::loads::Loading;
use super::replies::Task;
use super::turn::Turn;
use crate::cache::{Life, Rule, epoch_millis};
use crate::command::Command;
use crate::config::{Policy, Strategy};
use crate::near::Version;
use crate::resp::{Request, frame};
use crate::telemetry::Outcome;

pub struct Read {
    pub rule: Arc<Rule>,
    pub key: SmallVec<[u8; 40]>,
    hash: u64,
    /// Among the keys of an MGET.
    position: usize,
    asks_pttl: bool,
    /// If the value may go in the near cache: the version there, and the time, before it was asked for.
    pub near: Option<Box<(Version, Instant)>>,
}

/// What a reader gets for one key.
enum Verdict {
    AsItIs,
    Instead(Vec<u8>),
    /// With the old value to fall back on.
    Load(Option<Vec<u8>>),
}

impl Turn<'_> {
    #[inline]
    pub fn dispatch_get(&mut self, command: &Command, request: &Request) -> bool {
        let (key, client, now) = (request.arg(1), &mut *self.client, self.hub.now);
        let Some(rule) = self.view.rules.find(client.state.identity.db, key).filter(|_| request.len() == 2)
        else {
            return self.send(Order::new(command, request, Task::Forward));
        };
        let (near, plain) = (&self.hub.shared.cache.near, client.state.is_plain() && request.regular);
        let version = rule.policy().near_ttl.filter(|_| plain).and_then(|_| near.version(key, now));
        if let Some(version) = version
            && client.last_other < client.replies.first_seq()
            && !client.replies.is_behind()
            && let Some(entry) = near.get(key, version, &client.state.identity, now)
        {
            rule.metrics.read(Outcome::Near, key);
            client.replies.push_local(&entry.frame);
            return true;
        }
        let read = self.plan_read(rule, key, 0, version);
        let (pttls, seat) = (if read.asks_pttl { &[key][..] } else { &[] }, plain.then_some(read.hash));
        self.send(Order {
            pttls,
            seat,
            ..Order::new(command, request, Task::Read { reads: smallvec![read], array: false })
        })
    }

    pub fn dispatch_mget(&mut self, command: &Command, request: &Request) -> bool {
        let (mut reads, mut pttls) = (SmallVec::new(), Vec::new());
        for (position, key) in request.args().skip(1).enumerate() {
            if let Some(rule) = self.view.rules.find(self.client.state.identity.db, key) {
                let read = self.plan_read(rule, key, position, None);
                pttls.extend(read.asks_pttl.then_some(key));
                reads.push(read);
            }
        }
        let task = if reads.is_empty() { Task::Forward } else { Task::Read { reads, array: true } };
        self.send(Order { pttls: &pttls, ..Order::new(command, request, task) })
    }

    #[inline]
    fn plan_read(&self, rule: &Arc<Rule>, key: &[u8], position: usize, version: Option<Version>) -> Read {
        let (memo, now) = (&self.hub.memo, self.hub.now);
        // Its atomic count would make the CPU wait for the look in the memo, if that came first.
        let rule = rule.clone();
        let hash = memo.hash(rule.config.db, key);
        let asks_pttl = version.is_some() || (rule.policy().needs_pttl() && !memo.is_fresh(hash, now));
        Read {
            rule,
            key: SmallVec::from_slice(key),
            hash,
            position,
            asks_pttl,
            near: version.map(|version| Box::new((version, now))),
        }
    }

    /// The matching keys whose reads by this client have no answer yet.
    pub fn pending_reads(&self) -> impl Iterator<Item = &[u8]> {
        self.client.replies.iter().flat_map(|slot| {
            let (reads, loading) = match &slot.task {
                Task::Read { reads, .. } => (&reads[..], None),
                Task::Load(loading) => (&[][..], Some(loading)),
                _ => (&[][..], None),
            };
            reads
                .iter()
                .chain(loading.into_iter().flat_map(|loading| loading.pending()))
                .map(|read| &read.key[..])
        })
    }

    /// `replies` holds the reply to the client's request and then the PTTLs.
    #[inline]
    pub fn finish_read(&mut self, seq: u64, mut reads: SmallVec<[Read; 1]>, array: bool, replies: &[u8]) {
        let alone = !array && !reads[0].asks_pttl;
        let mut frames = frame::split(replies);
        let reply = if alone { replies } else { frames.next().unwrap_or_default() };
        if frame::is_error(reply) {
            reads.iter().for_each(|read| read.rule.metrics.read(Outcome::Error, &read.key));
            return self.client.replies.write(seq, reply, 1);
        }
        let mut pttl = |read: &Read| read.asks_pttl.then(|| frames.next().and_then(frame::integer)).flatten();
        let mut loading = Loading::default();
        // The end of the part of `reply` that is in `loading`.
        let mut taken = 0;
        let mut settle = |turn: &mut Self, read: Read, value: &[u8], pttl| {
            let verdict = turn.judge(&read, value, pttl);
            if !matches!(verdict, Verdict::AsItIs) {
                let start = value.as_ptr().addr() - reply.as_ptr().addr();
                loading.add_frames(&reply[taken..start]);
                taken = start + value.len();
            }
            match verdict {
                Verdict::AsItIs => {}
                Verdict::Instead(value) => loading.add_value(value.into()),
                Verdict::Load(stale) => loading.add_pending(read, stale),
            }
        };
        if array {
            let mut values = frame::elements(reply).enumerate();
            for read in reads {
                if let Some((_, value)) = values.find(|value| value.0 == read.position) {
                    let pttl = pttl(&read);
                    settle(self, read, value, pttl);
                }
            }
        } else if let Some(read) = reads.pop() {
            let pttl = pttl(&read);
            settle(self, read, reply, pttl);
        }
        if taken == 0 {
            return self.client.replies.write(seq, reply, 1);
        }
        loading.add_frames(&reply[taken..]);
        self.client.replies.charge(seq, reply.len());
        self.await_loads(seq, loading);
    }

    #[inline]
    fn judge(&mut self, read: &Read, reply: &[u8], pttl: Option<i64>) -> Verdict {
        let (rule, policy) = (&read.rule, read.rule.policy());
        let Some(value) = frame::bulk(reply) else {
            return if frame::is_nil(reply) { Verdict::Load(None) } else { Verdict::AsItIs };
        };
        let waits = policy.strategy == Strategy::Mutex && (policy.stale_for.is_some() || policy.envelope);
        let life = match pttl {
            // The client may not run PTTL, so the proxy's own user looks.
            None if read.asks_pttl && policy.needs_pttl() => {
                if waits {
                    return Verdict::Load(Some(value.to_vec()));
                }
                self.refresh(read, policy.early_window(rule.typical_time()) / 2);
                Life::Endless
            }
            pttl => policy.life(value, pttl.unwrap_or(-1), epoch_millis),
        };
        if life == Life::Over {
            if policy.strategy == Strategy::Mutex {
                return Verdict::Load(policy.stale_for.map(|_| value.to_vec()));
            }
            self.refresh(read, Duration::ZERO);
            rule.metrics.read(Outcome::Stale, &read.key);
            return policy.stale_form(value, epoch_millis()).map_or(Verdict::AsItIs, Verdict::Instead);
        }
        rule.metrics
            .read(if policy.means_absence(value) { Outcome::Absent } else { Outcome::Hit }, &read.key);
        if read.asks_pttl || policy.envelope {
            self.note_fresh(read, reply, life, pttl, waits);
        }
        Verdict::AsItIs
    }

    fn note_fresh(&mut self, read: &Read, reply: &[u8], life: Life, pttl: Option<i64>, waits: bool) {
        let policy = read.rule.policy();
        let window = policy.early_window(read.rule.typical_time());
        let left = if let Life::Left(left) = life { left } else { Duration::MAX };
        if left < window && Policy::refreshes_early(left, window, fastrand::f64()) {
            self.refresh(read, window);
        }
        // For so long no read of this key needs to look at its age.
        let calm = left.saturating_sub(window);
        let Some(pttl) = pttl.filter(|_| !calm.is_zero()) else { return };
        // A reader that would wait for a fresh value must not be given an old one on trust.
        if policy.needs_pttl() && !waits {
            self.hub.memo.note_fresh(read.hash, self.hub.now, calm.min(policy.ttl / 10));
        }
        if let (Some(&(version, asked)), Some(near_ttl), -1 | 1..) =
            (read.near.as_deref(), policy.near_ttl, pttl)
        {
            let life =
                near_ttl.min(calm).min(u64::try_from(pttl).map_or(Duration::MAX, Duration::from_millis));
            self.hub.shared.cache.near.fill(
                &read.key,
                version,
                &self.client.state.identity,
                reply,
                asked,
                life,
            );
        }
    }

    fn refresh(&mut self, read: &Read, margin: Duration) {
        if self.hub.memo.may_ask(read.hash, self.hub.now) {
            self.hub.shared.cache.refresh(&read.rule, &read.key, margin);
        }
    }
}

//! Decides what a reader gets, given what Redis holds under a matching key.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::fallback::Fallback;
use super::source::Source;
use crate::cache::{Due, Job, KeyBytes, Life, Rule, Stamp};
use crate::command::Read;
use crate::config::{Policy, Strategy};
use crate::near::Version;
use crate::resp::frame;
use crate::session::context::Context;
use crate::session::memory::LARGE;
use crate::telemetry::Outcome;
use crate::upstream::Identity;

/// What is known of how long a key has left.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Age {
    /// It does not matter, or the key was fresh a moment ago.
    NotAsked,
    /// The client's user may not run PTTL.
    Refused,
    Pttl(i64),
}

impl Age {
    /// What stands in a list of PTTLs for one that was refused. Such a list takes eight bytes a key.
    pub const REFUSED: i64 = i64::MIN;

    /// The age of the next key, given whether that was asked and the PTTLs that have come.
    #[inline]
    pub fn next(asked: bool, pttls: &VecDeque<i64>) -> Self {
        match pttls.front() {
            _ if !asked => Self::NotAsked,
            None | Some(&Self::REFUSED) => Self::Refused,
            Some(&pttl) => Self::Pttl(pttl),
        }
    }
}

/// One key of a read.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub rule: &'a Arc<Rule>,
    pub key: &'a [u8],
    pub read: Read,
    /// The read also sets a TTL.
    pub touches: bool,
    /// The key's place among those of its request.
    pub element: u32,
    /// The request, if the reply is this key's alone and is to be held on a miss.
    pub request: Option<&'a [u8]>,
    pub source: &'a Source,
    pub age: Age,
    /// If the value may go in the near cache, the version there and the time before it was asked for.
    pub near: Option<(Version, Instant)>,
    pub reader: &'a Identity,
}

pub enum Verdict {
    AsItIs,
    Instead(Bytes),
    /// The reader waits for the key to be loaded.
    Load(Fallback),
    /// A client-filled key seems to be missing.
    Missing,
    /// Such a key is near its end, and the reader gets nil in order to build it again.
    Refresh(Stamp),
}

impl Reading<'_> {
    /// Judges a whole reply, or a whole element of the reply to MGET.
    #[inline]
    pub fn judge(&self, reply: &[u8], cx: &mut Context) -> Verdict {
        let Some(value) = frame::bulk(reply) else {
            if self.read.finds_nothing(reply) {
                return if self.rule.is_client_filled() {
                    Verdict::Missing
                } else {
                    Verdict::Load(Fallback::None)
                };
            }
            if frame::is_error(reply) {
                self.count(Outcome::Error);
            } else {
                self.note_hit(cx);
                self.count(Outcome::Hit);
            }
            return Verdict::AsItIs;
        };
        if let Some(stamp) = self.note_hit(cx) {
            return Verdict::Refresh(stamp);
        }
        let policy = self.rule.policy();
        if self.age == Age::NotAsked && !policy.envelope {
            self.count(if policy.means_absence(value) { Outcome::Absent } else { Outcome::Hit });
            return Verdict::AsItIs;
        }
        let life = self.life(value, cx);
        if self.waits(life) {
            let kept = policy
                .stale_for
                .map(|_| cx.common.memory.keep(value).map_or(Fallback::InRedis, Fallback::Held));
            return Verdict::Load(kept.unwrap_or(Fallback::None));
        }
        self.serve(value, life, Some(reply), cx);
        let stale = (life == Life::Over).then(|| stale_form(policy, value, cx)).flatten();
        stale.map_or(Verdict::AsItIs, Verdict::Instead)
    }

    /// Judges a large value by its start, and says whether it can be passed on as it arrives. If not, it must be held
    /// until it is whole, and then be judged.
    pub fn passes(&self, start: &[u8], cx: &mut Context) -> bool {
        let may_refresh = self
            .rule
            .builds()
            .filter(|_| self.read.gives_strings())
            .is_some_and(|builds| builds.refreshes.is_near(self.key, cx.now.instant));
        let life = (!self.rule.policy().envelope && self.near.is_none() && !may_refresh)
            .then(|| self.life(start, cx));
        life.filter(|&life| !self.waits(life)).map(|life| self.serve(start, life, None, cx)).is_some()
    }

    /// Notes a hit. The result is there if the reader is to build the value again.
    #[inline]
    fn note_hit(&self, cx: &mut Context) -> Option<Stamp> {
        // A read that has waited must get its value, and one that sets a TTL puts the value's end off.
        let builds = self.rule.builds().filter(|_| self.source.replay.is_none())?;
        match builds.refreshes.read(self.key, self.read.gives_strings() && !self.touches, cx.now.instant) {
            Due::Nothing => {}
            Due::Look => cx.ask(Job::NoteValue(self.rule.clone(), KeyBytes::from_slice(self.key))),
            Due::Claim(least, most) => {
                cx.ask(Job::ClaimRefresh(self.rule.clone(), KeyBytes::from_slice(self.key), least, most));
            }
            Due::Nil(stamp) => return Some(stamp),
        }
        None
    }

    #[inline]
    fn life(&self, value: &[u8], cx: &Context) -> Life {
        // PTTL went first. A key that it did not find has only just been written.
        let pttl = if let Age::Pttl(pttl @ 0..) = self.age { pttl } else { -1 };
        self.rule.policy().life(value, pttl, || cx.now.epoch_millis)
    }

    /// Whether the reader must wait although the key has a value.
    #[inline]
    fn waits(&self, life: Life) -> bool {
        let policy = self.rule.policy();
        // If the client may not ask the age, the load finds it out under the proxy's own user.
        let unknown = self.age == Age::Refused && policy.needs_pttl() && policy.stale_for.is_some();
        !self.rule.is_client_filled() && policy.strategy == Strategy::Mutex && (life == Life::Over || unknown)
    }

    /// Does all that goes with giving the reader this value. `reply` is there if the value is whole.
    fn serve(&self, value: &[u8], life: Life, reply: Option<&[u8]>, cx: &mut Context) {
        let (policy, window, loads) =
            (self.rule.policy(), self.rule.refresh_window(), !self.rule.is_client_filled());
        if life == Life::Over && loads {
            self.count(Outcome::Stale);
            return self.refresh(Duration::ZERO, cx);
        }
        self.count(if policy.means_absence(value) { Outcome::Absent } else { Outcome::Hit });
        let left = match life {
            Life::Over => Duration::ZERO,
            Life::Left(left) => left,
            Life::Endless => Duration::MAX,
        };
        if loads && self.age == Age::Refused && policy.needs_pttl() {
            self.refresh(window / 2, cx);
        } else if loads && left < window && Policy::refreshes_early(left, window, cx.common.random.f64()) {
            self.refresh(window, cx);
        }
        // For so long no read of this key needs to look at its age.
        let calm = left.saturating_sub(window);
        let (Age::Pttl(pttl @ (-1 | 1..)), false) = (self.age, calm.is_zero()) else { return };
        // A reader that would wait for a fresh value must not be given an old one on trust.
        let trusts = !(policy.strategy == Strategy::Mutex && policy.stale_for.is_some());
        if self.rule.needs_pttl() && trusts {
            cx.common.freshness.note_fresh(self.hash(cx), cx.now.instant, calm.min(policy.ttl / 10));
        }
        if let (Some((version, asked)), Some(near_ttl), Some(reply)) = (self.near, policy.near_ttl, reply) {
            let life =
                near_ttl.min(calm).min(u64::try_from(pttl).map_or(Duration::MAX, Duration::from_millis));
            cx.view.near.fill(self.key, version, self.reader, reply, asked, life);
        }
    }

    fn refresh(&self, margin: Duration, cx: &mut Context) {
        let (hash, now) = (self.hash(cx), cx.now.instant);
        if cx.common.freshness.may_ask(hash, now) {
            cx.common.freshness.note_asked(hash, now);
            cx.ask(Job::Refresh(self.rule.clone(), KeyBytes::from_slice(self.key), margin));
        }
    }

    fn hash(&self, cx: &Context) -> u64 {
        cx.common.freshness.hash(self.rule.config.db, self.key)
    }

    #[inline]
    pub fn count(&self, outcome: Outcome) {
        // A replay's keys are counted when its first reply is let go.
        if self.source.replay.is_none() {
            self.rule.metrics.read(outcome, self.key);
        }
    }
}

/// What readers get of a value whose life is over, if not the value itself.
pub fn stale_form(policy: &Policy, value: &[u8], cx: &mut Context) -> Option<Bytes> {
    // The form has the time in it. In whole seconds, the readers of a large value can share one copy.
    let now = cx.now.epoch_millis;
    let form = policy.stale_form(value, if value.len() < LARGE { now } else { now - now % 1000 })?;
    Some(cx.common.memory.share(&form))
}

//! Serves the readers in this proxy who found one key missing: hands one the build, unless somebody in the fleet has
//! it, and holds the others until the key is written.
//!
//! One look at Redis is under way at a time. Its result goes only to the readers who came before it was sent, since a
//! later one may follow a write that the result is too old to show.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::warn;

use super::lease::{Found, Intent, Look};
use super::readers::{ReaderId, Readers};
use crate::cache::action::{Action, Context, Event, Progress, RequestId};
use crate::cache::answer::{Delivery, Fill, FillReply};
use crate::cache::build_history::BuildHistory;
use crate::cache::call::{Exchange, Step, store_failure};
use crate::cache::keys::Key;
use crate::cache::rules::Rule;
use crate::upstream::CallError;

/// How soon readers who wait find a write that went straight to Redis, which no message announces.
const POLL: Duration = Duration::from_millis(50);
/// A build that nobody waits for is looked at only to be measured: after this long, and then each time its age has
/// doubled.
const FIRST_WATCH: Duration = Duration::from_millis(200);
/// A reader that asks to refresh has a value already, and is not kept from it for longer than this.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(100);
/// Redis counts whole milliseconds, so a lease has surely run out this long after its time.
const ROUNDING: Duration = Duration::from_millis(1);

pub struct FillFlight {
    key: Key,
    /// The latest reader's, so that a reload reaches a flight that never ends.
    rule: Arc<Rule>,
    history: Arc<BuildHistory>,
    readers: Readers,
    claim: Option<Claim>,
    looking: Option<Looking>,
    /// When to look again. `None` means at once.
    look_at: Option<Instant>,
    /// The build that a reader of this proxy was handed.
    own_build: Option<Build>,
    /// The token of the last build that was seen under way, until readers have waited for it in vain.
    awaited: Option<String>,
    /// The token of the last build that they have.
    given_up: Option<String>,
    last_request: RequestId,
    stopping: bool,
}

/// A reader that has a value near its end, and offers to build the next.
struct Claim {
    id: ReaderId,
    reply: FillReply,
    deadline: Instant,
}

struct Looking {
    request: RequestId,
    look: Look,
    cutoff: ReaderId,
    /// A reader or a wake-up message has come since the look was sent.
    outdated: bool,
}

struct Build {
    token: String,
    began: Instant,
}

impl FillFlight {
    pub fn new(rule: &Arc<Rule>, history: &Arc<BuildHistory>, key: Key) -> Self {
        Self {
            key,
            rule: rule.clone(),
            history: history.clone(),
            readers: Readers::default(),
            claim: None,
            looking: None,
            look_at: None,
            own_build: None,
            awaited: None,
            given_up: None,
            last_request: RequestId::default(),
            stopping: false,
        }
    }

    pub fn join(&mut self, rule: &Arc<Rule>, id: ReaderId, reply: FillReply, now: Instant) {
        self.adopt(rule);
        self.readers.push(id, reply, now + self.history.fill_timeout());
        self.wake();
    }

    /// Gives the reply back if another reader has made the same offer.
    pub fn claim(
        &mut self,
        rule: &Arc<Rule>,
        id: ReaderId,
        reply: FillReply,
        now: Instant,
    ) -> Option<FillReply> {
        if self.claim.is_some() {
            return Some(reply);
        }
        self.adopt(rule);
        self.claim =
            Some(Claim { id, reply, deadline: now + CLAIM_TIMEOUT.min(self.history.fill_timeout()) });
        None
    }

    pub fn leave(&mut self, id: ReaderId) -> Option<FillReply> {
        self.claim
            .take_if(|claim| claim.id == id)
            .map(|claim| claim.reply)
            .or_else(|| self.readers.remove(id))
    }

    /// Notes that the key may have been written.
    pub fn wake(&mut self) {
        match &mut self.looking {
            Some(looking) => looking.outdated = true,
            None => self.look_at = None,
        }
    }

    /// Makes the flight release its readers. A build keeps its lease, as its write may come through another proxy.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Stops measuring the build that this proxy handed out, so that the flight ends once nobody waits.
    pub fn forget_build(&mut self) {
        self.own_build = None;
    }

    pub fn step(&mut self, event: Option<Event>, cx: &mut Context) -> Progress {
        if self.stopping {
            self.forget_build();
            self.release_everyone(cx);
        }
        if let Some(Event::Replied(id, reply)) = event
            && let Some(mut looking) = self.looking.take_if(|looking| looking.request == id)
        {
            match looking.look.read(reply) {
                Ok(Step::Done(found)) => self.on_found(found, looking, cx),
                Ok(Step::CallAgain) => self.send(looking, cx),
                Err(error) => self.on_error(&error, cx),
            }
        }
        self.release_overdue(cx);
        if let Some(intent) = self.due_look(cx.now) {
            self.look(intent, cx.new_token(), cx);
        }

        let is_needed = !self.readers.is_empty() || self.own_build.is_some();
        if self.looking.is_none() && !is_needed {
            return Progress::Ended;
        }
        let look_at = self.look_at.filter(|_| self.looking.is_none());
        let times = [look_at, self.readers.next_deadline(), self.claim.as_ref().map(|claim| claim.deadline)];
        Progress::Pending(times.into_iter().flatten().min())
    }

    fn due_look(&self, now: Instant) -> Option<Intent> {
        if self.looking.is_some() {
            None
        } else if self.claim.is_some() {
            Some(Intent::Refresh)
        } else if self.look_at.is_some_and(|time| now < time) {
            None
        } else if !self.readers.is_empty() {
            Some(Intent::Read)
        } else {
            self.own_build.as_ref().map(|_| Intent::Watch)
        }
    }

    fn look(&mut self, intent: Intent, token: String, cx: &mut Context) {
        // Only a read answers the readers, so after any other look they need one of their own.
        let (cutoff, outdated) = match intent {
            Intent::Read => (self.readers.cutoff(), false),
            _ => (ReaderId::default(), !self.readers.is_empty()),
        };
        let look = Look::new(self.rule.clone(), intent, token);
        self.send(Looking { request: self.last_request, look, cutoff, outdated }, cx);
    }

    fn send(&mut self, looking: Looking, cx: &mut Context) {
        let request = self.last_request.next();
        cx.actions.push(Action::Call(request, looking.look.call(&self.key)));
        self.looking = Some(Looking { request, ..looking });
    }

    fn on_found(&mut self, found: Found, Looking { look, cutoff, outdated, .. }: Looking, cx: &mut Context) {
        self.measure(&found, cx.now);
        let claim = self.claim.take_if(|_| look.intent() == Intent::Refresh).map(|claim| claim.reply);
        self.look_at = None;
        let left = match found {
            Found::Acquired { copy } => {
                let token = look.into_token();
                let Some(builder) = claim.or_else(|| self.readers.pop_first()) else {
                    return self.look(Intent::Release, token, cx);
                };
                cx.deliver(Delivery::fill(builder, Fill::Build));
                self.rule.metrics.builds.inc();
                self.own_build = Some(Build { token: token.clone(), began: cx.now });
                self.hold(token, copy, cutoff, cx);
                self.history.fill_timeout()
            }
            Found::Held { holder, left, copy } => {
                decline(claim, cx);
                self.hold(holder, copy, cutoff, cx);
                left
            }
            Found::Present(value) => {
                decline(claim, cx);
                return self.readers.answer(cutoff, &value.map_or(Fill::Miss, Fill::Value), cx);
            }
            Found::Unfilled { .. } | Found::Missing => {
                decline(claim, cx);
                return self.readers.answer(cutoff, &Fill::Miss, cx);
            }
        };
        let pause = match &self.own_build {
            Some(build) if self.readers.is_empty() => FIRST_WATCH.max(cx.now - build.began),
            _ => POLL,
        };
        self.look_at = (!outdated).then(|| cx.now + pause.min(left + ROUNDING));
    }

    /// Serves the readers up to `cutoff` while the build with this token is under way.
    fn hold(&mut self, token: String, copy: Option<Bytes>, cutoff: ReaderId, cx: &mut Context) {
        self.awaited = Some(token).filter(|token| self.given_up.as_ref() != Some(token));
        match copy {
            Some(copy) => self.readers.answer(cutoff, &Fill::Value(copy), cx),
            None if self.history.holds_readers(cx.now) => self.readers.hold(cutoff, &self.rule, cx),
            None => self.readers.answer(cutoff, &Fill::Miss, cx),
        }
    }

    /// Learns how the build that was under way has ended, if it has.
    fn measure(&mut self, found: &Found, now: Instant) {
        match found {
            Found::Present(_) if self.awaited.take().is_some() => self.history.note_filled(),
            Found::Unfilled { .. } => self.note_vain_wait(now),
            _ => {}
        }
        let goes_on = |build: &Build| matches!(found, Found::Held { holder, .. } if *holder == build.token);
        let Some(build) = self.own_build.take_if(|build| !goes_on(build)) else { return };
        if let Found::Present(_) = found {
            self.history.note_build(now - build.began);
        } else if matches!(found, Found::Unfilled { holder } if *holder == build.token)
            || now >= build.began + self.history.fill_timeout()
        {
            self.rule.metrics.build_timeouts.inc();
        }
    }

    /// Counts once for each build, and only if somebody was held up by it.
    fn note_vain_wait(&mut self, now: Instant) {
        if self.readers.are_held() && self.awaited.is_some() {
            self.given_up = self.awaited.take();
            self.history.note_vain_wait(now);
        }
    }

    fn on_error(&mut self, error: &CallError, cx: &mut Context) {
        let rule = &self.rule.config.name;
        warn!(rule, "no lease can be taken, so every reader of a missing key builds it: {error}");
        store_failure(error).into_iter().for_each(|cause| self.rule.metrics.store_failed(cause));
        self.forget_build();
        self.release_everyone(cx);
    }

    fn release_overdue(&mut self, cx: &mut Context) {
        if self.readers.next_deadline().is_some_and(|deadline| deadline <= cx.now) {
            self.note_vain_wait(cx.now);
            self.readers.release_overdue(cx);
        }
        decline(self.claim.take_if(|claim| claim.deadline <= cx.now).map(|claim| claim.reply), cx);
    }

    fn release_everyone(&mut self, cx: &mut Context) {
        decline(self.claim.take().map(|claim| claim.reply), cx);
        self.readers.answer(self.readers.cutoff(), &Fill::Miss, cx);
    }

    fn adopt(&mut self, rule: &Arc<Rule>) {
        if let Some(history) = rule.builds().filter(|_| !Arc::ptr_eq(&self.rule, rule)) {
            (self.rule, self.history) = (rule.clone(), history.clone());
        }
    }
}

fn decline(claim: Option<FillReply>, cx: &mut Context) {
    if let Some(reply) = claim {
        cx.deliver(Delivery::fill(reply, Fill::Miss));
    }
}

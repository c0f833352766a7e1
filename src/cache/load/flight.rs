//! Gets one key's value for all who wait in this proxy: from Redis, from another proxy's load, or from its own.
//!
//! A round goes `Looking`, `Listing` if the key belongs in a list, `Fetching`, `Storing`. While another proxy holds the
//! lease, it goes to and fro between `Looking` and `Waiting`. Readers whom a round could not answer start the next.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::warn;

use super::commit::{Commit, Committed, Ending, Verdict};
use super::lease::{Found, Lease, Look, Outdated};
use super::loaded::{Loaded, absent_answer, value_answer};
use crate::cache::action::{Action, Context, Event, FetchResult, Progress, Request, RequestId};
use crate::cache::answer::{Answer, Failure, Patience, Reader, ReaderId, Reply};
use crate::cache::call::{MISSING, store_failure};
use crate::cache::keys::Key;
use crate::cache::listing::Listing;
use crate::cache::policy::Life;
use crate::cache::rules::Rule;
use crate::cache::stamp::Guard;
use crate::cache::waiters::{Cutoff, Waiters};
use crate::config::Strategy;
use crate::origin::{Reservation, Urgency};
use crate::telemetry::Outcome;
use crate::upstream::CallError;

/// Waiters are woken by a message. This finds a holder that died, a lease that was revoked, or a lost message.
const POLL: Duration = Duration::from_millis(200);
/// Under constant writes every load is refused, and other proxies could win the lease each time. A proxy whose
/// waiters have sat out so many holders loads for them without it.
const MOST_HOLDERS: u32 = 3;
/// So many times in a lease's life, so that one failed renewal does no harm.
const RENEWALS: u32 = 3;
/// A refresh that leaves neither a value nor a record in Redis leaves its key stale, and the key's readers would have
/// it tried again without pause.
const PAUSE: Duration = Duration::from_secs(1);
/// A value whose fetch began within `settle` lives until that is up, or for this long if it is stored later.
const DOUBTED_LIFE: Duration = Duration::from_secs(1);

/// Why a flight is started.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Demand {
    Read,
    /// A read that takes no stale value.
    Warm,
    /// Nobody waits, and a load is wanted unless the value is fresh for longer than this.
    Refresh(Duration),
}

pub struct LoadFlight {
    key: Key,
    /// The rule of the load under way, and the latest reader's, under which the next begins.
    rule: Arc<Rule>,
    next_rule: Arc<Rule>,
    demand: Demand,
    urgency: Urgency,
    /// Room in the origin's queue, until the first fetch ends or the flight finds that it needs none.
    reservation: Option<Reservation>,
    waiters: Waiters,
    phase: Phase,
    round: Round,
    /// Fetches that lost their lease. Each goes on for the readers who came before it began.
    revoked: Vec<(RequestId, Arc<Rule>, Waiters)>,
    /// The readers who came before the key was first written through this proxy, since the fetch began.
    before_write: Option<Cutoff>,
    /// When the present round began, and its count among the rule's overdue ones.
    began: Instant,
    overdue: Option<Arc<()>>,
    stopping: bool,
}

/// What a flight carries from one look at Redis to the next.
#[derive(Default)]
struct Round {
    outdated: Option<Outdated>,
    holder: String,
    holders: u32,
    held_until: Option<Instant>,
    /// A wake-up message has come since the last look was sent.
    woken: bool,
}

enum Phase {
    Starting,
    Looking {
        cutoff: Cutoff,
        for_readers: bool,
    },
    Waiting {
        until: Instant,
    },
    /// With the lease before a fetch, and without it when the listing is shortened afterwards.
    Listing(Option<Lease>),
    Fetching(Fetch),
    /// Without a result, the lease is only being given up.
    Storing(Option<Outgoing>),
    /// With the failure that readers get meanwhile. Without one, a reader ends the pause.
    Pausing {
        until: Instant,
        failure: Option<Failure>,
    },
    /// The flight ends here, unless it stays for a revoked fetch.
    Idle,
}

struct Fetch {
    request: RequestId,
    /// These readers' GETs were sent before the fetch began, so any write that they must see came before it too.
    early: Cutoff,
    witness: Witness,
}

/// What tells whether a write came during a fetch, and so whether later readers may share it.
enum Witness {
    /// A write through any proxy revokes the lease. It is next renewed at this time, unless a renewal is on its way.
    Lease {
        lease: Lease,
        listed: Result<Option<Listing>, CallError>,
        renew_at: Instant,
        renewal: Option<RequestId>,
    },
    /// Redis takes no writes, or none of the proxy's, so only writes through this proxy can be known.
    LocalWrites,
    Nothing,
}

/// A fetch's result, which its readers get once Redis has judged it.
struct Outgoing {
    loaded: Loaded,
    guard: Option<Guard>,
    early: Cutoff,
    /// Who shares it unless it is refused. `None` if it is not offered to Redis at all.
    accepted: Option<Cutoff>,
    replaces_value: bool,
    /// The listing to make if it is accepted.
    shortened: Option<Listing>,
}

impl LoadFlight {
    pub fn new(
        rule: &Arc<Rule>,
        key: Key,
        demand: Demand,
        (urgency, room): (Urgency, Option<Reservation>),
        now: Instant,
    ) -> Self {
        Self {
            key,
            rule: rule.clone(),
            next_rule: rule.clone(),
            demand,
            urgency,
            reservation: room,
            waiters: Waiters::default(),
            phase: Phase::Starting,
            round: Round::default(),
            revoked: Vec::new(),
            before_write: None,
            began: now,
            overdue: None,
            stopping: false,
        }
    }

    /// The result says whether the flight now needs a step.
    pub fn join(&mut self, rule: &Arc<Rule>, reader: Reader, reply: Reply) -> bool {
        if !Arc::ptr_eq(&self.next_rule, rule) {
            self.next_rule = rule.clone();
        }
        let is_crowded = reader.patience == Patience::Crowded;
        self.waiters.push(reader, reply).hold(&rule.metrics);
        self.urgency.raise();
        is_crowded || self.needs_step()
    }

    pub fn urge(&mut self, id: ReaderId, patience: Patience) -> Option<Reply> {
        self.revoked.iter_mut().for_each(|revoked| drop(revoked.2.urge(id, patience)));
        self.waiters.urge(id, patience)
    }

    /// Notes that another proxy's lease on the key has ended. The result says whether the flight now needs a step.
    pub fn wake(&mut self) -> bool {
        self.round.woken = true;
        self.needs_step()
    }

    pub fn note_write(&mut self) {
        self.before_write.get_or_insert(self.waiters.cutoff());
    }

    /// Makes the flight fail its readers and give up its lease.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    fn needs_step(&self) -> bool {
        match self.phase {
            Phase::Waiting { .. } if self.round.woken => true,
            Phase::Pausing { .. } | Phase::Idle if !self.waiters.is_empty() => true,
            _ => self.stopping,
        }
    }

    pub fn step(&mut self, event: Option<Event>, cx: &mut Context) -> Progress {
        if self.stopping {
            self.fail_everyone(cx);
        }
        if let Some(event) = event {
            self.phase = self.on_event(event, cx);
        }
        self.phase = self.on_time(cx);
        if !matches!(self.phase, Phase::Looking { .. } | Phase::Listing(Some(_)) | Phase::Fetching(_)) {
            self.reservation = None;
        }
        let time = match &self.phase {
            Phase::Idle if self.revoked.is_empty() => return Progress::Ended,
            Phase::Waiting { until } | Phase::Pausing { until, .. } => Some(*until),
            Phase::Fetching(Fetch { witness: Witness::Lease { renew_at, renewal: None, .. }, .. }) => {
                Some(*renew_at)
            }
            _ => None,
        };
        Progress::Pending(time.into_iter().chain(self.release_crowded(cx)).min())
    }

    /// Fails the readers who hold up others, if the fetch is overdue or the origin is stuck. Otherwise it says when the
    /// fetch will be overdue. The load goes on in any case.
    fn release_crowded(&mut self, cx: &mut Context) -> Option<Instant> {
        let fetching =
            matches!(self.phase, Phase::Fetching(_) | Phase::Waiting { .. }) || !self.revoked.is_empty();
        let (limit, is_stuck) = fetching.then(|| self.rule.pace().limit())??;
        let due = Some(self.began + limit).filter(|due| cx.now < *due);
        if due.is_none() {
            self.overdue.get_or_insert_with(|| self.rule.pace().count_overdue());
        }
        if due.is_none() || is_stuck {
            for waiters in self.revoked.iter_mut().map(|revoked| &mut revoked.2).chain([&mut self.waiters]) {
                waiters.answer_each(cx, |waiter| {
                    (waiter.reader.patience == Patience::Crowded).then_some(Answer::Failed(Failure::Overdue))
                });
            }
        }
        // Another key may show sooner that the origin is stuck.
        let is_crowded =
            self.waiters.iter().next().is_some_and(|waiter| waiter.reader.patience == Patience::Crowded);
        due.map(|due| if is_crowded { due.min(cx.now + POLL) } else { due })
    }

    fn on_event(&mut self, event: Event, cx: &mut Context) -> Phase {
        match (mem::replace(&mut self.phase, Phase::Idle), event) {
            (Phase::Looking { cutoff, for_readers }, Event::Looked(found)) => match found {
                Ok(found) => self.on_found(found, cutoff, for_readers, cx),
                Err(error) => self.on_no_lease(&error, cx),
            },
            (Phase::Listing(Some(lease)), Event::Listed(listed)) => {
                let listed = listed.inspect_err(|error| self.report_unstored(error));
                self.fetch_under(lease, listed.map(Some), cx)
            }
            (Phase::Listing(None), Event::Listed(_)) => self.next_round(cx),
            (Phase::Fetching(fetch), Event::Renewed(id, stands)) => self.on_renewal(fetch, id, stands, cx),
            (Phase::Fetching(fetch), Event::Fetched(id, fetched)) if id == fetch.request => {
                self.on_fetched(fetch, fetched, cx)
            }
            (Phase::Storing(result), Event::Committed(committed)) => self.on_stored(committed, result, cx),
            (phase, Event::Fetched(id, fetched)) => {
                if let Some(place) = self.revoked.iter().position(|revoked| revoked.0 == id) {
                    let (_, rule, mut waiters) = self.revoked.swap_remove(place);
                    waiters.answer_all(Loaded::new(&rule, fetched, None, cx).answer(&rule, false), cx);
                }
                phase
            }
            (phase, _) => phase,
        }
    }

    /// Does what has become due without an event.
    fn on_time(&mut self, cx: &mut Context) -> Phase {
        match mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Fetching(Fetch { request, witness, .. }) if self.stopping => {
                cx.actions.push(Action::Cancel(request));
                if let Witness::Lease { lease, .. } = witness { self.release(lease, cx) } else { Phase::Idle }
            }
            Phase::Starting | Phase::Waiting { .. } | Phase::Pausing { .. } if self.stopping => Phase::Idle,
            Phase::Starting => self.look(cx),
            Phase::Waiting { until } if until <= cx.now || self.round.woken => self.look(cx),
            Phase::Fetching(mut fetch) => {
                if let Witness::Lease { lease, renew_at, renewal: renewal @ None, .. } = &mut fetch.witness
                    && *renew_at <= cx.now
                {
                    *renewal = Some(cx.ask(Request::Renew(lease.renew(&self.key, self.rule.lease_ttl()))));
                }
                Phase::Fetching(fetch)
            }
            Phase::Pausing { until, failure } if cx.now < until => match &failure {
                _ if self.waiters.is_empty() => Phase::Pausing { until, failure },
                Some(cause) if self.before_write.is_none() => {
                    self.waiters.answer_all(Answer::Failed(cause.clone()), cx);
                    Phase::Pausing { until, failure }
                }
                _ => self.next_round(cx),
            },
            Phase::Pausing { .. } | Phase::Idle => self.next_round(cx),
            phase => phase,
        }
    }

    fn next_round(&mut self, cx: &mut Context) -> Phase {
        (self.round, self.began, self.overdue) = (Round::default(), cx.now, None);
        if let Demand::Refresh(_) = self.demand {
            self.demand = Demand::Read;
        }
        if self.waiters.is_empty() { Phase::Idle } else { self.look(cx) }
    }

    fn look(&mut self, cx: &mut Context) -> Phase {
        self.rule.clone_from(&self.next_rule);
        let (policy, for_readers) = (self.rule.policy(), !self.waiters.is_empty());
        let outdated = self.round.outdated.clone().unwrap_or_else(|| match for_readers {
            _ if policy.envelope => Outdated::Unread(None),
            true if self.serves_stale() => Outdated::ByAge(MISSING),
            true => Outdated::ByAge(policy.pttl_with(Duration::ZERO)),
            false => Outdated::ByAge(policy.pttl_with(self.margin())),
        });
        let look = Look::new(&self.rule, cx.new_token(), self.round.holder.clone(), outdated, cx.now);
        self.round.woken = false;
        cx.ask(Request::Look(look));
        Phase::Looking { cutoff: self.waiters.cutoff(), for_readers }
    }

    fn on_found(&mut self, found: Found, cutoff: Cutoff, for_readers: bool, cx: &mut Context) -> Phase {
        let answer = match found {
            Found::Acquired(lease) => return self.on_acquired(lease, cx),
            _ if self.stopping => return Phase::Idle,
            Found::Present { value, pttl, settling } => {
                return self.on_value(value, pttl, settling, cutoff, cx);
            }
            Found::Held { token, until, pttl } => {
                // What a refresh has no use for may do for a reader who joined since.
                if for_readers && !matches!(self.round.outdated, Some(Outdated::Exactly { .. })) {
                    let envelope = self.rule.policy().envelope;
                    self.round.outdated =
                        Some(if envelope { Outdated::Unread(Some(pttl)) } else { Outdated::ByAge(pttl) });
                }
                return self.on_held(token, until, cx);
            }
            Found::Kept(value) => value_answer(&self.rule, value, Outcome::Coalesced, false),
            Found::Absent => absent_answer(&self.rule),
            Found::Foreign => Answer::Absent,
            Found::Failed(cause) => Answer::Failed(Failure::Recorded(cause.into())),
        };
        self.waiters.answer(cutoff, answer, cx);
        self.next_round(cx)
    }

    fn on_value(
        &mut self,
        value: Bytes,
        pttl: i64,
        settling: bool,
        cutoff: Cutoff,
        cx: &mut Context,
    ) -> Phase {
        let (rule, now) = (self.rule.clone(), cx.epoch_millis);
        let life = if settling { Life::Endless } else { rule.policy().life(&value, pttl, || now) };
        // A value that changed during the round is as new as any load's, however short its life.
        let changed = matches!(self.round.outdated, Some(Outdated::Exactly { .. } | Outdated::ByAge(0..)));
        let due = life <= Life::Left(self.margin()) && !changed;
        if due {
            self.round.outdated = Some(Outdated::exactly(&value, pttl));
        }
        if life != Life::Over {
            self.waiters.answer(cutoff, value_answer(&rule, value, Outcome::Coalesced, true), cx);
        } else if !due || self.serves_stale() {
            let value = rule.policy().stale_form(&value, now).map_or(value, Bytes::from);
            self.waiters.answer(cutoff, value_answer(&rule, value, Outcome::Stale, true), cx);
        }
        if due { self.look(cx) } else { self.next_round(cx) }
    }

    fn on_held(&mut self, token: String, until: Instant, cx: &mut Context) -> Phase {
        let (longest, now) = (self.rule.longest_load() + self.rule.lease_ttl(), cx.now);
        self.waiters.answer_each(cx, |waiter| {
            (waiter.reader.since + longest < now).then_some(Answer::Failed(Failure::HolderTooSlow))
        });
        if self.waiters.is_empty() {
            return self.next_round(cx);
        }
        self.round.held_until = Some(until);
        if self.round.holder != token {
            self.round.holder = token;
            self.round.holders += 1;
        }
        if self.round.holders >= MOST_HOLDERS {
            return self.fetch(Witness::Nothing, cx);
        }
        Phase::Waiting { until: cx.now + POLL }
    }

    fn on_acquired(&mut self, lease: Lease, cx: &mut Context) -> Phase {
        // A lease that went before its time was revoked or given up.
        if self.round.held_until.is_some_and(|until| until <= cx.now) {
            self.rule.metrics.takeovers.inc();
        }
        match Listing::before_fetch(&self.rule, &self.key) {
            Some(listing) => self.list(listing, Some(lease), cx),
            None => self.fetch_under(lease, Ok(None), cx),
        }
    }

    fn list(&self, listing: Listing, lease: Option<Lease>, cx: &mut Context) -> Phase {
        cx.ask(Request::List(listing));
        Phase::Listing(lease)
    }

    fn on_no_lease(&mut self, error: &CallError, cx: &mut Context) -> Phase {
        let rule = &self.rule.config.name;
        warn!(rule, "no lease can be taken, so each proxy loads for itself and stores nothing: {error}");
        let lasting = store_failure(error).inspect(|cause| self.rule.metrics.store_failed(*cause)).is_some();
        if self.waiters.is_empty() {
            return Phase::Pausing { until: cx.now + PAUSE, failure: None };
        }
        self.fetch(if lasting { Witness::LocalWrites } else { Witness::Nothing }, cx)
    }

    fn fetch_under(
        &mut self,
        lease: Lease,
        listed: Result<Option<Listing>, CallError>,
        cx: &mut Context,
    ) -> Phase {
        if self.stopping {
            return self.release(lease, cx);
        }
        let renew_at = lease.asked_at + self.rule.lease_ttl() / RENEWALS;
        self.fetch(Witness::Lease { lease, listed, renew_at, renewal: None }, cx)
    }

    fn fetch(&mut self, witness: Witness, cx: &mut Context) -> Phase {
        let request = cx.request(|id| Action::Fetch(id, self.rule.clone(), self.urgency.clone()));
        self.before_write = None;
        Phase::Fetching(Fetch { request, early: self.waiters.cutoff(), witness })
    }

    fn on_renewal(
        &mut self,
        mut fetch: Fetch,
        id: RequestId,
        stands: Result<bool, CallError>,
        cx: &mut Context,
    ) -> Phase {
        let Witness::Lease { renew_at, renewal, .. } = &mut fetch.witness else {
            return Phase::Fetching(fetch);
        };
        if renewal.take_if(|request| *request == id).is_none() {
            return Phase::Fetching(fetch);
        }
        *renew_at = cx.now + self.rule.lease_ttl() / RENEWALS;
        match stands {
            Ok(true) => {}
            Err(error) => warn!("a lease cannot be renewed, so another proxy may load its key too: {error}"),
            // Later readers cannot use this fetch, so they do not wait for it.
            Ok(false) => {
                self.rule.metrics.refused_stores.inc();
                let early = self.waiters.split_off(fetch.early);
                if early.is_empty() {
                    cx.actions.push(Action::Cancel(fetch.request));
                } else {
                    self.revoked.push((fetch.request, self.rule.clone(), early));
                }
                return self.next_round(cx);
            }
        }
        Phase::Fetching(fetch)
    }

    fn on_fetched(
        &mut self,
        Fetch { early, witness, .. }: Fetch,
        fetched: FetchResult,
        cx: &mut Context,
    ) -> Phase {
        if fetched.is_ok() {
            self.rule.pace().note_fetch(self.began, cx.now);
        }
        let Witness::Lease { lease, listed, .. } = witness else {
            let loaded = Loaded::new(&self.rule, fetched, None, cx);
            let shared = loaded.is_failure() || matches!(witness, Witness::LocalWrites);
            let cutoff = if shared { self.before_write.unwrap_or(self.waiters.cutoff()) } else { early };
            self.waiters.answer(cutoff, loaded.answer(&self.rule, false), cx);
            return self.next_round(cx);
        };
        // A fetch that began while `settle` was running may have come before the writer's commit.
        let settling = lease.settles_at.map(|time| if cx.now < time { time - cx.now } else { DOUBTED_LIFE });
        let settling = settling.into_iter().chain(self.rule.life_limit()).min();
        let loaded = Loaded::new(&self.rule, fetched, settling, cx);
        // The change log would miss a key that could not be listed.
        let (usable, guard) = (listed.is_ok(), loaded.guard(lease.settles_at.is_some(), settling, cx));
        let ending = if usable { loaded.ending(&self.rule, settling, guard) } else { Ending::Release };
        // A reader that joins after this may follow a write that the store comes too early to see.
        let accepted = usable.then(|| self.waiters.cutoff());
        let short_stay = loaded.short_stay(&self.rule).filter(|_| lease.found_nothing());
        let shortened = listed.ok().flatten().zip(short_stay).map(|(listing, stay)| listing.shortened(stay));
        let result =
            Outgoing { loaded, guard, early, accepted, replaces_value: lease.replaces_value(), shortened };
        self.store(Commit::new(lease, ending, cx.now), Some(result), cx)
    }

    fn release(&mut self, lease: Lease, cx: &mut Context) -> Phase {
        self.store(Commit::new(lease, Ending::Release, cx.now), None, cx)
    }

    fn store(&mut self, commit: Commit, result: Option<Outgoing>, cx: &mut Context) -> Phase {
        cx.ask(Request::Commit(commit));
        Phase::Storing(result)
    }

    fn on_stored(
        &mut self,
        committed: Result<Committed, CallError>,
        result: Option<Outgoing>,
        cx: &mut Context,
    ) -> Phase {
        let Some(Outgoing { loaded, guard, early, accepted, replaces_value, shortened }) = result else {
            return Phase::Idle;
        };
        let (verdict, cutoff) = match (self.report(committed), accepted) {
            (Verdict::Refused, _) => (Verdict::Refused, early),
            (_, None) => (Verdict::Unstored, early),
            (verdict, Some(cutoff)) => (verdict, cutoff),
        };
        if verdict != Verdict::Accepted {
            self.rule.metrics.refused_stores.inc();
        } else if let Loaded::Value(stored) = &loaded {
            self.rule.loaded_values().note_stored(self.key.name(), &stored.bytes);
            self.rule.metrics.doubted_values.inc_by(guard.is_some().into());
            cx.actions.extend(guard.map(|guard| Action::Guard(self.rule.clone(), guard)));
        }
        self.waiters.answer(cutoff, loaded.answer(&self.rule, verdict == Verdict::Accepted), cx);
        if let (Verdict::Accepted, Some(listing)) = (verdict, shortened) {
            return self.list(listing, None, cx);
        }
        match (verdict, loaded) {
            (Verdict::Accepted, Loaded::FailedHere(failure)) if replaces_value => {
                Phase::Pausing { until: cx.now + PAUSE, failure: Some(failure) }
            }
            (Verdict::Unstored, _) if replaces_value => {
                Phase::Pausing { until: cx.now + PAUSE, failure: None }
            }
            _ => self.next_round(cx),
        }
    }

    /// Logs and counts what went wrong with a store.
    fn report(&self, committed: Result<Committed, CallError>) -> Verdict {
        let Ok(committed) = committed.inspect_err(|error| self.report_unstored(error)) else {
            return Verdict::Refused;
        };
        committed.store_error.iter().for_each(|error| self.report_unstored(error));
        if let Some(error) = committed.publish_error {
            warn!("PUBLISH is refused, so other proxies' waiters poll for this one's loads: {error}");
        }
        committed.verdict
    }

    fn report_unstored(&self, error: &CallError) {
        warn!(rule = self.rule.config.name, "a loaded value could not be stored: {error}");
        store_failure(error).into_iter().for_each(|cause| self.rule.metrics.store_failed(cause));
    }

    fn fail_everyone(&mut self, cx: &mut Context) {
        self.waiters.answer_all(Answer::Failed(Failure::Cancelled), cx);
        for (request, _, mut waiters) in self.revoked.drain(..) {
            cx.actions.push(Action::Cancel(request));
            waiters.answer_all(Answer::Failed(Failure::Cancelled), cx);
        }
    }

    fn serves_stale(&self) -> bool {
        self.rule.policy().strategy == Strategy::Logical && self.demand != Demand::Warm
    }

    fn margin(&self) -> Duration {
        if let Demand::Refresh(margin) = self.demand { margin } else { Duration::ZERO }
    }
}

//! The task that gets one key's value for all who wait: from Redis, from another proxy's load, or from its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::flights::{Flight, Flights, answer};
use super::lease::{Ending, Found, Lease, Seen, Verdict};
use super::policy::{Life, Stored, epoch_millis};
use super::{Answer, Rule};
use crate::config::Strategy;
use crate::origin::LoadError;
use crate::telemetry::Outcome;
use crate::upstream::CallError;

/// Waiters are woken by a message. This finds a holder that died, a lease that was revoked, or a lost message.
const POLL: Duration = Duration::from_millis(200);
/// Under constant writes every load is refused, and other proxies could win the lease each time. A proxy whose
/// waiters have sat out so many holders loads for them without it.
const MOST_HOLDERS: u32 = 3;
/// A key whose refresh could not be stored is still stale, and its readers would have the origin asked without pause.
const REST_IF_UNSTORED: Duration = Duration::from_secs(1);

/// Why a load may be shared with readers who joined after it began.
enum Warrant {
    /// Its store is accepted, so no write came between.
    Lease(Lease),
    /// Redis takes no writes, or none of the proxy's, so only writes through this proxy can be known.
    Local,
    None,
}

/// What a flight carries from one look at Redis to the next.
#[derive(Default)]
struct Progress {
    replace: Option<Seen>,
    holder: String,
    holders: u32,
    held_until: Option<Instant>,
}

pub async fn fly(flights: Arc<Flights>, flight: Arc<Flight>, mut margin: Duration) {
    let mut progress = Progress::default();
    loop {
        if !step(&flight, &mut progress, margin).await {
            (progress, margin) = (Progress::default(), Duration::ZERO);
            if flights.land(&flight) {
                return;
            }
        }
    }
}

/// Looks at Redis and acts on what it finds. True if the same errand goes on.
async fn step(flight: &Arc<Flight>, progress: &mut Progress, margin: Duration) -> bool {
    let token = format!("{:032x}", fastrand::u128(..) ^ *PROCESS);
    let (rule, asked) = {
        let mut state = flight.state.lock();
        state.token.clone_from(&token);
        (state.rule.clone(), state.joined)
    };
    let (policy, site) = (rule.policy(), &flight.site);
    let found = match site
        .acquire(&token, &progress.holder, progress.replace.as_ref(), !policy.settle.is_zero())
        .await
    {
        Ok(found) => found,
        Err(error) => {
            load_without_lease(flight, &rule, &error).await;
            return false;
        }
    };
    let result = match found {
        Found::Present { value, seen, settling } => {
            let life = if settling { Life::Endless } else { policy.life(&value, seen.pttl, epoch_millis) };
            // A value that changed under our eyes is as new as any load's, however short its life.
            let due = life <= Life::Left(margin) && progress.replace.is_none();
            let waits = policy.strategy == Strategy::Mutex || !flight.state.lock().takes_stale;
            if life != Life::Over {
                answer(flight.take(asked), value_answer(&rule, value, Outcome::Coalesced, true));
            } else if !(due && waits) {
                let value = policy.stale_form(&value, epoch_millis()).map_or(value, Bytes::from);
                answer(flight.take(asked), value_answer(&rule, value, Outcome::Stale, true));
            }
            progress.replace = Some(seen);
            return due;
        }
        Found::Held { token, until } => {
            progress.held_until = Some(until);
            return wait_for_holder(flight, &rule, progress, token).await;
        }
        Found::Acquired(lease) => {
            // A lease that went before its time was revoked or given up.
            if progress.held_until.is_some_and(|until| until <= Instant::now()) {
                rule.metrics.takeovers.inc();
            }
            load(flight, &rule, Warrant::Lease(lease)).await;
            return false;
        }
        Found::Kept(value) => value_answer(&rule, value, Outcome::Coalesced, false),
        Found::Absent => absent_answer(&rule),
        Found::Foreign => Answer::Absent,
        Found::Failed(cause) => Answer::Failed(cause.into()),
    };
    answer(flight.take(asked), result);
    false
}

/// Seeded by the system, unlike `fastrand`, so that two proxies started alike never make the same token.
static PROCESS: std::sync::LazyLock<u128> = std::sync::LazyLock::new(|| {
    use std::hash::{BuildHasher, RandomState};
    u128::from(RandomState::new().hash_one(0)) << 64 | u128::from(RandomState::new().hash_one(1))
});

async fn wait_for_holder(
    flight: &Arc<Flight>,
    rule: &Arc<Rule>,
    progress: &mut Progress,
    token: String,
) -> bool {
    let origin = rule.origin.as_ref().expect("only a rule with a loader loads").config();
    let patience = origin.queue_timeout + origin.timeout + flight.site.lease_ttl();
    answer(
        flight.take_older_than(patience),
        Answer::Failed("timed out waiting for another proxy's load".into()),
    );
    if !flight.is_awaited() {
        return false;
    }
    if progress.holder != token {
        progress.holder = token;
        progress.holders += 1;
    }
    if progress.holders >= MOST_HOLDERS {
        load(flight, rule, Warrant::None).await;
        return false;
    }
    let _ = timeout(POLL, flight.woken.notified()).await;
    true
}

async fn load_without_lease(flight: &Arc<Flight>, rule: &Arc<Rule>, error: &CallError) {
    warn!(
        rule = rule.config.name,
        "no lease can be taken, so each proxy loads for itself and stores nothing: {error}"
    );
    if flight.is_awaited() {
        let lasting = error.is_denial() || error.is_write_ban() || error.is("OOM");
        load(flight, rule, if lasting { Warrant::Local } else { Warrant::None }).await;
    }
}

async fn load(flight: &Arc<Flight>, rule: &Arc<Rule>, warrant: Warrant) {
    // These readers' GETs were sent before the load begins, so any write that they must see came before it too.
    let early = {
        let mut state = flight.state.lock();
        state.written = None;
        state.joined
    };
    let mut fetch = Box::pin({
        let (flight, rule) = (flight.clone(), rule.clone());
        async move {
            let loader = rule.loader.as_ref().expect("only a rule with a loader loads");
            loader.load(&flight.site.key, &flight.urgency).await
        }
    });
    let Warrant::Lease(lease) = &warrant else {
        let result = prepare(rule, fetch.await, None);
        let last = {
            let state = flight.state.lock();
            if result.is_err() || matches!(warrant, Warrant::Local) {
                state.written.unwrap_or(state.joined)
            } else {
                early
            }
        };
        return answer(flight.take(last), result_answer(rule, result, false));
    };
    tokio::select! {
        biased;
        fetched = &mut fetch => {
            if store(flight, rule, lease, fetched, early).await == Verdict::Unstored && lease.replaces() {
                let _ = timeout(REST_IF_UNSTORED, flight.awaited()).await;
            }
        }
        () = keep(flight, lease) => {
            // Later readers cannot use this load, so they do not wait for it.
            rule.metrics.refused_stores.inc();
            let (waiters, rule) = (flight.take(early), rule.clone());
            if !waiters.is_empty() {
                tokio::spawn(async move { answer(waiters, result_answer(&rule, prepare(&rule, fetch.await, None), false)) });
            }
        }
    }
}

/// Renews a lease until it is found lost. Three times in its life, so that one failed renewal does no harm.
async fn keep(flight: &Flight, lease: &Lease) {
    loop {
        sleep(flight.site.lease_ttl() / 3).await;
        match flight.site.renew(lease).await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => warn!("a lease cannot be renewed, so another proxy may load its key too: {error}"),
        }
    }
}

async fn store(
    flight: &Flight,
    rule: &Rule,
    lease: &Lease,
    fetched: Result<Option<Bytes>, LoadError>,
    early: u64,
) -> Verdict {
    let settling = lease.settled.map(|settled| settled.saturating_duration_since(Instant::now()));
    let result = prepare(rule, fetched, settling);
    // A reader that joins after this may follow a write that the store below comes too early to see.
    let asked = flight.state.lock().joined;
    let absent_ttl = rule.policy().absent_ttl.min(settling.unwrap_or(Duration::MAX));
    let verdict = match &result {
        Err(cause) => flight.site.commit(lease, Ending::Failed(cause)).await,
        // It began while the writer's commit was still due, and its time is up already.
        Ok(_) if settling == Some(Duration::ZERO) => {
            flight.site.release(&lease.token).await;
            Ok(Verdict::Refused)
        }
        Ok(Some(stored)) => flight.site.commit(lease, Ending::Value(stored)).await,
        Ok(None) => flight.site.commit(lease, Ending::Absent(absent_ttl)).await,
    };
    let verdict = verdict.unwrap_or_else(|error| {
        warn!(rule = rule.config.name, "a loaded value could not be stored: {error}");
        Verdict::Refused
    });
    if verdict != Verdict::Accepted {
        rule.metrics.refused_stores.inc();
    }
    let last = if verdict == Verdict::Refused { early } else { asked };
    answer(flight.take(last), result_answer(rule, result, verdict == Verdict::Accepted));
    verdict
}

/// What to store, if anything, or the cause of the failure.
type Prepared = Result<Option<Stored>, String>;

fn prepare(rule: &Rule, fetched: Result<Option<Bytes>, LoadError>, settling: Option<Duration>) -> Prepared {
    let policy = rule.policy();
    let result = fetched.map_err(|error| error.to_string()).and_then(|value| {
        let value = value.or_else(|| policy.absent_as_empty.then(Bytes::new));
        let Some(value) = value.filter(|value| !(policy.means_absence(value) && policy.absent_ttl.is_zero()))
        else {
            return Ok(None);
        };
        let stored = policy.stored(value, settling, epoch_millis(), fastrand::f64());
        stored.map(Some).ok_or_else(|| "the value is not text, so no envelope can hold it".to_owned())
    });
    result.inspect_err(|cause| warn!(rule = rule.config.name, "a load failed: {cause}"))
}

fn result_answer(rule: &Rule, result: Prepared, stored: bool) -> Answer {
    match result {
        Ok(Some(value)) => value_answer(rule, value.bytes, Outcome::Loaded, stored),
        Ok(None) => absent_answer(rule),
        Err(cause) => Answer::Failed(cause.into()),
    }
}

fn value_answer(rule: &Rule, bytes: Bytes, outcome: Outcome, stored: bool) -> Answer {
    Answer::Value {
        outcome: if rule.policy().means_absence(&bytes) { Outcome::Absent } else { outcome },
        bytes,
        stored,
    }
}

fn absent_answer(rule: &Rule) -> Answer {
    if rule.policy().absent_as_empty {
        value_answer(rule, Bytes::new(), Outcome::Absent, false)
    } else {
        Answer::Absent
    }
}

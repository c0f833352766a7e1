//! Finds what no log shows, by loading keys that are being read and comparing them with what is stored.
//!
//! 1. This file picks a key of a followed rule, whose value `register` knows to be a load's.
//! 2. `suspect` loads it, and judges a difference once the log has had its time.
//! 3. A stale key is invalidated, and `findings` says when its whole rule is.

mod findings;
pub mod register;
mod suspect;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::clear::clear_whole;
use super::error::Error;
use super::source::Source;
use crate::telemetry::{ClearCause, logs_keys};
use crate::verify::{Place, VerifyError};
use findings::{Findings, may_clear};
use suspect::{Suspect, verifier};

/// Suspects that are judged at a time. Audits pause beyond that, which bounds what they ask of a slow origin.
const MOST_SUSPECTS: usize = 4;
/// The other proxies learn of at most so many of a rule's loads in each interval, which costs Redis little.
const MOST_SHARED: usize = 500;
const SHARE_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(source: &Source) -> Infallible {
    let rate = source.plan().origin.changes.audit_rate;
    let rules: Vec<_> = source.rules().filter(|&rule| source.rule(rule).loader.is_some()).collect();
    if rate > 0.0 {
        tokio::join!(share_loads(source, &rules), audit(source, &rules, Duration::from_secs_f64(1.0 / rate)));
    }
    std::future::pending().await
}

async fn share_loads(source: &Source, rules: &[usize]) {
    loop {
        for &rule in rules {
            if let Err(error) = register::share_loads(source.topology(), source.rule(rule), MOST_SHARED).await
            {
                debug!(origin = source.name(), "loads could not be registered for audits: {error}");
            }
        }
        sleep(SHARE_INTERVAL).await;
    }
}

async fn audit(source: &Source, rules: &[usize], interval: Duration) {
    let findings: Vec<Mutex<Findings>> = source.rules().map(|_| Mutex::default()).collect();
    // The origin's failures are logged as any load's are, and Redis's by the reader.
    let failed = |error: &VerifyError| debug!(origin = source.name(), "an audit failed: {error}");
    let turns = stream::repeat(()).then(|()| sleep(interval));
    let suspects = turns.filter_map(|()| async { audit_one(source, rules).await.inspect_err(failed).ok()? });
    let judge = async |suspect: Suspect<'_>| {
        let Ok(Some(place)) = suspect.judge().await.inspect_err(failed) else { return };
        if let Err(error) = repair(source, suspect.rule, suspect.key, &place, &findings[suspect.rule]).await {
            warn!(origin = source.name(), "cannot end the stale values that an audit found: {error}");
        }
    };
    suspects.for_each_concurrent(MOST_SUSPECTS, judge).await;
}

/// Compares one key, if any is fit for it. Each rule that is being read has the same chance.
async fn audit_one<'a>(source: &'a Source, rules: &[usize]) -> Result<Option<Suspect<'a>>, VerifyError> {
    let mut rules = rules.to_vec();
    fastrand::shuffle(&mut rules);
    for rule in rules.into_iter().filter(|&rule| source.proven_by_every_log(rule).is_some()) {
        for key in source.rule(rule).metrics.hot_keys.take_sample() {
            if let Some(stored) = verifier(source, rule).read(&key).await?
                && register::was_loaded(source.topology(), source.rule(rule), &key, &stored).await?
            {
                return Suspect::find(source, rule, key, stored).await;
            }
        }
    }
    Ok(None)
}

async fn repair(
    source: &Source,
    rule: usize,
    key: Vec<u8>,
    place: &Place,
    findings: &Mutex<Findings>,
) -> Result<(), Error> {
    source.rule(rule).metrics.audit_stale.inc();
    warn!(
        rule = source.rule(rule).config.name,
        key = logs_keys().then(|| String::from_utf8_lossy(&key)).as_deref(),
        // A field's name can be as personal as a key.
        field = Some(place.field.as_str()).filter(|field| logs_keys() && !field.is_empty()),
        "an audit found a stale value; does `invalidate` list every table that it is made from?"
    );
    source.invalidate(rule, [key.clone().into()]).await?;
    let are_several = findings.lock().add(key, Instant::now());
    if are_several && may_clear(source.topology(), source.rule(rule)).await? {
        clear_whole(source, &[rule], ClearCause::Audit).await?;
    }
    Ok(())
}

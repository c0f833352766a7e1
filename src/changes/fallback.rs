//! What every proxy does for rules that have no proof: it limits their values' lives, and one proxy clears them.
//!
//! 1. A proxy has seen no proof of a rule for `max_lag`, although the database answers.
//! 2. It limits the lives of what it stores, and claims the rule's record in Redis.
//! 3. The other proxies see the claim, and limit theirs.
//! 4. Only then is the rule cleared, so that no value with a long life is stored behind the clearing.
//! 5. A fresh proof replaces the record, and every proxy lifts its limit.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tracing::warn;

use super::clear::clear_whole;
use super::error::{Error, in_time};
use super::log::{Log, Server};
use super::proof::Proofs;
use super::source::Source;
use crate::telemetry::ClearCause;

/// How often a proxy looks at the records, unless `max_lag` is so short that it must look more often.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The classes of SQLSTATE by which a working server turns a login away: its password, its database or its rights.
const REFUSED_LOGIN: [&str; 3] = ["28", "3D", "42"];

pub async fn run<L: Log>(source: &Source) -> Infallible {
    let interval = LOOK_INTERVAL.min(source.max_lag() / 8);
    tokio::select! {
        never = exchange_records(source, interval) => never,
        never = ask_database::<L>(source, interval) => never,
        never = clear_claimed(source, interval) => never,
    }
}

async fn exchange_records(source: &Source, interval: Duration) -> Infallible {
    let proofs = Proofs::new(source.plan(), &source.topology().config().key_prefix);
    let mut redis_failed: Option<Instant> = None;
    loop {
        // When Redis comes back, the reader gets time to catch up before anything is cleared.
        let may_claim = redis_failed.is_none_or(|failed| failed.elapsed() > source.max_lag() / 2);
        let asked = Instant::now();
        let actions: Vec<_> =
            source.rules().map(|rule| source.standing(rule).action(may_claim, asked)).collect();
        match proofs.update(source.topology(), &actions).await {
            Ok(records) => (source.rules().zip(records))
                .for_each(|(rule, record)| source.update_standing(rule, |it| it.observe(record, asked))),
            // The proxy's attempts to take the lease fail too, and are logged.
            Err(_) => redis_failed = Some(Instant::now()),
        }
        sleep(interval).await;
    }
}

/// While the database answers no query, the cache is all that is left, and must be neither cleared nor cut short.
async fn ask_database<L: Log>(source: &Source, interval: Duration) -> Infallible {
    let origin = &source.plan().origin;
    loop {
        sleep(interval).await;
        let asked = Instant::now();
        if !source.rules().any(|rule| source.standing(rule).is_in_doubt(asked)) {
            continue;
        }
        let query =
            async { L::are_visible(origin, &mut L::connect(origin, Server::Loads).await?, &[]).await };
        let answer = in_time(query).await;
        for rule in source.rules() {
            // A rule that is filled from elsewhere does not need this login to get new values.
            let loader = source.rule(rule).config.origin();
            let is_filled_elsewhere = loader != Some(source.plan().origin_index);
            let answers =
                answer.as_ref().err().is_none_or(|error| is_filled_elsewhere && is_refused_login(error));
            source.update_standing(rule, |standing| match answers {
                true => standing.database_answered(asked),
                false => standing.database_was_away(Instant::now()),
            });
        }
    }
}

fn is_refused_login(error: &Error) -> bool {
    error.sqlstate().is_some_and(|code| REFUSED_LOGIN.iter().any(|class| code.starts_with(class)))
}

async fn clear_claimed(source: &Source, interval: Duration) -> Infallible {
    loop {
        sleep(interval).await;
        let began = Instant::now();
        let is_known_to_all =
            |rule: &usize| source.standing(*rule).claimed_at().is_some_and(|at| began - at >= 2 * interval);
        let rules: Vec<_> = source.rules().filter(is_known_to_all).collect();
        if rules.is_empty() {
            continue;
        }
        match clear_whole(source, &rules, ClearCause::Unfollowed).await {
            Ok(()) => rules.iter().for_each(|&rule| source.update_standing(rule, |it| it.cleared(began))),
            Err(error) => {
                warn!(origin = source.name(), "cannot clear the rules that are not followed: {error}")
            }
        }
    }
}

//! `herdgate explain`. It never talks to Redis.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use humantime::format_duration;

use super::output::{count, elapsed, field, print_value, printable};
use super::{ConfigFile, Failure, block_on};
use crate::cache::epoch_millis;
use crate::config::{
    CaptureKind, Config, FilledBy, InvalidatedKeys, Invalidation, Matcher, Policy, Rule, StaleFor, Strategy,
};
use crate::origin::{Loader, Origin, Urgency};
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Args {
    /// A key, as a client would send it
    key: OsString,
    #[command(flatten)]
    file: ConfigFile,
    /// Also send the request and print the value, without storing it
    #[arg(long)]
    load: bool,
    /// The Redis database that the client has selected [default: the one in `redis.url`, or 0]
    #[arg(long, value_name = "N")]
    db: Option<u32>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (config, key) = (args.file.load()?, args.key.as_bytes());
    let db = args.db.unwrap_or(config.redis.db);
    field("key", printable(key))?;
    let Some(index) = Matcher::new(&config.rules).find(db, key) else {
        field("rule", "none: no rule matches, so the key is passed through")?;
        near_misses(&config, db, key).try_for_each(|hint| field("hint", hint))?;
        return if args.load { Err("there is nothing to load".into()) } else { Ok(()) };
    };
    let rule = &config.rules[index];
    field("rule", &rule.name)?;
    field("pattern", &rule.pattern)?;
    let captures = rule.pattern.extract(key).unwrap_or_default();
    for (capture, value) in rule.pattern.captures().iter().zip(&captures) {
        field("capture", format_args!("{} = {}", capture.name, printable(value.as_bytes())))?;
    }
    for invalidation in &rule.invalidate {
        field("ended by", ending(&config, invalidation, &captures))?;
    }
    let (origin, request) = match &rule.filled_by {
        FilledBy::Loader { origin, request } => (origin, request),
        FilledBy::Client { fill_timeout } => {
            field("filled by", filling(*fill_timeout, &rule.policy))?;
            let refusal = "there is nothing to load, since only the application can build this value";
            return if args.load { Err(refusal.into()) } else { Ok(()) };
        }
    };
    field("expiry", expiry(&rule.policy))?;

    let (origin, metrics) = (&config.origins[*origin], Metrics::new());
    field("origin", &origin.name)?;
    block_on(1, async {
        let origin =
            Origin::new(origin, &metrics).map_err(|cause| format!("origin {}: {cause}", origin.name))?;
        let loader = Loader::new(origin, rule, request, &metrics);
        field("request", loader.describe(key))?;
        if args.load { load(&loader, rule, key).await } else { Ok(()) }
    })
}

async fn load(loader: &Loader, rule: &Rule, key: &[u8]) -> Result<(), Failure> {
    let began = Instant::now();
    let loaded = loader.load(key, &Urgency::waiting()).await;
    let took = elapsed(began.elapsed());
    let Some(value) = loaded.map_err(|cause| format!("the load failed: {cause}"))? else {
        let reply = if rule.policy.absent_as_empty { "an empty string" } else { "nil" };
        return field("value", format_args!("absent, after {took}; a client would get {reply}"));
    };
    let stored = rule.policy.stored(value, None, epoch_millis(), 0.0);
    let value: Bytes = stored.ok_or("the value is not text, so no envelope can hold it")?.bytes;
    field("value", format_args!("{} in {took}, not stored", count(value.len(), "byte")))?;
    print_value(&value)
}

fn filling(fill_timeout: Duration, policy: &Policy) -> String {
    let refresh = if policy.refresh_ahead {
        "\nshortly before the key's TTL ends, one reader gets nil and the others the present value"
    } else {
        ""
    };
    format!(
        "the client: one reader gets nil, and the others wait up to {} for the key to be written{refresh}",
        format_duration(fill_timeout)
    )
}

/// Which changes in a database end the key that has these captures.
fn ending(config: &Config, invalidation: &Invalidation, captures: &[String]) -> String {
    let table = format!("{} in origin {}", invalidation.table, config.origins[invalidation.origin].name);
    match &invalidation.keys {
        InvalidatedKeys::All => format!("any change to {table}"),
        InvalidatedKeys::Columns(columns) => {
            let conditions: Vec<_> = columns
                .iter()
                .map(|(capture, column)| format!("{column} = {}", captures[*capture]))
                .collect();
            format!("a change to a row of {table} with {}", conditions.join(" and "))
        }
        // The query is not shown, since a variable may have put a secret in it.
        InvalidatedKeys::Query { .. } => format!("a change to a row of {table}, if its query gives this key"),
    }
}

fn expiry(policy: &Policy) -> String {
    let kept = policy.stale_for.map(|stale_for| match stale_for {
        StaleFor::Limited(time) => format!("for {} more", format_duration(time)),
        StaleFor::Forever => "from then on".to_owned(),
    });
    let then = match (policy.strategy, kept) {
        (Strategy::Logical, Some(kept)) => format!("{kept}, readers get the old value during a refresh"),
        (_, Some(kept)) => {
            format!("then readers wait for one load; {kept}, they get the old value if it fails")
        }
        (_, None) => "then readers wait for one load".to_owned(),
    };
    format!("fresh for {}; {then}", format_duration(policy.ttl))
}

/// The rules that the user may have expected to match, and why each does not.
pub fn near_misses(config: &Config, db: u32, key: &[u8]) -> impl Iterator<Item = String> {
    config.rules.iter().filter_map(move |Rule { name, pattern, db: wanted, .. }| {
        if pattern.matches(key) {
            return Some(format!("rule {name} matches in database {wanted}; try --db {wanted}"));
        }
        if *wanted != db || pattern.prefix().is_empty() || !key.starts_with(pattern.prefix()) {
            return None;
        }
        let demands = pattern
            .captures()
            .iter()
            .map(|capture| format!("\n  {} is {}", capture.name, form_of(capture.kind)));
        Some(format!("rule {name} needs the whole key to be {pattern}{}", demands.collect::<String>()))
    })
}

/// What a capture's value must be.
pub fn form_of(kind: CaptureKind) -> &'static str {
    match kind {
        CaptureKind::Int => "a 64-bit integer with no leading zero or `+`",
        CaptureKind::Uuid => "a lower-case UUID",
        CaptureKind::Text => "text with no `:`, not empty",
        CaptureKind::Rest => "text, not empty",
    }
}

//! `herdgate warm`: the proxy's own loading, fed from a list of keys in place of clients.

mod source;
mod tally;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use self::source::Source;
use self::tally::Tally;
use super::output::{count, note, print};
use super::progress::StatusLine;
use super::throttle::{self, Throttle};
use super::{ConfigFile, Failure, block_on, connect, find_rule, probe, start_cache};
use crate::cache::{Answer, Cache, Rule};
use crate::changes::register;
use crate::config::{self, Config, Request};
use crate::telemetry::{Metrics, Outcome};
use crate::topology::Topology;

/// A lease that cannot be released this soon runs out by itself.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// Warm only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// A file with one key a line, or - for standard input [default: the keys of each warm_query]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = args.file.load()?;
    let chosen = choose(&config, &args)?;
    let lines = args.keys.as_deref().map(Source::open).transpose()?;
    throttle::make_room(&mut config);
    block_on(1, async {
        let metrics = Metrics::new();
        let topology = connect(&config.redis, &metrics).await?;
        // Or the origin would be asked for every key, and nothing kept.
        probe::leases(&topology, &chosen)
            .await
            .map_err(|cause| format!("no value can be stored: {cause}"))?;
        let cache = start_cache(&config, &topology, &metrics).await?;
        let status = StatusLine::new();
        let tally = Arc::new(Tally::new(status.clone()));
        let work = async {
            register_for_audits(&cache, &config, &topology).await;
            let source = match lines {
                Some(lines) => lines,
                None => Source::query(&cache.rules(), &chosen).await?,
            };
            feed(source, &cache, &config, args.rule.as_deref(), &metrics, &tally).await
        };
        let result = status.show_during(work, || tally.summary()).await;
        let _ = timeout(RELEASE_TIME, register_for_audits(&cache, &config, &topology)).await;
        let (summary, failed) = tally.close();
        let _ = timeout(RELEASE_TIME, cache.stop()).await;
        print(summary)?;
        result?;
        if failed > 0 { Err(format!("{} failed", count(failed, "key")).into()) } else { Ok(()) }
    })
}

/// Tells the proxies which values were loaded since the last call, since they audit no others.
async fn register_for_audits(cache: &Cache, config: &Config, topology: &Topology) {
    let is_audited = |entry: &config::Invalidation| config.origins[entry.origin].changes.audit_rate > 0.0;
    for rule in cache.rules().iter().filter(|rule| rule.config.invalidate.iter().any(is_audited)) {
        if let Err(cause) = register::share_loads(topology, rule, register::CAPACITY).await {
            note(format_args!(
                "warning: the values of rule {} will not be audited: {cause}",
                rule.config.name
            ));
        }
    }
}

/// The rules whose keys may come.
fn choose(config: &Config, args: &Args) -> Result<Vec<config::Rule>, Failure> {
    let mut rules = config.rules.clone();
    if rules.is_empty() {
        return Err(format!("{} has no rules, so there is nothing to warm", args.file.path.display()).into());
    }
    if let Some(name) = &args.rule {
        rules = vec![find_rule(config, name)?.clone()];
    }
    rules.retain(|rule| rule.origin().is_some());
    if rules.is_empty() {
        let which = args.rule.as_ref().map_or("every rule".to_owned(), |name| format!("rule {name}"));
        return Err(format!("{which} is filled by the client, so only the application can warm it").into());
    }
    if args.keys.is_none() {
        rules.retain(|rule| matches!(rule.request(), Some(Request::Sql(sql)) if sql.warm_query.is_some()));
    }
    if rules.is_empty() {
        let lack =
            args.rule.as_ref().map_or("no rule has a".to_owned(), |name| format!("rule {name} has no"));
        return Err(format!(
            "{lack} warm_query; list the keys with --keys FILE, or --keys - for standard input"
        )
        .into());
    }
    Ok(rules)
}

/// Starts each key's load as its throttle has room, and waits for them all, even if the input fails.
async fn feed(
    mut source: Source,
    cache: &Arc<Cache>,
    config: &Config,
    only: Option<&str>,
    metrics: &Metrics,
    tally: &Arc<Tally>,
) -> Result<(), Failure> {
    let (rules, mut throttles) = (cache.rules(), HashMap::new());
    tally.expect(source.len());
    let mut empty = true;
    let result = loop {
        tally.check_redis()?;
        let entry = match source.next().await {
            Ok(Some(entry)) => entry,
            Ok(None) if empty => {
                note("warning: the list of keys is empty");
                break Ok(());
            }
            end => break end.map(drop),
        };
        empty = false;
        let targets: Vec<Arc<Rule>> = match entry.rules(&rules, only) {
            Ok(targets) => targets,
            Err(cause) => {
                tally.fail(cause);
                continue;
            }
        };
        for rule in targets {
            let Some(origin) = rule.config.origin() else { continue };
            let (origin, batches) = (&config.origins[origin], throttle::batches(&rule.config));
            let throttle = throttles
                .entry((&origin.name, batches))
                .or_insert_with(|| Throttle::new(origin, batches, metrics));
            let place = throttle.enter().await;
            let (cache, tally, key) = (cache.clone(), tally.clone(), entry.key().to_vec());
            tokio::spawn(async move {
                tally.record(&key, warm(&cache, &rule, &key).await);
                drop(place);
            });
        }
    };
    for throttle in throttles.values() {
        throttle.idle().await;
    }
    result
}

/// Tries twice to store: the application's writes go on meanwhile, and each one refuses the load that it meets.
async fn warm(cache: &Cache, rule: &Arc<Rule>, key: &[u8]) -> Answer {
    match cache.warm(rule, key).await {
        Answer::Value { stored: false, outcome: Outcome::Loaded, .. } => cache.warm(rule, key).await,
        answer => answer,
    }
}

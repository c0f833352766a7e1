//! `herdgate purge`.

use std::path::Path;
use std::time::Instant;

use super::explain::form_of;
use super::output::{count, elapsed, print, printable};
use super::progress::StatusLine;
use super::{ConfigFile, Failure, ScanRate, block_on, connect, find_rule, running_rule, start_cache};
use crate::config::{Config, Pattern, Rule};
use crate::purge::{self, Options, Progress, Selection};
use crate::telemetry::Metrics;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("keys").args(["rule", "pattern"]).required(true))]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// The rule to purge
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// The pattern of a rule that is no longer in the file. Keys of the remaining rules are spared
    #[arg(long, value_parser = Pattern::parse)]
    pattern: Option<Pattern>,
    /// The Redis database of --pattern [default: the one in `redis.url`, or 0]
    #[arg(long, value_name = "N", conflicts_with = "rule")]
    db: Option<u32>,
    /// Only the keys whose capture has this value; may be repeated for other captures
    #[arg(long = "where", value_name = "CAPTURE=VALUE", value_parser = parse_condition)]
    conditions: Vec<(String, String)>,
    /// Count what would be ended, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    rate: ScanRate,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = args.file.load()?;
    let rule = match &args.pattern {
        Some(pattern) => {
            let rule = removed_rule(pattern, args.db.unwrap_or(config.redis.db))?;
            // Last, so that every other rule keeps its keys.
            config.rules.push(rule.clone());
            rule
        }
        None => find_rule(&config, args.rule.as_deref().unwrap_or_default())?.clone(),
    };
    let captures = resolve(&rule.pattern, &args.conditions)?;
    let options = Options { keys_per_second: args.rate.keys_per_second, dry_run: args.dry_run };
    block_on(1, async {
        let metrics = Metrics::new();
        let topology = connect(&config.redis, &metrics).await?;
        let cache = start_cache(&config, &topology, &metrics).await?;
        let selection = Selection::having(running_rule(&cache, &rule.name), captures);
        let (progress, began) = (Progress::default(), Instant::now());
        let summary = || {
            format!(
                "{} {} and {} of `{}` in database {}; looked at up to {} in {}",
                if args.dry_run { "would end" } else { "ended" },
                count(progress.values(), "value"),
                count(progress.records(), "side key"),
                rule.pattern,
                rule.db,
                count(progress.examined(), "key"),
                elapsed(began.elapsed())
            )
        };
        let work = async {
            let cleared = purge::clear(&cache, &topology, &[selection], options, &progress).await;
            Ok(cleared
                .map_err(|cause| format!("the purge is not complete, and can be run again: {cause}"))?)
        };
        let result = StatusLine::new().show_during(work, summary).await;
        print(summary())?;
        result
    })
}

/// Stands in for a rule of either kind. One that the client fills has values of every type.
fn removed_rule(pattern: &Pattern, db: u32) -> Result<Rule, Failure> {
    let template = "[[rules]]\nname = 'removed'\npattern = 'removed'\nfilled_by = 'client'";
    let template = Config::parse(template, Path::new(""))?.config.rules.swap_remove(0);
    // No rule in a file can have a control character in its name.
    Ok(Rule { name: "\0".to_owned(), pattern: pattern.clone(), db, ..template })
}

fn parse_condition(text: &str) -> Result<(String, String), &'static str> {
    let (capture, value) = text.split_once('=').ok_or("expected a capture and its value, such as id=7")?;
    Ok((capture.to_owned(), value.to_owned()))
}

/// Refuses conditions that no key could meet, so that a typing error does not pass for a finished purge.
fn resolve(pattern: &Pattern, conditions: &[(String, String)]) -> Result<Vec<(usize, String)>, String> {
    let mut resolved: Vec<(usize, String)> = Vec::new();
    for (name, value) in conditions {
        let refuse =
            |cause: &str| format!("--where {}: {cause}", printable(format!("{name}={value}").as_bytes()));
        let index = pattern.captures().iter().position(|capture| capture.name == *name);
        let index = index.ok_or_else(|| refuse(&format!("`{pattern}` has no such capture")))?;
        let kind = pattern.captures()[index].kind;
        if value.is_empty() || kind.longest(value.as_bytes()) != value.len() {
            return Err(refuse(&format!("in `{pattern}`, {name} is {}", form_of(kind))));
        }
        if resolved.iter().any(|(earlier, _)| *earlier == index) {
            return Err(refuse("a key has one value for each capture; purge once for each value"));
        }
        resolved.push((index, value.clone()));
    }
    Ok(resolved)
}

//! The table of stampedes, and the rules for them.

use std::time::Duration;

use humantime::format_duration;
use indicatif::HumanCount;

use super::findings::{Herds, Ranking};
use super::shape::Shape;
use crate::cli::output::{count, elapsed, excerpt, printable};
use crate::config::{Config, Matcher, Pattern};

/// More patterns than this are not worth a rule each. They are counted.
const MOST_ROWS: usize = 50;
/// Even a quick build can be held up this long by a garbage collection or a cold connection.
const SHORTEST_FILL_TIMEOUT_MS: u64 = 500;
/// Jedis gives up after this long, which is sooner than any other common client.
const SHORTEST_CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// The words of a pattern that make up its rule's name.
const WORDS_IN_NAME: usize = 5;

pub struct Report {
    /// For a person to read.
    pub table: String,
    /// TOML to add to the configuration.
    pub rules: String,
}

impl Report {
    /// Keys for which `config` has a rule get no second one.
    pub fn new(ranking: &Ranking, config: &Config) -> Self {
        let matcher = Matcher::new(&config.rules);
        let mut names: Vec<String> = config.rules.iter().map(|rule| rule.name.clone()).collect();
        let (mut lines, mut rules) = (Vec::new(), Vec::new());
        lines.push(if ranking.stampedes.is_empty() {
            "No key was built by several clients at once. Watch for longer than the keys' TTL, at a busy time."
                .to_owned()
        } else {
            row(["wasted builds", "herds", "largest herd", "build time", "db", "pattern"].map(String::from))
        });
        for ((db, shape), herds) in ranking.stampedes.iter().take(MOST_ROWS) {
            let pattern = shape.pattern(&herds.example);
            let shown = pattern.as_ref().map_or_else(|| shape.to_string(), Pattern::to_string);
            let remark = match (matcher.find(*db, &herds.example), pattern) {
                (Some(index), _) => format!("; rule {} already matches it", config.rules[index].name),
                (None, None) => "; no rule, since a pattern needs text keys with a fixed word".to_owned(),
                (None, Some(pattern)) => {
                    rules.push(rule(unused_name(shape, &mut names), &pattern, *db, herds));
                    String::new()
                }
            };
            lines.push(row([
                HumanCount(herds.wasted()).to_string(),
                HumanCount(herds.count).to_string(),
                HumanCount(herds.largest.into()).to_string(),
                elapsed(herds.average_build_time()),
                db.to_string(),
                format!("{}  (such as {}{remark})", printable(shown.as_bytes()), excerpt(&herds.example)),
            ]));
        }
        for (number, noun, which) in [
            (ranking.stampedes.len().saturating_sub(MOST_ROWS), "pattern", "with fewer wasted builds"),
            (ranking.set_aside, "pattern", "whose keys are not used as a cache"),
            (ranking.uncounted_herds, "herd", "on keys of too many different shapes"),
        ] {
            lines.extend((number > 0).then(|| format!("Left out: {} {which}.", count(number, noun))));
        }
        Self { table: lines.join("\n"), rules: rules.join("\n\n") }
    }
}

fn row([wasted, herds, largest, build_time, db, pattern]: [String; 6]) -> String {
    format!("{wasted:>13}  {herds:>7}  {largest:>12}  {build_time:>10}  {db:>2}  {pattern}")
}

/// It names even database 0, since the file that it goes into may have another default.
fn rule(name: String, pattern: &Pattern, db: u32, herds: &Herds) -> String {
    let fill_timeout = fill_timeout(herds.slowest);
    let caution = if fill_timeout >= SHORTEST_CLIENT_TIMEOUT {
        "  # the Redis client's own time-out must be longer"
    } else {
        ""
    };
    format!(
        "# {} wasted in {}; builds took up to {}.\n\
         [[rules]]\n\
         name = {}\n\
         pattern = {}\n\
         db = {db}\n\
         filled_by = \"client\"\n\
         fill_timeout = \"{}\"{caution}",
        count(herds.wasted() as usize, "build"),
        count(herds.count as usize, "herd"),
        elapsed(herds.slowest),
        quoted(&name),
        quoted(&pattern.to_string()),
        format_duration(fill_timeout),
    )
}

/// Twice the slowest build, rounded up to a figure that a person would write.
fn fill_timeout(slowest: Duration) -> Duration {
    let millis = (slowest.as_millis() as u64 * 2).max(SHORTEST_FILL_TIMEOUT_MS);
    Duration::from_millis(millis.next_multiple_of(if millis > 1000 { 500 } else { 100 }))
}

/// As a string of the configuration file, in which `${` would begin a variable.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn unused_name(shape: &Shape, names: &mut Vec<String>) -> String {
    let stem = shape.words().take(WORDS_IN_NAME).collect::<Vec<_>>().join("-").to_lowercase();
    let (mut name, mut number) = (stem.clone(), 1);
    while names.contains(&name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    names.push(name.clone());
    name
}

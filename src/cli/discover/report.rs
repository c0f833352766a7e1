//! The table of stampedes, and the rules for them.

use std::time::Duration;

use indicatif::HumanCount;

use super::findings::{Herds, Ranking};
use super::shape::Shape;
use crate::cli::output::{count, elapsed, excerpt};
use crate::config::{CaptureKind, Config, Matcher, Pattern};

/// More patterns than this are not worth a rule each. They are counted.
const MOST_ROWS: usize = 50;
/// The default `fill_timeout`. No longer one is proposed, since Rails and MediaWiki give up on a reply after 1 s.
const FILL_TIMEOUT: Duration = Duration::from_millis(800);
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
                _ if !herds.can_be_held() => {
                    "; no rule, since no reader can wait inside MULTI, under WATCH or in a script".to_owned()
                }
                (None, None) => "; no rule, since a pattern needs text keys with a fixed word".to_owned(),
                (None, Some(pattern)) => {
                    rules.push(rule(unused_name(shape, &mut names), &pattern, *db, herds));
                    String::new()
                }
            };
            lines.push(row([
                HumanCount(herds.wasted().into()).to_string(),
                HumanCount(herds.count.into()).to_string(),
                HumanCount(herds.largest.into()).to_string(),
                elapsed(herds.builds.average_time()),
                db.to_string(),
                format!("{shown}  (such as {}{remark})", excerpt(&herds.example)),
            ]));
        }
        let set_aside = ranking.set_aside.iter().take(MOST_ROWS);
        lines.extend(
            set_aside.map(|shape| format!("Left out: {shape}, used as a session, a counter or a lock.")),
        );
        for (number, noun, which) in [
            (ranking.set_aside.len().saturating_sub(MOST_ROWS), "other pattern", "of that kind"),
            (ranking.stampedes.len().saturating_sub(MOST_ROWS), "pattern", "with fewer wasted builds"),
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
    let mut cautions = String::new();
    if herds.builds.average_time() > FILL_TIMEOUT {
        cautions += "# That is longer than the 800 ms that a reader waits, but a build is often quicker without its herd.\n\
                     # If the status page says otherwise, raise fill_timeout, to less than the Redis client's time-out.\n";
    }
    if pattern.captures().iter().any(|capture| capture.kind == CaptureKind::Rest) {
        cautions += "# Narrow the pattern if it also matches data that cannot be rebuilt, such as a cart.\n";
    }
    format!(
        "# {} wasted in {}; a build took {}.\n\
         {cautions}[[rules]]\n\
         name = {}\n\
         pattern = {}\n\
         db = {db}\n\
         filled_by = \"client\"",
        count(herds.wasted() as usize, "build"),
        count(herds.count as usize, "herd"),
        elapsed(herds.builds.average_time()),
        quoted(&name),
        quoted(&pattern.to_string()),
    )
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

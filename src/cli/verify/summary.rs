//! Sums up how the compared keys fared.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use indicatif::HumanCount;

use super::advice;
use crate::cli::output::{count, excerpt};
use crate::config::Rule;
use crate::verify::{Difference, Kind, Place};

/// An object whose field names are ids has a new field in every value. This bounds the memory and the report.
const MOST_ROWS: usize = 100;
const EXAMPLES: usize = 3;

pub enum Outcome {
    Same,
    Different(Vec<Difference>),
    /// The key was written or removed, or the origin's answer changed, during the comparison.
    Changed,
    Failed(String),
}

#[derive(Default)]
pub struct Summary {
    same: usize,
    different: usize,
    changed: usize,
    failed: usize,
    differences: Rows<Place>,
    advice: Rows<String>,
    failures: Rows<String>,
}

/// How many keys each finding applies to, with examples.
struct Rows<T> {
    rows: BTreeMap<T, Row>,
    overflowed: bool,
}

#[derive(Default)]
struct Row {
    keys: usize,
    examples: Vec<String>,
    /// The stored and the loaded value of the first example.
    values: Option<(String, String)>,
}

impl Summary {
    pub fn record(&mut self, rule: &Rule, key: &[u8], outcome: Outcome) {
        match outcome {
            Outcome::Same => self.same += 1,
            Outcome::Changed => self.changed += 1,
            Outcome::Different(differences) => {
                self.different += 1;
                for setting in advice::settings(rule, &differences) {
                    self.advice.add(format!("try in the rule: {setting}"), key, None);
                }
                for Difference { place, stored, loaded } in differences {
                    let [stored, loaded] =
                        [stored, loaded].map(|it| it.map_or("nothing".into(), |it| excerpt(&it)));
                    self.differences.add(place, key, Some((stored, loaded)));
                }
            }
            Outcome::Failed(cause) => {
                self.failed += 1;
                self.failures.add(format!("not compared: {cause}"), key, None);
            }
        }
    }

    pub fn keys(&self) -> usize {
        self.same + self.different + self.changed + self.failed
    }

    pub fn totals(&self) -> String {
        let [same, different, changed, failed] =
            [self.same, self.different, self.changed, self.failed].map(|number| HumanCount(number as u64));
        let keys = count(self.keys(), "key");
        format!(
            "{keys}: {same} the same, {different} different, {changed} changed meanwhile, {failed} failed"
        )
    }

    pub fn report(&self, show_values: bool) -> String {
        let mut lines =
            [self.differences.lines(show_values), self.advice.lines(false), self.failures.lines(false)]
                .concat();
        if self.differences.rows.keys().any(|place| matches!(place.kind, Kind::Encoded(_))) {
            lines.push(
                "The application stores these values in a form of its own, and could not read the loader's.\n\
                 Use a client-filled rule instead: filled_by = \"client\", with no origin or ttl."
                    .to_owned(),
            );
        }
        lines.push(self.totals());
        lines.join("\n")
    }

    /// Why the rule cannot be trusted yet, if it cannot.
    pub fn verdict(&self) -> Result<(), String> {
        match (self.different, self.failed) {
            (0, 0) => Ok(()),
            (0, failed) => Err(format!("{} could not be compared", count(failed, "key"))),
            (different, _) => Err(format!("the loader would change {}", count(different, "value"))),
        }
    }
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), overflowed: false }
    }
}

impl<T: Ord + fmt::Display> Rows<T> {
    fn add(&mut self, finding: T, key: &[u8], values: Option<(String, String)>) {
        if self.rows.len() == MOST_ROWS && !self.rows.contains_key(&finding) {
            self.overflowed = true;
            return;
        }
        let row = self.rows.entry(finding).or_insert_with(|| Row { values, ..Row::default() });
        row.keys += 1;
        if row.examples.len() < EXAMPLES {
            row.examples.push(excerpt(key));
        }
    }

    /// The most common finding comes first.
    fn lines(&self, show_values: bool) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(_, row)| Reverse(row.keys));
        let mut lines = Vec::new();
        for (finding, row) in rows {
            lines.push(format!(
                "{finding}\n  in {}, such as {}",
                count(row.keys, "key"),
                row.examples.join(", ")
            ));
            if let Some((stored, loaded)) = row.values.as_ref().filter(|_| show_values) {
                lines.push(format!("  stored  {stored}\n  loaded  {loaded}"));
            }
        }
        lines.extend(self.overflowed.then(|| format!("Only the first {MOST_ROWS} kinds are listed.")));
        lines
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str("the whole value: ")?,
            field => write!(f, "{}: ", excerpt(field.as_bytes()))?,
        }
        match self.kind {
            Kind::Encoded(encoding) => write!(f, "the stored one is {encoding}"),
            Kind::NotAnEnvelope => {
                f.write_str("the rule has format = \"envelope\", but the stored value is none")
            }
            Kind::UnexpectedEnvelope => {
                f.write_str("stored in an envelope, but the rule lacks format = \"envelope\"")
            }
            Kind::MissingFromLoaded => f.write_str("missing from what the loader gives"),
            Kind::MissingFromStored => f.write_str("missing from what is stored"),
            Kind::Type { stored, loaded } => {
                write!(f, "another type: {stored} is stored, the loader gives {loaded}")
            }
            Kind::Length => f.write_str("another number of items"),
            Kind::Value => f.write_str("another value"),
        }
    }
}

//! What changed rows make stale: keys, queries that will find more keys, and rules to clear.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashSet;

use super::plan::{Keys, Plan};
use super::value::Value;
use crate::config::Pattern;
use crate::telemetry::ClearCause;

/// The most that one transaction's keys may weigh. A key weighs its length and [`KEY_WEIGHT`], so that this is about
/// the memory that they take. docs/changes.md states the limit that follows.
pub const MAX_WEIGHT: usize = 8 << 20;
/// What a set spends on a key beside its bytes.
pub const KEY_WEIGHT: usize = 100;
/// A query takes little memory but much time, so a transaction may need only a thousand.
const QUERY_WEIGHT: usize = MAX_WEIGHT / 1000;

/// A value for some of a pattern's captures. It stands for every key that has those.
pub type Captures = Vec<Option<String>>;

#[derive(Default)]
pub struct Stale {
    rules: BTreeMap<usize, StaleInRule>,
    weight: usize,
}

#[derive(Default)]
pub struct StaleInRule {
    pub keys: HashSet<Bytes>,
    pub lookups: HashSet<Lookup>,
    pub clearing: Option<Clearing>,
    weight: usize,
}

/// A run of an entry's query.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub query: String,
    pub params: Vec<String>,
}

/// Keys that must be searched for, because their names are not known.
#[derive(Debug, PartialEq)]
pub struct Clearing {
    pub cause: ClearCause,
    /// `None` stands for all of the rule's keys.
    pub only: Option<HashSet<Captures>>,
}

impl Clearing {
    pub fn whole(cause: ClearCause) -> Self {
        Self { cause, only: None }
    }

    /// Whether an entry asked for it, as opposed to something having gone wrong.
    pub fn is_routine(&self) -> bool {
        self.cause == ClearCause::WholeRule
    }

    pub fn merge(&mut self, other: Self) {
        if self.is_routine() {
            self.cause = other.cause;
        }
        match (&mut self.only, other.only) {
            (Some(own), Some(more)) if (own.len() + more.len()) * KEY_WEIGHT <= MAX_WEIGHT => {
                own.extend(more)
            }
            _ => self.only = None,
        }
    }
}

impl Stale {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn into_rules(self) -> impl Iterator<Item = (usize, StaleInRule)> {
        self.rules.into_iter()
    }

    /// Adds the keys of the old or the new version of a row, which has a value for each of the table's columns.
    pub fn add_row(&mut self, plan: &Plan, table: usize, row: &[Value]) {
        for entry in &plan.tables[table].entries {
            match &entry.keys {
                Keys::All => self.clear_rule(entry.rule, ClearCause::WholeRule),
                Keys::Query { query, params } => {
                    self.add_lookup(entry.rule, query, params.iter().map(|&at| &row[at]))
                }
                Keys::Columns(columns) => {
                    let values = columns.iter().map(|column| column.map(|at| &row[at]));
                    self.add_captures(entry.rule, &plan.rules[entry.rule].pattern, values);
                }
            }
        }
    }

    /// Adds the keys whose captures hold these values. A capture without one may hold anything.
    pub fn add_captures<'a>(
        &mut self,
        rule: usize,
        pattern: &Pattern,
        values: impl Iterator<Item = Option<&'a Value>>,
    ) {
        if self.has_given_up(rule) {
            return;
        }
        let (mut combinations, mut cause) = (vec![Captures::new()], ClearCause::WholeRule);
        for (capture, value) in pattern.captures().iter().zip(values) {
            let choices = value.map_or_else(|| vec![None], |value| value.spellings(capture.kind));
            if value.is_some() && choices.contains(&None) {
                cause = ClearCause::MissingColumn;
            }
            let extend = |start: Captures| choices.chunks(1).map(move |choice| [&start, choice].concat());
            combinations = combinations.into_iter().flat_map(extend).collect();
        }
        for captures in combinations {
            let known = || captures.iter().flatten().map(String::as_str);
            if known().count() == captures.len() {
                let key = pattern.fill(known());
                let weight = KEY_WEIGHT + key.len();
                if self.rules.entry(rule).or_default().keys.insert(key.into()) {
                    self.grow(rule, weight);
                }
            } else if known().count() == 0 {
                self.clear_rule(rule, cause);
            } else {
                let weight = KEY_WEIGHT * captures.len() + known().map(str::len).sum::<usize>();
                self.add_clearing(
                    rule,
                    Clearing { cause, only: Some(HashSet::from_iter([captures])) },
                    weight,
                );
            }
        }
    }

    pub fn clear_rule(&mut self, rule: usize, cause: ClearCause) {
        self.add_clearing(rule, Clearing::whole(cause), 0);
    }

    /// Clears every rule that follows the table.
    pub fn clear_table(&mut self, plan: &Plan, table: usize, cause: ClearCause) {
        plan.tables[table].entries.iter().for_each(|entry| self.clear_rule(entry.rule, cause));
    }

    pub fn clear_all(&mut self, plan: &Plan, cause: ClearCause) {
        (0..plan.rules.len()).for_each(|rule| self.clear_rule(rule, cause));
    }

    /// Adds another transaction's. The limit on weight is for each alone.
    pub fn merge(&mut self, other: Self) {
        self.weight += other.weight;
        for (rule, more) in other.rules {
            let own = self.rules.entry(rule).or_default();
            own.weight += more.weight;
            own.keys.extend(more.keys);
            own.lookups.extend(more.lookups);
            more.clearing.into_iter().for_each(|clearing| own.clear(clearing));
        }
    }

    fn add_lookup<'a>(&mut self, rule: usize, query: &str, values: impl Iterator<Item = &'a Value> + Clone) {
        // NULL equals nothing, so such a row is joined to none.
        let is_unjoined =
            values.clone().next().is_some() && values.clone().all(|value| *value == Value::Null);
        if is_unjoined || self.has_given_up(rule) {
            return;
        }
        let Some(params) =
            values.map(|value| value.as_param().map(str::to_owned)).collect::<Option<Vec<_>>>()
        else {
            return self.clear_rule(rule, ClearCause::MissingColumn);
        };
        let weight = QUERY_WEIGHT.max(query.len() + params.iter().map(String::len).sum::<usize>());
        if self.rules.entry(rule).or_default().lookups.insert(Lookup { query: query.to_owned(), params }) {
            self.grow(rule, weight);
        }
    }

    fn add_clearing(&mut self, rule: usize, clearing: Clearing, weight: usize) {
        let own = self.rules.entry(rule).or_default();
        let before = own.partial_clearings();
        own.clear(clearing);
        if own.partial_clearings() > before {
            self.grow(rule, weight);
        }
    }

    /// Whether all of Redis will be searched for the rule's keys, so that naming more of them is of no use.
    fn has_given_up(&self, rule: usize) -> bool {
        let clearing = self.rules.get(&rule).and_then(|own| own.clearing.as_ref());
        clearing.is_some_and(|clearing| clearing.only.is_none() && !clearing.is_routine())
    }

    /// Past the limit, the rule that weighs the most is cleared instead.
    fn grow(&mut self, rule: usize, weight: usize) {
        self.rules.entry(rule).or_default().weight += weight;
        self.weight += weight;
        if self.weight > MAX_WEIGHT
            && let Some(heaviest) = self.rules.values_mut().max_by_key(|own| own.weight)
        {
            self.weight -= heaviest.weight;
            *heaviest = StaleInRule::default();
            heaviest.clear(Clearing::whole(ClearCause::LargeTransaction));
        }
    }
}

impl StaleInRule {
    fn clear(&mut self, clearing: Clearing) {
        match &mut self.clearing {
            Some(own) => own.merge(clearing),
            None => self.clearing = Some(clearing),
        }
    }

    fn partial_clearings(&self) -> usize {
        self.clearing.as_ref().and_then(|clearing| clearing.only.as_ref()).map_or(0, HashSet::len)
    }
}

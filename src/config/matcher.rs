//! Finds the first rule that matches a key, at a cost that hardly grows with the number of rules.
//!
//! A decision tree looks only at the bytes that tell patterns apart, and leaves the full comparison to the
//! one or two patterns that remain.

use std::collections::BTreeMap;

use super::{CaptureKind, Pattern, Rule};

#[derive(Debug, Clone, Default)]
pub struct Matcher {
    patterns: Vec<Pattern>,
    databases: Vec<u32>,
    /// One for each of `databases`.
    trees: Vec<Node>,
}

#[derive(Debug, Clone)]
enum Node {
    /// Rules to try in order.
    Try(Vec<usize>),
    Branch(Box<Branch>),
}

#[derive(Debug, Clone)]
struct Branch {
    probe: Probe,
    /// For each byte, its index in `children`; out of range if no rule has it.
    child_of: [u16; 256],
    children: Vec<Node>,
    /// The rules that fix no byte at `probe`.
    others: Option<Node>,
}

/// A place in a key. Ordered from the cheapest to look at.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Probe {
    FromStart(usize),
    FromEnd(usize),
    /// An offset beyond some pairs of a literal's length and a capture.
    Beyond(Vec<(usize, CaptureKind)>, usize),
}

/// The bytes that every key of a pattern has.
type Landmarks = BTreeMap<Probe, u8>;

impl Matcher {
    pub fn new(rules: &[Rule]) -> Self {
        Self::from_patterns(rules.iter().map(|rule| (rule.db, rule.pattern.clone())))
    }

    pub(super) fn from_patterns(rules: impl Iterator<Item = (u32, Pattern)>) -> Self {
        let mut by_database = BTreeMap::<u32, Vec<usize>>::new();
        let mut patterns = Vec::new();
        for (db, pattern) in rules {
            by_database.entry(db).or_default().push(patterns.len());
            patterns.push(pattern);
        }
        let landmarks: Vec<_> = patterns.iter().map(landmarks).collect();
        let (databases, trees) =
            by_database.into_iter().map(|(db, rules)| (db, Node::build(rules, &landmarks))).unzip();
        Self { patterns, databases, trees }
    }

    /// The index of the first rule for database `db` that matches `key`.
    #[inline]
    pub fn find(&self, db: u32, key: &[u8]) -> Option<usize> {
        let tree = self.databases.iter().position(|&other| other == db)?;
        self.trees[tree].first(key, &mut |rule| self.patterns[rule].matches(key))
    }

    /// The databases that have rules, ascending.
    pub fn databases(&self) -> &[u32] {
        &self.databases
    }
}

impl Node {
    fn build(rules: Vec<usize>, landmarks: &[Landmarks]) -> Self {
        let mut groups = BTreeMap::<&Probe, BTreeMap<u8, Vec<usize>>>::new();
        for &rule in &rules {
            for (probe, &byte) in &landmarks[rule] {
                groups.entry(probe).or_default().entry(byte).or_default().push(rule);
            }
        }
        // A key follows one group, and so is spared the rules of all the others.
        let spared = |groups: &BTreeMap<u8, Vec<usize>>| {
            groups.values().map(Vec::len).sum::<usize>() - groups.values().map(Vec::len).max().unwrap_or(0)
        };
        let best = groups.into_iter().rev().max_by_key(|(_, groups)| spared(groups));
        let Some((probe, groups)) = best.filter(|(_, groups)| groups.len() > 1) else {
            return Self::Try(rules);
        };
        let others: Vec<_> = rules.into_iter().filter(|&rule| !landmarks[rule].contains_key(probe)).collect();
        let mut child_of = [u16::MAX; 256];
        for (child, &byte) in (0..).zip(groups.keys()) {
            child_of[usize::from(byte)] = child;
        }
        Self::Branch(Box::new(Branch {
            probe: probe.clone(),
            child_of,
            children: groups.into_values().map(|rules| Self::build(rules, landmarks)).collect(),
            others: (!others.is_empty()).then(|| Self::build(others, landmarks)),
        }))
    }

    fn first(&self, key: &[u8], matches: &mut impl FnMut(usize) -> bool) -> Option<usize> {
        let mut node = self;
        let mut found = None;
        loop {
            match node {
                Self::Try(rules) => return earlier(found, rules.iter().copied().find(|&rule| matches(rule))),
                Self::Branch(branch) => {
                    if let Some(others) = &branch.others {
                        found = earlier(found, others.first(key, matches));
                    }
                    let child =
                        branch.probe.read(key).map(|byte| usize::from(branch.child_of[usize::from(byte)]));
                    match child.and_then(|child| branch.children.get(child)) {
                        Some(child) => node = child,
                        None => return found,
                    }
                }
            }
        }
    }
}

fn earlier(a: Option<usize>, b: Option<usize>) -> Option<usize> {
    a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b)
}

impl Probe {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u8> {
        let at = match self {
            Self::FromStart(offset) => *offset,
            Self::FromEnd(offset) => key.len().checked_sub(offset + 1)?,
            Self::Beyond(skips, offset) => {
                let skip = |at: usize, &(literal, kind): &(usize, CaptureKind)| {
                    Some(at + literal + kind.longest(key.get(at + literal..)?))
                };
                skips.iter().try_fold(0, skip)? + offset
            }
        };
        key.get(at).copied()
    }
}

fn landmarks(pattern: &Pattern) -> Landmarks {
    let literals = pattern.literals();
    let suffix = &literals[literals.len() - 1];
    let mut found = Landmarks::new();
    found.extend(pattern.prefix().iter().enumerate().map(|(at, &byte)| (Probe::FromStart(at), byte)));
    found.extend(suffix.iter().rev().enumerate().map(|(at, &byte)| (Probe::FromEnd(at), byte)));
    let mut skips = Vec::new();
    for (capture, around) in pattern.captures().iter().zip(literals.windows(2)) {
        // Text that could swallow the next literal has no end that can be found without matching.
        if capture.kind.is_text() && capture.kind.longest(&around[1]) > 0 {
            break;
        }
        skips.push((around[0].len(), capture.kind));
        found
            .extend(around[1].iter().enumerate().map(|(at, &byte)| (Probe::Beyond(skips.clone(), at), byte)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_compared_with_one_of_a_hundred_rules() {
        for shape in [
            "N:<id:int>",
            "a:long:shared:prefix:N:<id>",
            "user:<id:rest>_fieldN",
            "user:<id>:listN:<page:int>",
        ] {
            let patterns: Vec<_> =
                (0..100).map(|n| Pattern::parse(&shape.replace('N', &n.to_string())).unwrap()).collect();
            let matcher = Matcher::from_patterns(patterns.iter().map(|pattern| (0, pattern.clone())));
            for (index, pattern) in patterns.iter().enumerate() {
                let key = pattern.fill(std::iter::repeat("42"));
                let mut compared = 0;
                let found = matcher.trees[0].first(&key, &mut |rule| {
                    compared += 1;
                    patterns[rule].matches(&key)
                });
                assert_eq!((found, compared), (Some(index), 1), "{pattern}");
            }
        }
    }

    #[test]
    fn rules_apply_to_their_own_database() {
        let pattern = Pattern::parse("k:<id>").unwrap();
        let matcher = Matcher::from_patterns([3, 0, 3].into_iter().map(|db| (db, pattern.clone())));
        assert_eq!(matcher.databases(), [0, 3]);
        assert_eq!([0, 1, 3].map(|db| matcher.find(db, b"k:a")), [Some(1), None, Some(0)]);
    }
}

//! Which of a rule's keys are meant.

use std::sync::Arc;

use crate::cache::{Rule, Rules};
use crate::config::Pattern;

type Predicate<'a> = Box<dyn Fn(&[u8]) -> bool + Send + Sync + 'a>;

pub struct Selection<'a> {
    rule: Arc<Rule>,
    glob: Vec<u8>,
    wanted: Predicate<'a>,
}

impl<'a> Selection<'a> {
    pub fn whole(rule: Arc<Rule>) -> Self {
        Self::matching(rule, |_| true)
    }

    /// `wanted` is asked only about keys that match the rule's pattern.
    pub fn matching(rule: Arc<Rule>, wanted: impl Fn(&[u8]) -> bool + Send + Sync + 'a) -> Self {
        Self { glob: glob(&rule.config.pattern, &[]), rule, wanted: Box::new(wanted) }
    }

    /// The keys in which every one of these captures, given by its index, has its value.
    pub fn having(rule: Arc<Rule>, captures: Vec<(usize, String)>) -> Self {
        let pattern = rule.config.pattern.clone();
        let glob = glob(&pattern, &captures);
        let wanted = move |key: &[u8]| {
            let values = pattern.extract(key).unwrap_or_default();
            captures.iter().all(|(index, value)| values.get(*index) == Some(value))
        };
        Self { rule, glob, wanted: Box::new(wanted) }
    }

    pub fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    /// A pattern for SCAN that matches every selected key, and possibly others.
    pub fn glob(&self) -> &[u8] {
        &self.glob
    }

    /// A key that an earlier one of `rules` matches belongs to that rule, and so is not selected.
    pub fn contains(&self, rules: &Rules, key: &[u8]) -> bool {
        let own = &self.rule.config;
        own.pattern.matches(key)
            && rules.find(own.db, key).is_none_or(|first| first.config.name == own.name)
            && (self.wanted)(key)
    }
}

/// A pattern for SCAN that matches every key of any of the selections.
pub(super) fn common_glob(selections: &[&Selection]) -> Vec<u8> {
    if let [only] = selections {
        return only.glob.clone();
    }
    let prefixes = selections.iter().map(|selection| selection.rule.config.pattern.prefix());
    let common = prefixes.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    [&escape_glob(common.unwrap_or_default())[..], b"*"].concat()
}

fn glob(pattern: &Pattern, known: &[(usize, String)]) -> Vec<u8> {
    let mut glob = escape_glob(pattern.prefix());
    for (index, literal) in pattern.literals()[1..].iter().enumerate() {
        match known.iter().find(|(capture, _)| *capture == index) {
            Some((_, value)) => glob.extend(escape_glob(value.as_bytes())),
            None => glob.push(b'*'),
        }
        glob.extend(escape_glob(literal));
    }
    glob
}

/// A pattern for SCAN that matches only `text`.
pub(super) fn escape_glob(text: &[u8]) -> Vec<u8> {
    text.iter()
        .flat_map(|byte| br"*?[]\".contains(byte).then_some(b'\\').into_iter().chain([*byte]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_holds_the_known_captures_and_takes_text_literally() {
        let pattern = Pattern::parse("list[<shop>]:<page:int>?").unwrap();
        assert_eq!(glob(&pattern, &[]), br"list\[*\]:*\?");
        assert_eq!(glob(&pattern, &[(0, r"a*\".into())]), br"list\[a\*\\\]:*\?");
        assert_eq!(glob(&pattern, &[(1, "2".into()), (0, "a".into())]), br"list\[a\]:2\?");
    }
}

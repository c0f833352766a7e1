//! Lists of keys that take little more room than the keys themselves, since one request may name millions.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::cache::Rule;

/// One key. Most are short enough to need no allocation.
pub type Key = SmallVec<[u8; 48]>;

/// Byte strings, stored end to end.
#[derive(Default, Clone)]
pub struct Strings {
    bytes: Key,
    ends: SmallVec<[u32; 4]>,
}

impl Strings {
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }
}

/// Rules by a small number. Holding the number saves eight bytes a key, and counting a reference for each read.
#[derive(Default, Clone)]
pub struct RuleNumbers(SmallVec<[Arc<Rule>; 2]>);

impl RuleNumbers {
    #[inline]
    pub fn number(&mut self, rule: &Arc<Rule>) -> u32 {
        self.0.iter().rposition(|known| Arc::ptr_eq(known, rule)).unwrap_or_else(|| {
            self.0.push(rule.clone());
            self.0.len() - 1
        }) as u32
    }

    #[inline]
    pub fn rule(&self, number: u32) -> &Arc<Rule> {
        &self.0[number as usize]
    }
}

/// Keys, each with the rule that it matches.
#[derive(Default, Clone)]
pub struct Keys {
    keys: Strings,
    numbers: SmallVec<[u32; 4]>,
    rules: RuleNumbers,
}

impl Keys {
    pub fn push(&mut self, rule: &Arc<Rule>, key: &[u8]) {
        self.keys.push(key);
        self.numbers.push(self.rules.number(rule));
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// How many bytes the list takes.
    pub fn size(&self) -> usize {
        self.keys.bytes.len() + self.len() * 2 * size_of::<u32>()
    }

    pub fn get(&self, index: usize) -> (&Arc<Rule>, &[u8]) {
        (self.rules.rule(self.numbers[index]), self.keys.get(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Rule>, &[u8])> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<'a> Extend<(&'a Arc<Rule>, &'a [u8])> for Keys {
    fn extend<I: IntoIterator<Item = (&'a Arc<Rule>, &'a [u8])>>(&mut self, keys: I) {
        keys.into_iter().for_each(|(rule, key)| self.push(rule, key));
    }
}

impl<'a> FromIterator<(&'a Arc<Rule>, &'a [u8])> for Keys {
    fn from_iter<I: IntoIterator<Item = (&'a Arc<Rule>, &'a [u8])>>(keys: I) -> Self {
        let mut all = Self::default();
        all.extend(keys);
        all
    }
}

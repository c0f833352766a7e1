//! Lists of keys that take little more room than the keys themselves, since one request may name millions.

use std::sync::Arc;

use smallvec::SmallVec;

use super::rules::Rule;

/// One key. Most are short enough to need no allocation.
pub type KeyBytes = SmallVec<[u8; 48]>;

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

#[derive(Clone, Copy)]
struct Entry<T> {
    /// Where the key ends in `KeyList::bytes`.
    end: u32,
    rule: u32,
    note: T,
}

/// Keys, each with the rule that it matches and a small note.
#[derive(Clone)]
pub struct KeyList<T> {
    bytes: KeyBytes,
    entries: SmallVec<[Entry<T>; 2]>,
    rules: RuleNumbers,
}

impl<T> Default for KeyList<T> {
    fn default() -> Self {
        Self { bytes: KeyBytes::new(), entries: SmallVec::new(), rules: RuleNumbers::default() }
    }
}

impl<T: Copy> KeyList<T> {
    #[inline]
    pub fn push(&mut self, rule: &Arc<Rule>, key: &[u8], note: T) {
        self.bytes.extend_from_slice(key);
        self.entries.push(Entry { end: self.bytes.len() as u32, rule: self.rules.number(rule), note });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many bytes the list takes.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.len() * size_of::<Entry<T>>()
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&Arc<Rule>, &[u8], T) {
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].end);
        let Entry { end, rule, note } = self.entries[index];
        (self.rules.rule(rule), &self.bytes[start as usize..end as usize], note)
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Arc<Rule>, &[u8], T)> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<'a, T: Copy> Extend<(&'a Arc<Rule>, &'a [u8], T)> for KeyList<T> {
    fn extend<I: IntoIterator<Item = (&'a Arc<Rule>, &'a [u8], T)>>(&mut self, keys: I) {
        keys.into_iter().for_each(|(rule, key, note)| self.push(rule, key, note));
    }
}

impl<'a, T: Copy> FromIterator<(&'a Arc<Rule>, &'a [u8], T)> for KeyList<T> {
    fn from_iter<I: IntoIterator<Item = (&'a Arc<Rule>, &'a [u8], T)>>(keys: I) -> Self {
        let mut all = Self::default();
        all.extend(keys);
        all
    }
}

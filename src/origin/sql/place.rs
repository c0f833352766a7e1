//! Where a query's placeholders stand, and what each is to the expression around it.
//!
//! This is no parser, so it recognises only plain forms. Whatever else it meets is [`Role::Other`], for which the
//! database's own answer or error stands.

use std::ops::Range;

use super::statement::Word;

const EQUALITIES: [&str; 5] = ["=", "<=>", "<>", "!=", "in"];
const ARITHMETIC: [&str; 12] = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "div", "mod"];
/// The words after which a condition that selects rows begins.
const CLAUSES: [&str; 3] = ["where", "on", "having"];
/// The words that can follow such a condition.
const CLAUSE_ENDS: [&str; 15] = [
    "where",
    "group",
    "having",
    "order",
    "limit",
    "offset",
    "fetch",
    "for",
    "union",
    "except",
    "intersect",
    "join",
    "left",
    "right",
    "inner",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// An equality that only selects rows, as in `WHERE a AND b = ?`. There NULL selects exactly what a value that
    /// equals nothing does.
    Filter,
    /// Any other test for equality, as in `NOT (a, b) = (?, 1)`.
    Equality,
    Other,
}

pub struct Place {
    /// The placeholder and its cast, in the query's text.
    pub at: Range<usize>,
    /// Such as `::uuid`, or nothing.
    pub cast: String,
    /// The index of its parameter.
    pub param: usize,
    pub role: Role,
}

pub fn places(query: &str, words: &[Word]) -> Vec<Place> {
    let place = |(index, at): (usize, usize)| {
        let has_cast = matches!(&words[at + 1..], [colons, _, ..] if colons.text == "::");
        let span = at..at + if has_cast { 3 } else { 1 };
        let (end, level) = (words[span.end - 1].at.end, Level::around(words, span));
        Place {
            at: words[at].at.start..end,
            cast: query[words[at].at.end..end].to_owned(),
            param: words[at].text[1..].parse().map_or(index, |number: usize| number.saturating_sub(1)),
            role: if level.is_filter() { Role::Filter } else { level.comparison() },
        }
    };
    (0..words.len()).filter(|at| words[*at].is_placeholder).enumerate().map(place).collect()
}

/// The words that share their parentheses with some part of a query. Inner parentheses count as one word.
struct Level<'a> {
    words: &'a [Word],
    /// The nearest comes first, on both sides.
    before: Vec<&'a str>,
    after: Vec<&'a str>,
    parentheses: Option<Range<usize>>,
}

impl<'a> Level<'a> {
    fn around(words: &'a [Word], span: Range<usize>) -> Self {
        let side = |indexes: &mut dyn Iterator<Item = usize>, inward: &str, outward: &str| {
            let (mut found, mut depth) = (Vec::new(), 0);
            for (at, text) in indexes.map(|at| (at, &*words[at].text)) {
                if depth == 0 && text == outward {
                    return (found, Some(at));
                }
                found.extend((depth == 0).then_some(text));
                depth += i32::from(text == inward) - i32::from(text == outward);
            }
            (found, None)
        };
        let (before, open) = side(&mut (0..span.start).rev(), ")", "(");
        let (after, close) = side(&mut (span.end..words.len()), "(", ")");
        Self { words, before, after, parentheses: open.zip(close).map(|(open, close)| open..close + 1) }
    }

    fn outer(&self) -> Option<Self> {
        self.parentheses.clone().map(|span| Self::around(self.words, span))
    }

    /// The level of the parentheses, if the part is a whole item between them.
    fn list(&self) -> Option<Self> {
        let is_item = matches!(self.before.first(), None | Some(&("," | "select")))
            && matches!(self.after.first(), None | Some(&","))
            && !self.before.contains(&"limit");
        self.outer().filter(|_| is_item)
    }

    fn comparison(&self) -> Role {
        if let Some(list) = self.list() {
            let is_keyword =
                |word| CLAUSES.contains(word) || ["and", "or", "not", "in", "when", "row"].contains(word);
            // The arguments of a function are not what is compared.
            let is_call = list
                .before
                .first()
                .is_some_and(|word| word.starts_with(char::is_alphabetic) && !is_keyword(word));
            return if is_call { Role::Other } else { list.comparison() };
        }
        let is_beside = |set: &[&str]| {
            [self.before.first(), self.after.first()].iter().flatten().any(|word| set.contains(word))
        };
        match (&self.before[..], &self.after[..]) {
            _ if is_beside(&ARITHMETIC) => Role::Other,
            _ if is_beside(&EQUALITIES) => Role::Equality,
            (["when", ..], ["then", ..]) | (["case", ..], _) | (_, ["not", "in", ..]) => Role::Equality,
            _ => Role::Other,
        }
    }

    fn is_filter(&self) -> bool {
        let is_test =
            |word| EQUALITIES.contains(word) || ["<", "<=", ">", ">=", "between", "not", "is"].contains(word);
        let list = self.list().filter(|_| !self.before.contains(&"select"));
        match list.as_ref().unwrap_or(self).term() {
            Some((["=" | "in", other @ ..], []) | ([], ["=", other @ ..])) => !other.iter().any(is_test),
            _ => false,
        }
    }

    /// The words of the part's own term, on each side, if only AND and OR lie between that term and a clause that
    /// selects rows.
    fn term(&self) -> Option<(&[&'a str], &[&'a str])> {
        let is_other_clause =
            |word| ["select", "from", "when", "then", "else", "by", ",", "xor"].contains(word);
        let selects_rows =
            match self.before.iter().find(|word| CLAUSES.contains(word) || is_other_clause(word)) {
                Some(word) => CLAUSES.contains(word),
                None => self.outer().is_some_and(|outer| matches!(outer.term(), Some(([], [])))),
            };
        let length = |words: &[&str], ends: &[&str]| {
            words.iter().take_while(|word| !["and", "or"].contains(word) && !ends.contains(word)).count()
        };
        let (before, after) = (length(&self.before, &CLAUSES), length(&self.after, &CLAUSE_ENDS));
        (selects_rows && !self.after.contains(&"xor")).then(|| (&self.before[..before], &self.after[..after]))
    }
}

//! Finds the keys among a request's arguments, by Redis's key specifications.

use std::iter::StepBy;
use std::ops::Range;

use crate::resp::{self, Request};

#[derive(Debug, Clone, PartialEq)]
pub struct KeySpec {
    pub writes: bool,
    pub begin: Begin,
    pub extent: Extent,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Begin {
    Index(usize),
    /// After this word, sought forwards from `from`, or backwards if that is negative.
    Keyword {
        word: String,
        from: i64,
    },
    /// After the last STORE option of SORT, which no specification can describe.
    SortStore,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    /// Up to `last`, which counts from the end if negative; then `limit` keeps that fraction of the arguments.
    Range { last: i64, step: usize, limit: usize },
    /// As many as the argument `at` says.
    Counted { at: usize, first: usize, step: usize },
}

impl KeySpec {
    /// The indices of the keys. A malformed request has none, or fewer, and Redis will refuse it.
    #[inline]
    pub fn positions(&self, request: &Request) -> StepBy<Range<usize>> {
        let (range, step) = self.span(request).unwrap_or((0..0, 1));
        (range.start..range.end.min(request.len())).step_by(step.max(1))
    }

    fn span(&self, request: &Request) -> Option<(Range<usize>, usize)> {
        let count = request.len();
        let begin = match &self.begin {
            Begin::Index(index) => *index,
            Begin::Keyword { word, from } => {
                let is_word = |index: &usize| request.arg_is(*index, word);
                1 + match usize::try_from(*from) {
                    Ok(from) => (from..count).find(is_word)?,
                    Err(_) => (1..=count.checked_add_signed(*from as isize)?).rev().find(is_word)?,
                }
            }
            Begin::SortStore => sort_store(request)?,
        };
        match self.extent {
            Extent::Range { last, step, limit } => {
                let from = if last >= 0 { begin } else { begin + count.checked_sub(begin)? / limit.max(1) };
                Some((begin..from.checked_add_signed(last as isize + 1)?, step))
            }
            Extent::Counted { at, first, step } => {
                let keys = usize::try_from(resp::integer(request.arg(begin + at))?).ok()?;
                Some((begin + first..keys.checked_mul(step)?.checked_add(begin + first)?, step))
            }
        }
    }
}

fn sort_store(request: &Request) -> Option<usize> {
    let (mut at, mut found) = (2, None);
    while at < request.len() {
        if request.arg_is(at, "store") {
            found = Some(at + 1);
        }
        let takes_one = ["store", "by", "get"].iter().any(|word| request.arg_is(at, word));
        at += if request.arg_is(at, "limit") { 3 } else { 1 + usize::from(takes_one) };
    }
    found
}

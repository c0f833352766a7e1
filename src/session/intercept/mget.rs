//! One MGET that names matching keys, from the asking of their ages to the end of its reply.

use std::collections::VecDeque;
use std::sync::Arc;

use super::judge::{Age, Reading};
use super::source::Source;
use super::values::{Arriving, Outlet};
use crate::cache::{KeyList, Rule};
use crate::command::Read;
use crate::resp::{Request, Scanner, frame};
use crate::session::context::Context;
use crate::telemetry::Outcome;
use crate::upstream::Identity;

/// How one of an MGET's keys is treated.
#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Unmatched,
    Matched,
    /// It matches, and its age is asked.
    Aged,
}

/// A place among all the keys, and how many matching keys come before it.
#[derive(Default, Clone, Copy)]
struct Cursor {
    key: usize,
    matched: usize,
}

impl Cursor {
    fn pass(&mut self, treatment: Treatment) {
        self.key += 1;
        self.matched += usize::from(treatment != Treatment::Unmatched);
    }
}

pub struct Mget {
    /// One for each of its keys, and the matching keys themselves.
    treatments: Vec<Treatment>,
    keys: KeyList<()>,
    /// Some key has a loader, whose failure would be that of the whole reply.
    loads: bool,
    /// The next key whose age may need asking, and the one whose value is arriving.
    asked: Cursor,
    answered: Cursor,
    /// The first line of the reply, and whether that has ended.
    header: Vec<u8>,
    has_header: bool,
    scanner: Scanner,
}

impl Mget {
    /// It is `None` if no key matches.
    pub fn new<'a>(
        request: &Request,
        db: u32,
        rule_of: impl Fn(&[u8]) -> Option<&'a Arc<Rule>>,
        cx: &Context,
    ) -> Option<Box<Self>> {
        let (mut keys, freshness) = (KeyList::default(), &cx.common.freshness);
        let treatment = |key| {
            let Some(rule) = rule_of(key) else { return Treatment::Unmatched };
            keys.push(rule, key, ());
            let aged = rule.needs_pttl() && !freshness.is_fresh(freshness.hash(db, key), cx.now.instant);
            if aged { Treatment::Aged } else { Treatment::Matched }
        };
        let treatments = request.args().skip(1).map(treatment).collect();
        let (asked, answered, header, has_header, scanner) = Default::default();
        let loads = keys.iter().any(|(rule, ..)| !rule.is_client_filled());
        (!keys.is_empty())
            .then(|| Box::new(Self { treatments, keys, loads, asked, answered, header, has_header, scanner }))
    }

    /// The keys under loaders that have not had their value.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        let left = (self.answered.matched..self.keys.len()).map(|index| self.keys.get(index));
        left.filter(|(rule, ..)| !rule.is_client_filled()).map(|(_, key, ())| key)
    }

    pub fn loads(&self) -> bool {
        self.loads
    }

    /// Calls `ask` for each key whose age is needed. After an error, the next call goes on with the same key.
    pub fn ask_ages<E>(&mut self, mut ask: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        while let Some(&treatment) = self.treatments.get(self.asked.key) {
            if treatment == Treatment::Aged {
                ask(self.keys.get(self.asked.matched).1)?;
            }
            self.asked.pass(treatment);
        }
        Ok(())
    }

    /// Takes some bytes of the reply. `last` says that they end it.
    pub fn receive(
        &mut self,
        (mut bytes, last): (&[u8], bool),
        (source, reader): (&mut Source, &Identity),
        (ages, arriving): (&mut VecDeque<i64>, &mut Arriving),
        outlet: &mut Outlet,
        cx: &mut Context,
    ) {
        if !self.has_header {
            let line = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
            self.header.extend_from_slice(&bytes[..line]);
            bytes = &bytes[line..];
            match frame::array_header(&self.header) {
                Some((length, _)) if self.loads => {
                    source.array = Some(outlet.loads.arrays().begin(length, outlet.replies))
                }
                Some(_) => outlet.replies.push(&self.header),
                None if last => return self.fail(ages, outlet),
                None => return,
            }
            self.has_header = true;
        }
        while !bytes.is_empty() {
            let scanned = self.scanner.scan(bytes, 1);
            let (element, ended) =
                (bytes.split_off(..scanned.bytes).unwrap_or_default(), scanned.frames == 1);
            let treatment = self.treatments.get(self.answered.key).copied().unwrap_or(Treatment::Unmatched);
            let aged = treatment == Treatment::Aged;
            if treatment == Treatment::Unmatched {
                cx.pass(outlet.replies, element);
            } else {
                let (rule, key, ()) = self.keys.get(self.answered.matched);
                let reading = Reading {
                    rule,
                    key,
                    read: Read::Strings,
                    touches: false,
                    element: self.answered.key as u32,
                    request: None,
                    source,
                    age: Age::next(aged, ages),
                    near: None,
                    reader,
                };
                arriving.take((element, ended), &reading, outlet, cx);
            }
            if ended {
                ages.pop_front_if(|_| aged);
                self.answered.pass(treatment);
            }
        }
        if let Some(start) = source.array.filter(|_| last) {
            outlet.loads.arrays().end(start, outlet.replies);
        }
    }

    /// Passes on an error that came in place of the array.
    fn fail(&self, ages: &mut VecDeque<i64>, outlet: &mut Outlet) {
        ages.drain(
            ..self
                .treatments
                .iter()
                .filter(|&&treatment| treatment == Treatment::Aged)
                .count()
                .min(ages.len()),
        );
        self.keys.iter().for_each(|(rule, key, ())| rule.metrics.read(Outcome::Error, key));
        outlet.replies.push(&self.header);
    }
}

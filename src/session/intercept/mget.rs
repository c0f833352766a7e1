//! One MGET that names matching keys, from the asking of their ages to the end of its reply.

use std::collections::VecDeque;

use super::judge::{Age, Reading};
use super::misses::Source;
use super::values::{Arriving, Outlet};
use crate::resp::{Request, Scanner, frame};
use crate::session::context::Context;
use crate::session::keys::Keys;
use crate::session::replies::Place;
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
    keys: Keys,
    /// The next key whose age may need asking, and the one whose value is arriving.
    asked: Cursor,
    answered: Cursor,
    source: Source,
    /// The first line of the reply.
    header: Vec<u8>,
    scanner: Scanner,
}

impl Mget {
    /// It is `None` if no key matches.
    pub fn new(request: &Request, db: u32, source: Source, cx: &Context) -> Option<Box<Self>> {
        let (mut keys, freshness) = (Keys::default(), &cx.common.freshness);
        let treatment = |key| {
            let Some(rule) = cx.view.rules.find(db, key) else { return Treatment::Unmatched };
            keys.push(rule, key);
            let aged =
                rule.policy().needs_pttl() && !freshness.is_fresh(freshness.hash(db, key), cx.now.instant);
            if aged { Treatment::Aged } else { Treatment::Matched }
        };
        let treatments = request.args().skip(1).map(treatment).collect();
        let (asked, answered, header, scanner) = Default::default();
        (!keys.is_empty())
            .then(|| Box::new(Self { treatments, keys, asked, answered, source, header, scanner }))
    }

    /// The keys that have not had their value.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        (self.answered.matched..self.keys.len()).map(|index| self.keys.get(index).1)
    }

    /// The place of its reply's header, once that has begun.
    pub fn start(&self) -> Option<Place> {
        self.source.array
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
        (ages, arriving): (&mut VecDeque<i64>, &mut Arriving),
        reader: &Identity,
        outlet: &mut Outlet,
        cx: &mut Context,
    ) {
        if self.source.array.is_none() {
            let line = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
            self.header.extend_from_slice(&bytes[..line]);
            bytes = &bytes[line..];
            match frame::array_header(&self.header) {
                Some((length, _)) => {
                    self.source.array = Some(outlet.misses.arrays().begin(length, outlet.replies))
                }
                None if last => return self.fail(ages, outlet),
                None => return,
            }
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
                let (rule, key) = self.keys.get(self.answered.matched);
                let reading = Reading { rule, key, age: Age::next(aged, ages), near: None, reader };
                arriving.take((element, ended), &reading, self.source, outlet, cx);
            }
            if ended {
                ages.pop_front_if(|_| aged);
                self.answered.pass(treatment);
            }
        }
        if let Some(start) = self.source.array.filter(|_| last) {
            outlet.misses.arrays().end(start, outlet.replies);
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
        self.keys.iter().for_each(|(rule, key)| rule.metrics.read(Outcome::Error, key));
        outlet.replies.push(&self.header);
    }
}

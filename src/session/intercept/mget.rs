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

pub struct Mget {
    /// The matching keys. For each, its position among all the keys, and whether its age is asked.
    keys: Keys,
    positions: Vec<u32>,
    aged: Vec<bool>,
    /// How many of them have been looked at for asking their age, and how many have had their value.
    asked: usize,
    answered: usize,
    source: Source,
    /// The first line of the reply, until that is whole. Then, the position of the element that is arriving.
    header: Vec<u8>,
    position: u32,
    scanner: Scanner,
}

impl Mget {
    /// It is `None` if no key matches.
    pub fn new(request: &Request, db: u32, source: Source, cx: &Context) -> Option<Box<Self>> {
        let (mut keys, mut positions, mut aged) = (Keys::default(), Vec::new(), Vec::new());
        let freshness = &cx.common.freshness;
        for (position, key) in (0..).zip(request.args().skip(1)) {
            if let Some(rule) = cx.view.rules.find(db, key) {
                keys.push(rule, key);
                positions.push(position);
                aged.push(
                    rule.policy().needs_pttl()
                        && !freshness.is_fresh(freshness.hash(db, key), cx.now.instant),
                );
            }
        }
        let (header, scanner) = (Vec::new(), Scanner::default());
        (!keys.is_empty()).then(|| {
            Box::new(Self {
                keys,
                positions,
                aged,
                asked: 0,
                answered: 0,
                source,
                header,
                position: 0,
                scanner,
            })
        })
    }

    /// The keys that have not had their value.
    pub fn unanswered(&self) -> impl Iterator<Item = &[u8]> {
        (self.answered..self.keys.len()).map(|index| self.keys.get(index).1)
    }

    /// The place of its reply's header, once that has begun.
    pub fn start(&self) -> Option<Place> {
        self.source.array
    }

    /// Calls `ask` for each key whose age is needed. After an error, the next call goes on with the same key.
    pub fn ask_ages<E>(&mut self, mut ask: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        while self.asked < self.keys.len() {
            if self.aged[self.asked] {
                ask(self.keys.get(self.asked).1)?;
            }
            self.asked += 1;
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
            if self.positions.get(self.answered) == Some(&self.position) {
                let ((rule, key), aged) = (self.keys.get(self.answered), self.aged[self.answered]);
                let reading = Reading { rule, key, age: Age::next(aged, ages), near: None, reader };
                arriving.take((element, ended), &reading, self.source, outlet, cx);
                ages.pop_front_if(|_| ended && aged);
                self.answered += usize::from(ended);
            } else {
                cx.pass(outlet.replies, element);
            }
            self.position += u32::from(ended);
        }
        if let Some(start) = self.source.array.filter(|_| last) {
            outlet.misses.arrays().end(start, outlet.replies);
        }
    }

    /// Passes on an error that came in place of the array.
    fn fail(&self, ages: &mut VecDeque<i64>, outlet: &mut Outlet) {
        ages.drain(..self.aged.iter().filter(|&&aged| aged).count().min(ages.len()));
        self.keys.iter().for_each(|(rule, key)| rule.metrics.read(Outcome::Error, key));
        outlet.replies.push(&self.header);
    }
}

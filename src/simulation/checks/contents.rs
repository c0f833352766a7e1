//! What each of the applications' keys has held in Redis, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::Stamp;
use crate::simulation::executor::now;

/// A time in which a key held one version, or nothing. It includes both its ends, as much can happen at one time.
#[derive(Clone, Copy)]
pub struct Span {
    pub version: Option<Stamp>,
    pub from: Duration,
    pub until: Duration,
}

const NEVER_WRITTEN: Span = Span { version: None, from: Duration::ZERO, until: Duration::MAX };

/// Each key's spans, in order and without gaps. The last is the one after the value's expiry, unless a write comes first.
#[derive(Default)]
pub struct Contents(BTreeMap<String, Vec<Span>>);

impl Contents {
    /// Notes what a key holds from now on, and until when. Gives what it held, and until when it would have.
    pub fn write(&mut self, key: &str, version: Option<Stamp>, until: Duration) -> Span {
        let spans = self.0.entry(key.into()).or_insert_with(|| vec![NEVER_WRITTEN]);
        spans.pop_if(|last| last.from > now());
        let old = spans.pop().expect("a span has begun");
        spans.extend((old.version != version).then_some(Span { until: now(), ..old }));
        spans.push(Span { version, from: if old.version == version { old.from } else { now() }, until });
        spans.extend((until < Duration::MAX).then_some(Span { from: until, ..NEVER_WRITTEN }));
        old
    }

    /// The spans of a key between `time` and now.
    pub fn since(&self, key: &str, time: Duration) -> impl Iterator<Item = &Span> {
        let spans = self.0.get(key).map_or(&[NEVER_WRITTEN][..], Vec::as_slice);
        spans[spans.partition_point(|span| span.until < time)..].iter().take_while(|span| span.from <= now())
    }

    /// The first moment from `time` on at which all these keys held these versions.
    pub fn first_moment(&self, held: &[(&str, Option<Stamp>)], time: Duration) -> Option<Duration> {
        let first = |&(key, version): &(&str, _)| self.since(key, time).find(|span| span.version == version);
        let latest = held.iter().try_fold(time, |latest, held| Some(latest.max(first(held)?.from)))?;
        if latest == time { Some(time) } else { self.first_moment(held, latest) }
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Span)> {
        self.0.iter().flat_map(|(key, spans)| spans.iter().map(move |span| (key.as_str(), span)))
    }
}

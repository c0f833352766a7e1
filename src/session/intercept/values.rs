//! Takes the values of matching keys as they arrive. It holds a large one only if that must be seen whole.

use std::mem;

use super::arrivals::Arrivals;
use super::fills::Fills;
use super::follow_ups::FollowUps;
use super::judge::{Reading, Verdict};
use super::loads::Loads;
use crate::cache::writes::{self, Seen};
use crate::cache::{Patience, Rule};
use crate::command::Effect;
use crate::resp::encode;
use crate::session::context::Context;
use crate::session::memory::LARGE;
use crate::session::replies::Replies;
use crate::telemetry::Outcome;

/// Where values and misses go.
pub struct Outlet<'a> {
    pub arrivals: &'a mut Arrivals,
    pub loads: &'a mut Loads,
    pub fills: &'a mut Fills,
    pub follow_ups: &'a mut FollowUps,
    pub replies: &'a mut Replies,
}

impl Outlet<'_> {
    /// Acts on the verdict for a whole value.
    #[inline]
    pub fn give(&mut self, verdict: Verdict, reply: &[u8], reading: &Reading, cx: &mut Context) {
        match verdict {
            Verdict::AsItIs => cx.pass(self.replies, reply),
            Verdict::Instead(value) => {
                let place = self.replies.reserve();
                self.replies.fill_value(place, value, b"");
            }
            Verdict::Load(fallback) => self.loads.add(reading, fallback, self.replies, cx),
            Verdict::Missing => {
                reading.request.inspect(|request| self.fills.hold(reading.source, request, self.replies));
                self.fills.miss(reading, self.arrivals, cx);
                self.replies.push(reply);
            }
            Verdict::Refresh(stamp) => {
                let (now, Rule { metrics, .. }) = (cx.now.instant, &**reading.rule);
                let reader = self.arrivals.reader(self.arrivals.reader_id(0, 0), now, Patience::None, now);
                reading.rule.builds().inspect(|builds| builds.note_refresh(reading.key, &reader, stamp));
                metrics.builds.inc();
                reading.count(Outcome::Miss);
                self.replies.push(encode::nil(reading.source.resp3));
            }
        }
    }

    /// Follows a GETEX as the write that it also is. Nothing went ahead of it: a doubted value has its guard.
    pub fn note_touch(&mut self, reading: &Reading) {
        if let Some(after) = writes::after(reading.rule, reading.key, Effect::Touch, Seen::NoRecord) {
            self.follow_ups.add(reading.rule, reading.key, after);
        }
    }
}

/// The value that is arriving now.
#[derive(Default)]
pub struct Arriving {
    start: Vec<u8>,
    /// Its start has been judged, and the rest is only passed on.
    passing: bool,
}

impl Arriving {
    pub fn held(&self) -> usize {
        self.start.len()
    }

    /// Takes some bytes of the value. `last` says that they end it.
    pub fn take(
        &mut self,
        (bytes, last): (&[u8], bool),
        reading: &Reading,
        outlet: &mut Outlet,
        cx: &mut Context,
    ) {
        if self.passing {
            self.passing = !last;
            return cx.pass(outlet.replies, bytes);
        }
        if last && self.start.is_empty() {
            return outlet.give(reading.judge(bytes, cx), bytes, reading, cx);
        }
        let became_large = self.start.len() < LARGE && self.start.len() + bytes.len() >= LARGE;
        if became_large
            && !last
            && reading.passes(if self.start.is_empty() { bytes } else { &self.start }, cx)
        {
            self.passing = true;
            outlet.replies.push(&mem::take(&mut self.start));
            return cx.pass(outlet.replies, bytes);
        }
        self.start.extend_from_slice(bytes);
        if last {
            let reply = mem::take(&mut self.start);
            outlet.give(reading.judge(&reply, cx), &reply, reading, cx);
        }
    }
}

//! Takes the values of matching keys as they arrive. It holds a large one only if that must be seen whole.

use std::mem;

use super::judge::{Reading, Verdict};
use super::misses::{Misses, Source};
use crate::session::context::Context;
use crate::session::memory::LARGE;
use crate::session::replies::Replies;

/// Where values go.
pub struct Outlet<'a> {
    pub misses: &'a mut Misses,
    pub replies: &'a mut Replies,
}

impl Outlet<'_> {
    /// Acts on the verdict for a whole value.
    #[inline]
    pub fn give(
        &mut self,
        verdict: Verdict,
        reply: &[u8],
        reading: &Reading,
        source: Source,
        cx: &mut Context,
    ) {
        match verdict {
            Verdict::AsItIs => cx.pass(self.replies, reply),
            Verdict::Instead(value) => {
                let place = self.replies.reserve();
                self.replies.fill_value(place, value, b"");
            }
            Verdict::Miss(fallback) => self.misses.add(reading, fallback, source, self.replies),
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
        source: Source,
        outlet: &mut Outlet,
        cx: &mut Context,
    ) {
        if self.passing {
            self.passing = !last;
            return cx.pass(outlet.replies, bytes);
        }
        if last && self.start.is_empty() {
            return outlet.give(reading.judge(bytes, cx), bytes, reading, source, cx);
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
            outlet.give(reading.judge(&reply, cx), &reply, reading, source, cx);
        }
    }
}

//! What is to be written to a client, in order. A place can be reserved for a reply that comes later.

use std::collections::VecDeque;
use std::mem;

use bytes::{Buf, Bytes};

use super::memory::{Allowance, LARGE};
use crate::resp::encode;
use crate::upstream::Buffer;

/// A reserved place among a client's replies. Later places compare greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

impl Place {
    pub const FIRST: Self = Self(0);
}

impl From<u64> for Place {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Place> for u64 {
    fn from(place: Place) -> Self {
        place.0
    }
}

/// Its three runs of bytes are written one after the other.
#[derive(Default)]
struct Segment {
    /// Nothing from here on can be written yet.
    reserved: bool,
    /// Its head may be written all the same, as far as that has come.
    open: bool,
    head: Vec<u8>,
    /// Other clients may hold these bytes too.
    body: Bytes,
    tail: Vec<u8>,
}

impl Segment {
    /// A filled segment counts its own size too, or a million tiny replies would count for nothing.
    fn private_len(&self) -> usize {
        self.head.len() + self.tail.len() + if self.reserved { 0 } else { size_of::<Self>() }
    }
}

#[derive(Default)]
pub struct Replies {
    /// The bytes that come before all segments. Usually there are no others.
    ready: Buffer,
    segments: VecDeque<Segment>,
    /// The place of the first segment.
    first: u64,
    /// The reserved place that takes what is pushed, if that does not go to the end.
    diverted: Option<Place>,
    /// The sizes of all segments: of their bodies, and of the rest.
    shared_len: usize,
    private_len: usize,
}

impl Replies {
    /// Whether all has been written, and no place is reserved.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.segments.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.private_len() + self.shared_len
    }

    /// The bytes that are held for this client alone.
    #[inline]
    pub fn private_len(&self) -> usize {
        self.ready.len() + self.private_len
    }

    #[inline]
    pub fn has_room(&self, allowance: Allowance) -> bool {
        match self.segments.front() {
            // What is behind an open place cannot be written before more has come for that.
            Some(front) if front.open && front.reserved => self.ready.len() <= allowance.unread,
            Some(front) if front.reserved => self.len() <= allowance.queued,
            _ => self.len() <= allowance.unread,
        }
    }

    /// Whether the client has taken nearly all that comes before this place.
    pub fn is_next(&self, place: Place) -> bool {
        place.0 == self.first && self.ready.len() <= LARGE
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        match (self.segments.back_mut(), self.diverted) {
            (None, _) => self.ready.push(bytes),
            (Some(_), Some(place)) => self.edit(place, |segment| segment.head.extend_from_slice(bytes)),
            (Some(last), None) => {
                last.tail.extend_from_slice(bytes);
                self.private_len += bytes.len();
            }
        }
    }

    /// Adds bytes without copying them, if they are large.
    pub fn push_shared(&mut self, bytes: Bytes) {
        if bytes.len() < LARGE {
            return self.push(&bytes);
        }
        let place = self.reserve();
        self.edit(place, |segment| (segment.reserved, segment.body) = (false, bytes));
    }

    pub fn reserve(&mut self) -> Place {
        self.segments.push_back(Segment { reserved: true, ..Segment::default() });
        Place(self.first + self.segments.len() as u64 - 1)
    }

    /// Has all that is pushed from now on go to a reserved place, or with `None` to the end again.
    pub fn divert(&mut self, place: Option<Place>) {
        self.diverted = place;
    }

    #[inline]
    pub fn is_diverted(&self) -> bool {
        self.diverted.is_some()
    }

    /// Lets the bytes in a reserved place be written as they come.
    pub fn open(&mut self, place: Place) {
        self.edit(place, |segment| segment.open = true);
    }

    /// Drops the bytes in a reserved place, but not those that were pushed behind it.
    pub fn clear(&mut self, place: Place) {
        self.edit(place, |segment| segment.head = Vec::new());
    }

    /// Puts the last bytes in a reserved place.
    pub fn fill(&mut self, place: Place, bytes: &[u8]) {
        if self.is_reserved(place) {
            self.edit(place, |segment| {
                segment.head.extend_from_slice(bytes);
                segment.reserved = false;
            });
        }
    }

    /// Puts a value in a reserved place as a bulk string, followed by `after`.
    pub fn fill_value(&mut self, place: Place, value: Bytes, after: &[u8]) {
        if !self.is_reserved(place) {
            return;
        }
        self.edit(place, |segment| {
            encode::header(&mut segment.head, b'$', value.len());
            segment.tail.splice(..0, b"\r\n".iter().chain(after).copied());
            (segment.reserved, segment.body) = (false, value);
        });
    }

    /// Drops all that lies from the reserved place `start` up to the place `end`.
    pub fn erase(&mut self, start: Place, end: Place) {
        if !self.is_reserved(start) {
            return;
        }
        for place in (start.0..end.0).rev() {
            self.edit(Place(place), |segment| {
                *segment = Segment { reserved: place == start.0, ..Segment::default() }
            });
        }
    }

    /// Drops a reserved place and all that follows it.
    pub fn truncate(&mut self, place: Place) {
        self.erase(place, Place(self.first + self.segments.len() as u64));
        self.fill(place, b"");
    }

    /// The bytes to write next. More may follow once they are written.
    #[inline]
    pub fn unsent(&self) -> &[u8] {
        match self.segments.front() {
            Some(front) if self.ready.is_empty() && !front.reserved => &front.body,
            _ => self.ready.bytes(),
        }
    }

    /// Drops so many bytes from the start of what `unsent` gave.
    #[inline]
    pub fn sent(&mut self, count: usize) {
        match self.segments.front_mut() {
            Some(front) if self.ready.is_empty() => {
                front.body.advance(count);
                self.shared_len -= count;
            }
            _ => self.ready.consume(count),
        }
        // Thousands of clients must not each keep the room of their largest reply.
        if self.ready.capacity() > 2 * LARGE {
            self.ready.release();
        }
        if !self.segments.is_empty() {
            self.advance();
        }
    }

    /// Frees the room that an idle client does not need.
    pub fn release(&mut self) {
        self.ready.release();
        self.segments.shrink_to_fit();
    }

    /// A place that has been dropped is not, so what comes for it later is dropped too.
    fn is_reserved(&self, place: Place) -> bool {
        let index = place.0.checked_sub(self.first);
        index.and_then(|index| self.segments.get(index as usize)).is_some_and(|segment| segment.reserved)
    }

    fn edit(&mut self, place: Place, change: impl FnOnce(&mut Segment)) {
        let index = place.0.checked_sub(self.first);
        let Some(segment) = index.and_then(|index| self.segments.get_mut(index as usize)) else { return };
        self.private_len -= segment.private_len();
        self.shared_len -= segment.body.len();
        change(segment);
        self.private_len += segment.private_len();
        self.shared_len += segment.body.len();
        self.advance();
    }

    /// Joins filled segments to `ready`, so that one write takes many small replies. A large body is written apart.
    fn advance(&mut self) {
        while let Some(front) = self.segments.front_mut().filter(|front| !front.reserved || front.open) {
            self.private_len -= front.head.len();
            self.ready.adopt(mem::take(&mut front.head));
            if front.reserved || front.body.len() >= LARGE || self.ready.len() > 4 * LARGE {
                return;
            }
            self.private_len -= front.private_len();
            self.shared_len -= front.body.len();
            self.ready.push(&front.body);
            self.ready.adopt(mem::take(&mut front.tail));
            self.segments.pop_front();
            self.first += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(replies: &mut Replies) -> String {
        let mut all = Vec::new();
        while !replies.unsent().is_empty() {
            let count = replies.unsent().len().min(5000);
            all.extend_from_slice(&replies.unsent()[..count]);
            replies.sent(count);
        }
        String::from_utf8(all).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn nothing_passes_a_reserved_place() {
        let (mut replies, large) = (Replies::default(), "v".repeat(3 * LARGE));
        replies.push(b"a");
        let first = replies.reserve();
        replies.push(b"c");
        let second = replies.reserve();
        replies.push(b"e");
        replies.fill_value(second, large.clone().into(), b"d");
        assert_eq!(written(&mut replies), "a");
        replies.fill(first, b"b");
        assert_eq!(written(&mut replies), format!("bc${} {large} de", large.len()));
        assert_eq!((replies.is_empty(), replies.len()), (true, 0));
    }

    #[test]
    fn what_comes_for_a_dropped_place_is_not_written() {
        let mut replies = Replies::default();
        let [first, dropped, later] = [(); 3].map(|()| replies.reserve());
        replies.truncate(dropped);
        replies.fill_value(later, "late".into(), b"");
        replies.fill(first, b"a");
        assert_eq!((written(&mut replies), replies.is_empty()), ("a".into(), true));
    }

    #[test]
    fn an_unwritten_reply_can_be_replaced() {
        let mut replies = Replies::default();
        let start = replies.reserve();
        replies.push(b"first element");
        replies.push_shared(vec![0; LARGE].into());
        let end = replies.reserve();
        replies.push(b"next");
        replies.erase(start, end);
        replies.fill(start, b"error ");
        replies.fill(end, b"");
        assert_eq!((written(&mut replies), replies.len()), ("error next".into(), 0));
    }
}

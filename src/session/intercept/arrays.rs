//! Replies to MGET that are being put together.
//!
//! If one key's load fails, the whole reply should be that error. So an array's header is held back until all its
//! elements are there. Only a reply that is too large to hold is begun earlier, and then has the error as an element.

use std::collections::BTreeMap;

use crate::resp::encode;
use crate::session::memory::Allowance;
use crate::session::replies::{Place, Replies};

struct Array {
    /// Its length, until the header has been given to the client.
    length: Option<usize>,
    /// The place behind its last element, once Redis's reply has ended.
    end: Option<Place>,
    /// How many of its elements wait for a value.
    waiting: usize,
    error: Option<Vec<u8>>,
    /// Pushes that must follow it.
    pushes: Vec<u8>,
}

/// Each array is known by the place of its header.
#[derive(Default)]
pub struct Arrays(BTreeMap<Place, Array>);

impl Arrays {
    pub fn begin(&mut self, length: usize, replies: &mut Replies) -> Place {
        let start = replies.reserve();
        self.0.insert(
            start,
            Array { length: Some(length), end: None, waiting: 0, error: None, pushes: Vec::new() },
        );
        start
    }

    pub fn note_missing(&mut self, start: Place) {
        self.0.entry(start).and_modify(|array| array.waiting += 1);
    }

    /// Notes that a missing element has been filled, perhaps with an error, and that this push must follow the array.
    pub fn note_filled(&mut self, start: Place, error: Option<Vec<u8>>, push: &[u8], replies: &mut Replies) {
        self.0.entry(start).and_modify(|array| {
            array.waiting -= 1;
            array.error = array.error.take().or(error);
            array.pushes.extend_from_slice(push);
        });
        self.finish(start, replies);
    }

    /// Notes that Redis's reply has ended.
    pub fn end(&mut self, start: Place, replies: &mut Replies) {
        self.0.entry(start).and_modify(|array| array.end = Some(replies.reserve()));
        self.finish(start, replies);
    }

    /// Begins the array that holds up a client's replies, if no more can be held.
    #[inline]
    pub fn make_room(&mut self, allowance: Allowance, replies: &mut Replies) {
        if let Some(mut first) = self.0.first_entry()
            && replies.is_next(*first.key())
            && !replies.has_room(allowance)
        {
            let start = *first.key();
            first.get_mut().write_header(start, replies);
        }
    }

    fn finish(&mut self, start: Place, replies: &mut Replies) {
        let Some(end) = self.0.get(&start).filter(|array| array.waiting == 0).and_then(|array| array.end)
        else {
            return;
        };
        let Some(mut array) = self.0.remove(&start) else { return };
        match array.error.take().filter(|_| array.length.is_some()) {
            Some(error) => {
                replies.erase(start, end);
                replies.fill(start, &error);
            }
            None => array.write_header(start, replies),
        }
        replies.fill(end, &array.pushes);
    }
}

impl Array {
    fn write_header(&mut self, start: Place, replies: &mut Replies) {
        if let Some(length) = self.length.take() {
            let mut header = Vec::new();
            encode::header(&mut header, b'*', length);
            replies.fill(start, &header);
        }
    }
}

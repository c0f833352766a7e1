//! Makes one reply of the replies to a request's calls.

use std::mem;

use crate::resp::{encode, frame};
use crate::session::router::outcome::Delivery;

/// How short replies are combined. Unless noted, an error from any call is the reply.
#[derive(Debug, Clone, PartialEq)]
pub enum Combine {
    /// They all say the same.
    Same,
    /// The sum of integers, or of the integers at each place of arrays.
    Sum,
    Least,
    /// One that is neither nil nor an error, if there is one. The number picks among them.
    Any(usize),
    /// Confirmations of sharded subscriptions, which each node counts by itself.
    Confirmations,
    /// These bytes take the place of the reply.
    Replace(Vec<u8>),
    /// The proxy made the calls for itself, and the client gets nothing.
    Hidden,
    /// The same for a setting that is repeated on other nodes. An error closes the client.
    Setting,
    /// The same for a subscription that follows its slot. After an error the client gets this notice of its end.
    Resubscription(Vec<u8>),
}

pub enum Merge {
    Short(Short),
    Arrays(Arrays),
}

impl Merge {
    pub fn short(how: Combine) -> Self {
        Self::Short(Short { how, replies: Vec::new() })
    }

    /// Joins arrays. `length` is that of the result, if it is known beforehand.
    pub fn arrays(length: Option<usize>) -> Self {
        let mut arrays = Arrays { has_length: false, held: Vec::new(), started: false, error: None };
        length.inspect(|&length| arrays.set_length(length));
        Self::Arrays(arrays)
    }

    /// How the replies are combined, if they are short.
    pub fn combine(&self) -> Option<&Combine> {
        if let Self::Short(short) = self { Some(&short.how) } else { None }
    }
}

pub struct Short {
    how: Combine,
    replies: Vec<Vec<u8>>,
}

impl Short {
    pub fn add(&mut self, reply: Vec<u8>) {
        self.replies.push(reply);
        // A request may have a million calls, so these are combined as they come.
        if self.replies.len() > 1 && matches!(self.how, Combine::Same | Combine::Sum | Combine::Least) {
            self.replies = vec![self.combined(0)];
        }
    }

    /// What the client gets. `shards` is how many sharded subscriptions it has now.
    pub fn finish(self, shards: u32) -> Option<Delivery> {
        let failed = self.replies.iter().any(|reply| frame::is_error(reply));
        match self.how {
            Combine::Hidden => None,
            Combine::Setting => failed.then(|| {
                // The connection would go on as another user, or in another database, than the client believes.
                tracing::warn!(
                    "closed a client whose AUTH or setting one node took and another refused; do their ACLs differ?"
                );
                Delivery::Lost
            }),
            Combine::Resubscription(notice) => failed.then_some(Delivery::Push(notice)),
            _ => Some(Delivery::Reply(self.combined(shards))),
        }
    }

    fn combined(&self, shards: u32) -> Vec<u8> {
        let replies: Vec<&[u8]> = self.replies.iter().map(Vec::as_slice).collect();
        let (first, mut out) = (replies.first().copied().unwrap_or_default(), Vec::new());
        match (&self.how, replies.iter().find(|reply| frame::is_error(reply))) {
            (Combine::Any(pick), _) => {
                let useful: Vec<_> =
                    replies.iter().filter(|reply| !frame::is_error(reply) && !frame::is_nil(reply)).collect();
                out.extend_from_slice(pick.checked_rem(useful.len()).map_or(first, |index| useful[index]));
            }
            (_, Some(error)) => out.extend_from_slice(error),
            (Combine::Sum, _) => fold(&mut out, &replies, i64::saturating_add),
            (Combine::Least, _) => fold(&mut out, &replies, i64::min),
            (Combine::Confirmations, _) => renumber(&mut out, &replies, shards),
            (Combine::Replace(instead), _) => out.extend_from_slice(instead),
            _ => out.extend_from_slice(first),
        }
        out
    }
}

/// Joins arrays of any size. The result is held back while it is small, so that an error can still take its place.
pub struct Arrays {
    has_length: bool,
    held: Vec<u8>,
    /// Some of the result has been passed on.
    started: bool,
    error: Option<Vec<u8>>,
}

impl Arrays {
    pub fn has_length(&self) -> bool {
        self.has_length
    }

    pub fn set_length(&mut self, length: usize) {
        self.has_length = true;
        encode::header(&mut self.held, b'*', length);
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn add(&mut self, elements: &[u8]) {
        if self.error.is_none() {
            self.held.extend_from_slice(elements);
        }
    }

    /// Takes the error of a call that should have given so many elements. If it is too late to answer with the error
    /// alone, it stands in the place of each of them.
    pub fn fail(&mut self, error: &[u8], elements: u32) {
        if self.started {
            self.held.extend(error.repeat(elements as usize));
        } else {
            self.error.get_or_insert_with(|| error.to_vec());
            self.held = Vec::new();
        }
    }

    /// The bytes to pass on now, if all have come or more than `most` are held.
    pub fn take(&mut self, ended: bool, most: usize) -> Option<Vec<u8>> {
        if self.error.is_some() {
            return self.error.take_if(|_| ended);
        }
        self.started |= ended || self.held.len() > most;
        self.started.then(|| mem::take(&mut self.held))
    }
}

fn fold(out: &mut Vec<u8>, replies: &[&[u8]], combine: fn(i64, i64) -> i64) {
    if let Some(number) = replies.iter().filter_map(|reply| frame::integer(reply)).reduce(combine) {
        return encode::integer(out, number);
    }
    let Some(first) = replies.first() else { return };
    if first[0] != b'*' {
        return out.extend_from_slice(first);
    }
    let length = frame::elements(first).count();
    let mut sources: Vec<_> = replies.iter().map(|reply| frame::elements(reply)).collect();
    encode::header(out, b'*', length);
    for _ in 0..length {
        fold(out, &sources.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>(), combine);
    }
}

/// `total` is the client's count after all. Several nodes answer only when all their subscriptions end.
fn renumber(out: &mut Vec<u8>, replies: &[&[u8]], total: u32) {
    let count = |notice: &[u8]| frame::elements(notice).last().and_then(frame::integer).unwrap_or(0);
    let notices: Vec<&[u8]> = replies.iter().flat_map(|reply| frame::split(reply)).collect();
    let elsewhere = i64::from(total) - notices.last().map_or(0, |last| count(last));
    for (index, notice) in notices.iter().enumerate() {
        let old = frame::elements(notice).last().unwrap_or_default();
        out.extend_from_slice(&notice[..notice.len() - old.len()]);
        encode::integer(
            out,
            if replies.len() > 1 { (notices.len() - 1 - index) as i64 } else { count(notice) + elsewhere },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(how: Combine, replies: &[&str]) -> String {
        let mut short = Short { how, replies: Vec::new() };
        replies.iter().for_each(|reply| short.add(reply.replace(' ', "\r\n").into()));
        String::from_utf8(short.combined(5)).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn numbers_are_combined_place_by_place() {
        assert_eq!(merged(Combine::Sum, &[":1 ", ":4 ", ":2 "]), ":7 ");
        assert_eq!(merged(Combine::Least, &["*2 :1 :0 ", "*2 :1 :1 "]), "*2 :1 :0 ");
        assert_eq!(merged(Combine::Sum, &["*2 $1 c :1 ", "*2 $1 c :2 "]), "*2 $1 c :3 ");
        assert_eq!(merged(Combine::Sum, &[":1 ", "-NOPERM ", ":1 "]), "-NOPERM ");
    }

    #[test]
    fn sharded_subscriptions_are_counted_over_all_nodes() {
        assert_eq!(merged(Combine::Confirmations, &["*2 $1 a :1 *2 $1 b :2 "]), "*2 $1 a :4 *2 $1 b :5 ");
        assert_eq!(merged(Combine::Confirmations, &["*2 $1 a :0 ", "*2 $1 b :0 "]), "*2 $1 a :1 *2 $1 b :0 ");
    }

    #[test]
    fn an_error_replaces_joined_arrays_unless_their_start_has_been_passed_on() {
        for (most, expected) in [(99, "-E\r\n"), (1, "*3\r\n_\r\n-E\r\n-E\r\n")] {
            let Merge::Arrays(mut arrays) = Merge::arrays(Some(3)) else { unreachable!() };
            arrays.add(b"_\r\n");
            let start = arrays.take(false, most).unwrap_or_default();
            arrays.fail(b"-E\r\n", 2);
            assert_eq!([start, arrays.take(true, most).unwrap()].concat(), expected.as_bytes());
        }
    }
}

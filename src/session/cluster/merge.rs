//! Makes one reply of the replies to a request's pieces.

use super::scan::Place;
use super::scatter::Scatter;
use crate::command::Family;
use crate::resp::{encode, frame};
use crate::session::turn::Turn;

/// Unless noted, any piece's error is the reply.
pub enum Merge {
    /// They all say the same.
    Same,
    /// Of integers, or of the integers at each place of arrays.
    Sum,
    Least,
    /// The elements of all.
    Join,
    /// One that is neither nil nor an error, if there is one.
    Any,
    /// For each key of an MGET, the piece whose next element is its value.
    Gather(Vec<u32>),
    Scan(Place),
    /// The replies to MULTI, to the commands and to EXEC, of which the client has had all but the last.
    Exec,
    /// Each node counts only its own sharded subscriptions.
    Confirmations,
    /// Nothing, since the client has had its home's reply. An error closes it.
    Mirror,
    /// Nothing if a subscription could follow its slot, or else this notice of its end.
    Resubscription(Vec<u8>),
}

impl Turn<'_> {
    pub fn merge(&self, scatter: &Scatter) -> Vec<u8> {
        let replies: Vec<&[u8]> =
            scatter.pieces.iter().map(|piece| if piece.extra { &[][..] } else { &piece.reply }).collect();
        let shards =
            || (0..self.client.routes.len()).map(|route| self.subscriptions(route).of(Family::Shards)).sum();
        let mut merged = merge(&scatter.merge, &replies, shards);
        for piece in scatter.pieces.iter().filter(|piece| piece.extra) {
            merged.extend_from_slice(&piece.reply);
        }
        merged
    }
}

/// `replies` has one entry for each piece, which is empty for a piece that does not count.
fn merge(how: &Merge, replies: &[&[u8]], shards: impl FnOnce() -> u32) -> Vec<u8> {
    let given: Vec<&[u8]> = replies.iter().copied().filter(|reply| !reply.is_empty()).collect();
    let first = given.first().copied().unwrap_or_default();
    let mut out = Vec::new();
    match (how, given.iter().find(|reply| frame::is_error(reply))) {
        (Merge::Any, _) => {
            let useful: Vec<_> =
                given.iter().filter(|reply| !frame::is_error(reply) && !frame::is_nil(reply)).collect();
            out.extend_from_slice(fastrand::choice(useful).map_or(first, |reply| reply));
        }
        // EXECABORT would hide why a command was refused, as the client was told QUEUED.
        (Merge::Exec, _) => {
            match (frame::split(first).last(), frame::split(first).find(|reply| frame::is_error(reply))) {
                (Some(last), Some(cause)) if last.starts_with(b"-EXECABORT") && last != cause => {
                    out = [b"-EXECABORT Transaction discarded because of: ", &cause[1..]].concat();
                }
                (last, _) => out.extend_from_slice(last.unwrap_or(first)),
            }
        }
        (Merge::Mirror, _) | (Merge::Resubscription(_), None) => {}
        (Merge::Resubscription(notice), Some(_)) => out.extend_from_slice(notice),
        (_, Some(error)) => out.extend_from_slice(error),
        (Merge::Same, _) => out.extend_from_slice(first),
        (Merge::Sum, _) => fold(&mut out, &given, i64::saturating_add),
        (Merge::Least, _) => fold(&mut out, &given, i64::min),
        (Merge::Join, _) => {
            let elements: Vec<&[u8]> = given.iter().flat_map(|reply| frame::elements(reply)).collect();
            encode::header(&mut out, b'*', elements.len());
            elements.iter().for_each(|element| out.extend_from_slice(element));
        }
        (Merge::Gather(order), _) => {
            let mut sources: Vec<_> = replies.iter().map(|reply| frame::elements(reply)).collect();
            encode::header(&mut out, b'*', order.len());
            for &piece in order {
                out.extend_from_slice(sources[piece as usize].next().unwrap_or(encode::nil(false)));
            }
        }
        (Merge::Scan(place), _) => {
            let mut parts = frame::elements(first);
            let cursor = parts
                .next()
                .and_then(frame::bulk)
                .and_then(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
            let cursor = place.next(cursor.unwrap_or(0));
            encode::header(&mut out, b'*', 2);
            encode::bulk(&mut out, cursor.to_string().as_bytes());
            out.extend_from_slice(parts.next().unwrap_or(b"*0\r\n"));
        }
        (Merge::Confirmations, _) => renumber(&mut out, &given, shards()),
    }
    out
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

    fn merged(how: Merge, replies: &[&str]) -> String {
        let replies: Vec<Vec<u8>> =
            replies.iter().map(|reply| reply.replace(' ', "\r\n").into_bytes()).collect();
        let merged = merge(&how, &replies.iter().map(Vec::as_slice).collect::<Vec<_>>(), || 5);
        String::from_utf8(merged).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn numbers_are_combined_place_by_place() {
        assert_eq!(merged(Merge::Sum, &[":1 ", "", ":2 "]), ":3 ");
        assert_eq!(merged(Merge::Least, &["*2 :1 :0 ", "*2 :1 :1 "]), "*2 :1 :0 ");
        assert_eq!(merged(Merge::Sum, &["*2 $1 c :1 ", "*2 $1 c :2 "]), "*2 $1 c :3 ");
        assert_eq!(merged(Merge::Sum, &[":1 ", "-NOPERM "]), "-NOPERM ");
    }

    #[test]
    fn values_return_to_their_places() {
        assert_eq!(merged(Merge::Gather(vec![0, 1, 0]), &["*2 $1 a _ ", "*1 $1 b "]), "*3 $1 a $1 b _ ");
    }

    #[test]
    fn sharded_subscriptions_are_counted_over_all_nodes() {
        assert_eq!(merged(Merge::Confirmations, &["*2 $1 a :1 *2 $1 b :2 "]), "*2 $1 a :4 *2 $1 b :5 ");
        assert_eq!(merged(Merge::Confirmations, &["*2 $1 a :0 ", "*2 $1 b :0 "]), "*2 $1 a :1 *2 $1 b :0 ");
    }
}

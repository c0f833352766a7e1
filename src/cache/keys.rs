//! The names of the proxy's own keys and messages in Redis. docs/format.md describes what they hold.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::stamp::Guard;
use crate::resp::encode;
use crate::topology::{slot_of, tag_for};

/// What a side key is for. Its letter is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Side {
    /// The lease on a load, or the record of how the last load ended.
    Lease = b'l',
    /// The mark that a key was deleted within `settle`.
    Settle = b's',
    /// The note that a loaded value is in doubt. Unlike a lease, it outlasts a write that leaves the value as it is.
    Doubt = b'd',
    /// The record of a client-filled key's builds.
    Fill = b'f',
}

impl From<Side> for char {
    fn from(side: Side) -> Self {
        (side as u8).into()
    }
}

/// A key that matches a rule, with all that is needed to name its side keys.
#[derive(Debug, Clone)]
pub struct Key {
    prefix: Arc<str>,
    db: u32,
    slot: u16,
    name: Bytes,
}

impl Key {
    pub fn new(prefix: Arc<str>, db: u32, name: Bytes) -> Self {
        Self { prefix, db, slot: slot_of(&name), name }
    }

    pub fn db(&self) -> u32 {
        self.db
    }

    pub fn slot(&self) -> u16 {
        self.slot
    }

    pub fn name(&self) -> &Bytes {
        &self.name
    }

    pub fn side(&self, side: Side) -> Vec<u8> {
        side_key(&self.prefix, self.slot, side.into(), &self.name)
    }

    /// The channel and the message that tell other proxies to look at this key again.
    pub fn wake_up(&self) -> (String, Vec<u8>) {
        let message = [itoa::Buffer::new().format(self.db).as_bytes(), b":", &self.name].concat();
        (wake_channel(&self.prefix), message)
    }
}

pub fn wake_channel(prefix: &str) -> String {
    [prefix, "wake"].concat()
}

/// The channel and the message that tell every proxy of a flush.
pub fn flush_message(prefix: &str) -> (String, &'static str) {
    (wake_channel(prefix), "flush")
}

/// What proxies tell each other.
#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Wake { db: u32, key: &'a [u8] },
    Doubt { guard: Guard, db: u32, key: &'a [u8] },
    Flush,
}

impl<'a> Message<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let mut parts = message.splitn(2, |&byte| byte == b':');
        let words: Vec<&str> = str::from_utf8(parts.next()?).ok()?.split(' ').collect();
        Some(match (&words[..], parts.next()) {
            (["flush"], None) => Self::Flush,
            ([db], Some(key)) => Self::Wake { db: db.parse().ok()?, key },
            (["doubt", id, after, db], Some(key)) => {
                let after = Duration::from_millis(after.parse::<u32>().ok()?.into());
                Self::Doubt { guard: Guard { id: id.parse().ok()?, after }, db: db.parse().ok()?, key }
            }
            _ => return None,
        })
    }
}

/// One of the proxy's own keys, which hashes to `slot`. `purpose` is one of the letters of docs/format.md.
pub fn side_key(prefix: &str, slot: u16, purpose: char, key: &[u8]) -> Vec<u8> {
    with_parts(prefix, slot, purpose, key, |parts| parts.concat())
}

/// Appends the name of a side key as a bulk string, without allocating.
pub fn encode_side_key(out: &mut Vec<u8>, prefix: &str, slot: u16, side: Side, key: &[u8]) {
    with_parts(prefix, slot, side.into(), key, |parts| {
        encode::header(out, b'$', parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(b"\r\n");
    });
}

fn with_parts<T>(prefix: &str, slot: u16, purpose: char, key: &[u8], join: impl FnOnce(&[&[u8]]) -> T) -> T {
    let (mut tag, mut letter) = (itoa::Buffer::new(), [0; 4]);
    let (tag, letter) = (tag.format(tag_for(slot)), purpose.encode_utf8(&mut letter));
    join(&[prefix.as_bytes(), b"{", tag.as_bytes(), b"}", letter.as_bytes(), b":", key])
}

/// The key that a side key belongs to, if the side key shows a load or a build that an invalidation must reach.
pub fn side_key_owner<'a>(prefix: &str, side_key: &'a [u8]) -> Option<&'a [u8]> {
    let tagged = side_key.strip_prefix(prefix.as_bytes())?.strip_prefix(b"{")?;
    let [letter, b':', key @ ..] = &tagged[memchr::memchr(b'}', tagged)? + 1..] else { return None };
    [Side::Lease, Side::Fill].iter().any(|side| *side as u8 == *letter).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_side_key_leads_back_to_its_key_unless_it_is_a_mark() {
        let key = Key::new("p:".into(), 0, "a}l:{b}".into());
        for side in [Side::Lease, Side::Fill] {
            assert_eq!(side_key_owner("p:", &key.side(side)), Some(&key.name()[..]));
        }
        assert_eq!(side_key_owner("p:", &key.side(Side::Settle)), None);
        assert_eq!(side_key_owner("q:", &key.side(Side::Lease)), None);
    }

    #[test]
    fn a_wake_up_message_names_the_database_and_the_key() {
        let (channel, message) = Key::new("p:".into(), 12, "a:1".into()).wake_up();
        assert_eq!(
            (&*channel, Message::parse(&message)),
            ("p:wake", Some(Message::Wake { db: 12, key: b"a:1" }))
        );
        let guard = Guard { id: 7, after: Duration::from_millis(500) };
        assert_eq!(
            Message::parse(b"doubt 7 500 0:a b:1"),
            Some(Message::Doubt { guard, db: 0, key: b"a b:1" })
        );
        assert_eq!(Message::parse(b"check"), None);
    }
}

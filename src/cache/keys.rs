//! The names of the proxy's own keys and messages in Redis. docs/format.md describes what they hold.

use std::sync::Arc;

use bytes::Bytes;

use crate::resp::encode;
use crate::topology::{slot_of, tag_for};

/// What a side key is for. Its letter is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Side {
    /// The lease on a load, or the record of how the last load ended.
    Lease = b'l',
    /// The mark that a key was written within `settle`.
    Settle = b's',
    /// The lease on a client's build.
    Build = b'b',
    /// The old value, while a client builds the new one.
    Copy = b'k',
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

/// The database and the key that a wake-up message names.
pub fn parse_wake_up(message: &[u8]) -> Option<(u32, &[u8])> {
    let colon = memchr::memchr(b':', message)?;
    Some((str::from_utf8(&message[..colon]).ok()?.parse().ok()?, &message[colon + 1..]))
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

/// The key that a side key belongs to, if invalidating that key would remove the side key.
pub fn side_key_owner<'a>(prefix: &str, side_key: &'a [u8]) -> Option<&'a [u8]> {
    let tagged = side_key.strip_prefix(prefix.as_bytes())?.strip_prefix(b"{")?;
    let [letter, b':', key @ ..] = &tagged[memchr::memchr(b'}', tagged)? + 1..] else { return None };
    [Side::Lease, Side::Build, Side::Copy].iter().any(|side| *side as u8 == *letter).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_side_key_leads_back_to_its_key_unless_it_outlives_an_invalidation() {
        let key = Key::new("p:".into(), 0, "a}l:{b}".into());
        for side in [Side::Lease, Side::Build, Side::Copy] {
            assert_eq!(side_key_owner("p:", &key.side(side)), Some(&key.name()[..]));
        }
        assert_eq!(side_key_owner("p:", &key.side(Side::Settle)), None);
        assert_eq!(side_key_owner("q:", &key.side(Side::Lease)), None);
    }

    #[test]
    fn a_wake_up_message_names_the_database_and_the_key() {
        let (channel, message) = Key::new("p:".into(), 12, "a:1".into()).wake_up();
        assert_eq!((&*channel, parse_wake_up(&message)), ("p:wake", Some((12, &b"a:1"[..]))));
        assert_eq!(parse_wake_up(b"check"), None);
    }
}

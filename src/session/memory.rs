//! One budget for what a worker holds of its clients' requests and replies. What does not fit is left in the clients'
//! sockets, or in Redis.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;

/// From this size on, bytes are shared or written at once, since a copy would cost more than a system call.
pub const LARGE: usize = 16 * 1024;
/// A worker that holds more than this is short of memory. It is room for dozens of slow readers at full allowance.
const BUDGET: usize = 16 * 1024 * 1024;
/// Old values are kept for waiting readers only while the shared values take less, so they never make a worker short.
const ROOM_FOR_OLD: usize = BUDGET / 2;
/// Values are told apart by their length and by this many bytes at each end, before all their bytes are compared.
const SAMPLE: usize = 64;

/// How much may be held for one client.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Allowance {
    /// The most that is read from it, or from its connection to Redis, at once.
    pub read: usize,
    /// Replies that the client has not taken.
    pub unread: usize,
    /// Replies that wait for an earlier one, such as a value that is being loaded.
    pub queued: usize,
}

impl Allowance {
    pub const FULL: Self = Self { read: 128 * 1024, unread: 256 * 1024, queued: 4 * 1024 * 1024 };
    /// With this, a thousand clients that read nothing take about 32 MiB.
    pub const SHORT: Self = Self { read: LARGE, unread: LARGE, queued: LARGE };
}

/// A value that counts against the budget for as long as any client waits for it.
struct Counted {
    bytes: Vec<u8>,
    total: Arc<AtomicUsize>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len(), Relaxed);
    }
}

struct Handle(Arc<Counted>);

impl AsRef<[u8]> for Handle {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

#[derive(Default)]
pub struct Memory {
    /// The bytes that clients hold for themselves, and those of the large values that they share.
    private: usize,
    shared: Arc<AtomicUsize>,
    values: HashMap<u64, Weak<Counted>>,
    /// The simulation has too few values to use up the room for old ones.
    #[cfg(test)]
    keeps_nothing: bool,
}

impl Memory {
    #[inline]
    pub fn held(&self) -> usize {
        self.private + self.shared.load(Relaxed)
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.held() > BUDGET
    }

    #[inline]
    pub fn allowance(&self) -> Allowance {
        if self.is_short() { Allowance::SHORT } else { Allowance::FULL }
    }

    /// Notes that a client which held `before` bytes for itself now holds `after`.
    #[inline]
    pub fn recount(&mut self, before: usize, after: usize) {
        self.private = self.private + after - before;
    }

    /// A copy of `bytes`. If they are large, all who hold the same bytes hold the same copy.
    pub fn share(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() < LARGE {
            return Bytes::copy_from_slice(bytes);
        }
        self.find(bytes).unwrap_or_else(|| self.add(bytes))
    }

    /// The same for an old value, which its reader may never need. It is `None` if there is no room for it.
    pub fn keep(&mut self, bytes: &[u8]) -> Option<Bytes> {
        #[cfg(test)]
        if self.keeps_nothing {
            return None;
        }
        self.find(bytes).or_else(|| (self.shared.load(Relaxed) < ROOM_FOR_OLD).then(|| self.add(bytes)))
    }

    #[cfg(test)]
    pub fn keep_nothing(&mut self) {
        self.keeps_nothing = true;
    }

    /// Only large values are looked for among those that are held.
    fn hash(&self, bytes: &[u8]) -> Option<u64> {
        let sample = || (bytes.len(), &bytes[..SAMPLE], &bytes[bytes.len() - SAMPLE..]);
        (bytes.len() >= LARGE).then(|| self.values.hasher().hash_one(sample()))
    }

    fn find(&self, bytes: &[u8]) -> Option<Bytes> {
        let known = self.values.get(&self.hash(bytes)?)?.upgrade()?;
        (known.bytes == bytes).then(|| Bytes::from_owner(Handle(known)))
    }

    fn add(&mut self, bytes: &[u8]) -> Bytes {
        self.shared.fetch_add(bytes.len(), Relaxed);
        let value = Arc::new(Counted { bytes: bytes.to_vec(), total: self.shared.clone() });
        self.values.extend(self.hash(bytes).map(|hash| (hash, Arc::downgrade(&value))));
        Bytes::from_owner(Handle(value))
    }

    /// Forgets the values that no one holds any more.
    pub fn prune(&mut self) {
        self.values.retain(|_, value| value.strong_count() > 0);
        self.values.shrink_to(self.values.len() * 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_held_once_and_counted_until_the_last_holder_lets_go() {
        let (mut memory, mut value) = (Memory::default(), vec![7; BUDGET / 2 + 1]);
        let (first, second) = (memory.share(&value), memory.share(&value));
        assert_eq!((first.as_ptr(), memory.allowance()), (second.as_ptr(), Allowance::FULL));

        value[LARGE] = 8;
        let other = memory.share(&value);
        assert_eq!((other[LARGE], first[LARGE], memory.allowance()), (8, 7, Allowance::SHORT));
        drop((first, other));
        assert_eq!(memory.held(), value.len());
    }

    #[test]
    fn past_the_room_for_old_values_only_one_that_is_held_already_is_kept() {
        let (mut memory, large) = (Memory::default(), vec![7; ROOM_FOR_OLD - 1]);
        let (first, small) = (memory.keep(&large).unwrap(), memory.keep(b"x").unwrap());
        assert_eq!((memory.keep(b"y"), memory.keep(&large[1..])), (None, None));
        assert_eq!(memory.keep(&large).unwrap().as_ptr(), first.as_ptr());
        drop(small);
        assert_eq!(memory.keep(b"y").unwrap(), "y");
    }
}

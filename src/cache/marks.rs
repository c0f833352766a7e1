//! Bounds the marks that one rule's deletes leave in Redis. The oldest makes room.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;

/// So many marks take about 400 KiB of Redis.
const MOST_MARKS: usize = 4096;
const MOST_KEY_BYTES: usize = 512 * 1024;
/// Even with no `settle`, a mark must outlast its delete's way to Redis and back.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

/// How long the mark of a client-filled key lives.
pub fn mark_life(settle: Duration) -> Duration {
    settle.max(SHORTEST_LIFE)
}

/// When each mark ends, and the length of all their keys.
#[derive(Default)]
pub struct Marks(Mutex<(LinkedHashMap<Bytes, Instant>, usize)>);

impl Marks {
    /// Notes a mark, and gives the keys whose marks must be deleted for it.
    pub fn add(&self, key: &[u8], now: Instant, life: Duration) -> Vec<Bytes> {
        let ((ends, key_bytes), mut unmarked) = (&mut *self.0.lock(), Vec::new());
        if ends.insert(Bytes::copy_from_slice(key), now + life).is_none() {
            *key_bytes += key.len();
        }
        while let Some((_, &end)) = ends.front().filter(|_| ends.len() > 1)
            && (end <= now || ends.len() > MOST_MARKS || *key_bytes > MOST_KEY_BYTES)
            && let Some((oldest, _)) = ends.pop_front()
        {
            *key_bytes -= oldest.len();
            unmarked.extend((now < end).then_some(oldest));
        }
        unmarked
    }
}

//! A queue of bytes that gives its memory back.

/// An emptied buffer keeps this much room, so that steady traffic of large values does not allocate.
const KEPT_ROOM: usize = 256 * 1024;
/// A buffer of this size is shrunk before it is freed. Once glibc has freed a large block, it takes all up to that size
/// from its heap, where the holes between them stay resident.
const HUGE: usize = 8 * 1024 * 1024;

#[derive(Debug, Default)]
pub struct Buffer {
    data: Vec<u8>,
    start: usize,
}

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.data[self.start..]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.data.len() - self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
    }

    /// Appends `bytes`, without copying them if nothing is queued.
    pub fn adopt(&mut self, bytes: Vec<u8>) {
        if self.is_empty() && bytes.len() > self.data.capacity() {
            *self = Self { data: bytes, start: 0 };
        } else {
            self.push(&bytes);
        }
    }

    /// Makes room for so many bytes in all, in one step. Growing by steps leaves holes that the allocator keeps.
    pub fn reserve(&mut self, len: usize) {
        self.data.reserve_exact(len.saturating_sub(self.len()));
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        // Moving at most eight times the bytes that were consumed keeps the cost linear, and the waste small.
        if self.start >= self.len() || (self.start > KEPT_ROOM && self.start * 8 >= self.len()) {
            self.data.drain(..self.start);
            self.start = 0;
            if self.data.capacity() > KEPT_ROOM.max(self.data.len() * 4) {
                if self.data.capacity() >= HUGE {
                    self.data.shrink_to(KEPT_ROOM);
                }
                self.data.shrink_to_fit();
            }
        }
    }

    /// How much memory it takes.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.data.capacity()
    }

    /// Frees the room of an empty buffer.
    pub fn release(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}

//! Connections in memory. Like TCP they keep order, hold only so much, and split their bytes anywhere.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use super::chance::one_in;
use crate::upstream::Buffer;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    bytes: Buffer,
    /// How many bytes had been read at the end of each read.
    cuts: Vec<usize>,
    ended: bool,
    reader_gone: bool,
    /// A write has found no room, so the next read wakes the writer.
    was_full: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// One end of a connection. Dropping it closes it, and what it has written can still be read.
pub struct Socket {
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
    capacity: usize,
}

impl Socket {
    /// Each direction holds up to `capacity` bytes.
    pub fn pair(capacity: usize) -> (Self, Self) {
        let (there, back) = (Arc::<Mutex<Pipe>>::default(), Arc::<Mutex<Pipe>>::default());
        let near = Self { incoming: back.clone(), outgoing: there.clone(), capacity };
        (near, Self { incoming: there, outgoing: back, capacity })
    }

    /// Has `waker` woken when bytes or their end arrive, and when there is room again. Nothing is announced twice.
    pub fn register(&self, waker: Waker) {
        self.incoming.lock().reader = Some(waker.clone());
        self.outgoing.lock().writer = Some(waker);
    }

    pub fn is_readable(&self) -> bool {
        let pipe = self.incoming.lock();
        pipe.ended || !pipe.bytes.is_empty()
    }

    /// Takes up to `most` bytes, which may be none. The result is `None` at the end of the input.
    pub fn read(&self, most: usize) -> Option<Vec<u8>> {
        let mut pipe = self.incoming.lock();
        let count = match pipe.bytes.len().min(most) {
            0 => return (!pipe.ended).then(Vec::new),
            count if one_in(8) => fastrand::usize(1..=count),
            count => count,
        };
        let bytes = pipe.bytes.bytes()[..count].to_vec();
        pipe.bytes.consume(count);
        let total = pipe.cuts.last().unwrap_or(&0) + count;
        pipe.cuts.push(total);
        if std::mem::take(&mut pipe.was_full) {
            pipe.writer.iter().for_each(Waker::wake_by_ref);
        }
        Some(bytes)
    }

    /// Says how many bytes were taken. The result is `None` if the other end is closed.
    pub fn write(&self, bytes: &[u8]) -> Option<usize> {
        let mut pipe = self.outgoing.lock();
        if pipe.reader_gone || pipe.ended {
            return None;
        }
        let count = bytes.len().min(self.capacity - pipe.bytes.len());
        pipe.was_full |= count < bytes.len();
        if count > 0 {
            pipe.bytes.push(&bytes[..count]);
            pipe.reader.iter().for_each(Waker::wake_by_ref);
        }
        Some(count)
    }

    /// Writes what fits of `unsent`, and takes that off it. Nothing is kept for an end that is closed.
    pub fn flush(&self, unsent: &mut Buffer) {
        if !unsent.is_empty() {
            unsent.consume(self.write(unsent.bytes()).unwrap_or(unsent.len()));
        }
    }

    /// How many bytes have been written in all.
    pub fn written(&self) -> usize {
        let pipe = self.outgoing.lock();
        pipe.cuts.last().unwrap_or(&0) + pipe.bytes.len()
    }

    /// Whether one of the other end's reads ended after so many of those.
    pub fn was_cut_at(&self, count: usize) -> bool {
        self.outgoing.lock().cuts.binary_search(&count).is_ok()
    }

    /// Tells the other end that no more will come.
    pub fn finish(&self) {
        let mut pipe = self.outgoing.lock();
        if !std::mem::replace(&mut pipe.ended, true) {
            pipe.reader.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.finish();
        let mut pipe = self.incoming.lock();
        pipe.reader_gone = true;
        pipe.writer.iter().for_each(Waker::wake_by_ref);
    }
}

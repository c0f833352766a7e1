//! A few keys that were served from the cache lately, each with a chance in proportion to its reads.

/// More than one, so that a very hot key does not hide all the others.
const DRAWS: usize = 8;
/// A longer key is left out, which bounds the memory.
const LONGEST_KEY: usize = 4096;

#[derive(Debug, Default)]
pub struct KeySample {
    draws: [Vec<u8>; DRAWS],
    reads: u64,
}

impl KeySample {
    /// Adds a read that stands for so many.
    pub fn add(&mut self, key: &[u8], reads: u64) {
        if key.len() > LONGEST_KEY {
            return;
        }
        self.reads += reads;
        for draw in self.draws.iter_mut().filter(|_| fastrand::u64(..self.reads) < reads) {
            key.clone_into(draw);
        }
    }

    /// Each key once, in a random order.
    pub fn into_keys(self) -> Vec<Vec<u8>> {
        let mut keys = if self.reads == 0 { Vec::new() } else { Vec::from(self.draws) };
        keys.sort_unstable();
        keys.dedup();
        fastrand::shuffle(&mut keys);
        keys
    }
}

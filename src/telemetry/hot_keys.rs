//! The most-read keys of a rule, in bounded memory: a Space-Saving sketch over a sample of the reads.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::key_sample::KeySample;

/// Any key with more than 1/64 of the reads is sure to be among this many.
const SLOTS: usize = 64;
/// One read in this many is sampled, which brings the sketch's cost to about a nanosecond a read.
const SAMPLING: u64 = 128;
/// Reads that are all counted after each fade, so that a quiet rule has exact figures.
const EXACT_READS: u32 = 256;
/// As much of a key as a page can show.
pub(super) const KEY_BYTES: usize = 120;
/// A key that has faded below this fraction of one read is dropped.
const FORGOTTEN: f64 = 0.01;
/// 2^64 over the golden ratio. Scatters the sampled reads, which a plain stride would align with a client
/// that cycles through its keys.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Default)]
pub struct HotKeys {
    sampling: AtomicBool,
    sketch: Mutex<Sketch>,
}

#[derive(Debug, Default)]
struct Sketch {
    hasher: RandomState,
    slots: Vec<Slot>,
    total: f64,
    exact_reads: u32,
    hits: KeySample,
}

#[derive(Debug, Default)]
struct Slot {
    hash: u64,
    key: Vec<u8>,
    weight: f64,
    /// The part of `weight` that came from keys that held the slot before.
    inherited: f64,
}

impl HotKeys {
    /// `serial` is any number that goes up by one with each read.
    #[inline]
    pub(super) fn offer(&self, serial: u64, key: &[u8], is_hit: bool) {
        if !self.sampling.load(Relaxed) {
            self.record(key, 1, is_hit);
        } else if serial.wrapping_mul(SCATTER) < u64::MAX / SAMPLING {
            self.record(key, SAMPLING, is_hit);
        }
    }

    #[cold]
    fn record(&self, key: &[u8], weight: u64, is_hit: bool) {
        // Losing a sample is better than making a worker wait.
        let Some(mut sketch) = self.sketch.try_lock() else { return };
        sketch.add(key, weight as f64);
        if is_hit {
            sketch.hits.add(key, weight);
        }
        if weight == 1 {
            sketch.exact_reads += 1;
            self.sampling.store(sketch.exact_reads >= EXACT_READS, Relaxed);
        }
    }

    /// Scales all past reads by `factor`, so that the sketch follows recent traffic.
    pub fn fade(&self, factor: f64) {
        let mut sketch = self.sketch.lock();
        sketch.total *= factor;
        sketch.slots.retain_mut(|slot| {
            slot.weight *= factor;
            slot.inherited *= factor;
            slot.weight >= FORGOTTEN
        });
        sketch.exact_reads = 0;
        self.sampling.store(false, Relaxed);
    }

    /// A few of the keys that were hits since the last call.
    pub fn take_sample(&self) -> Vec<Vec<u8>> {
        // Counting every read again lets a quiet rule have a sample each time.
        self.fade(1.0);
        std::mem::take(&mut self.sketch.lock().hits).into_keys()
    }

    /// Keys with their share of recent reads, hottest first. A long key ends in `…`.
    pub fn top(&self, count: usize) -> Vec<(String, f64)> {
        let sketch = self.sketch.lock();
        let share = |slot: &Slot| (slot.weight - slot.inherited) / sketch.total;
        let mut top: Vec<_> = sketch
            .slots
            .iter()
            .map(|slot| (String::from_utf8_lossy(&slot.key).into_owned(), share(slot)))
            .collect();
        top.sort_by(|a, b| b.1.total_cmp(&a.1));
        top.truncate(count);
        top
    }
}

impl Sketch {
    fn add(&mut self, key: &[u8], weight: f64) {
        self.total += weight;
        let hash = self.hasher.hash_one(key);
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.hash == hash) {
            slot.weight += weight;
            return;
        }
        if self.slots.len() < SLOTS {
            self.slots.push(Slot::default());
        }
        if let Some(slot) = self.slots.iter_mut().min_by(|a, b| a.weight.total_cmp(&b.weight)) {
            (slot.hash, slot.inherited, slot.weight) = (hash, slot.weight, slot.weight + weight);
            slot.key.clear();
            slot.key.extend_from_slice(&key[..key.len().min(KEY_BYTES)]);
            if key.len() > KEY_BYTES {
                slot.key.extend_from_slice("…".as_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_of_many_cold_ones_whatever_its_stride() {
        for stride in [2, 4, 5, 8, 16] {
            let hot = HotKeys::default();
            for serial in 0..200_000 {
                let key = if serial % stride == 1 { "hot".to_owned() } else { format!("cold:{serial}") };
                hot.offer(serial, key.as_bytes(), true);
            }
            let (key, share) = hot.top(1).remove(0);
            assert_eq!(key, "hot");
            assert!((share * stride as f64 - 1.0).abs() < 0.2, "stride {stride}: {share}");
            assert_eq!(hot.top(usize::MAX).len(), SLOTS);
        }
    }

    #[test]
    fn samples_reach_every_part_of_a_long_burst_but_no_miss() {
        fastrand::seed(1);
        let (hot, mut serials) = (HotKeys::default(), 0..);
        let mut sampled = std::collections::BTreeSet::new();
        for _ in 0..20 {
            for (at, serial) in (0..4000).zip(&mut serials) {
                hot.offer(serial, &[(at / 1000) as u8], at / 1000 != 2);
            }
            sampled.extend(hot.take_sample().concat());
        }
        assert_eq!((sampled, hot.take_sample().len()), ([0, 1, 3].into(), 0));
    }

    #[test]
    fn a_quiet_rule_is_exact_and_old_keys_fade() {
        let hot = HotKeys::default();
        for (serial, key) in (0..).zip(["a", "b", "a", "a"]) {
            hot.offer(serial, key.as_bytes(), true);
        }
        assert_eq!(hot.top(5), [("a".to_owned(), 0.75), ("b".to_owned(), 0.25)]);
        hot.fade(0.0);
        hot.offer(4, &[b'x'; 1000], true);
        assert_eq!(hot.top(5), [("x".repeat(KEY_BYTES) + "…", 1.0)]);
    }
}

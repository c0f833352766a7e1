//! Which values a rule's loads have stored. The audit repairs only those, and never one of the application's own.

use std::collections::VecDeque;

use flate2::Crc;
use parking_lot::Mutex;

/// So many fingerprints take 1 MiB, and are searched in well under a millisecond.
const REMEMBERED: usize = 1 << 17;

/// The checksums of a key and of its value. They are part of the stored format.
pub type Fingerprint = u64;

pub fn fingerprint(key: &[u8], value: &[u8]) -> Fingerprint {
    let checksum = |bytes| {
        let mut crc = Crc::new();
        crc.update(bytes);
        u64::from(crc.sum())
    };
    checksum(key) << 32 | checksum(value)
}

/// It keeps nothing until it is first collected from, so a rule that is not audited pays nothing.
#[derive(Default)]
pub struct LoadedValues(Mutex<Option<Latest>>);

#[derive(Default)]
struct Latest {
    /// The newest is first.
    fingerprints: VecDeque<Fingerprint>,
    uncollected: usize,
}

impl LoadedValues {
    /// An empty value stands for absence, and a flood of those must not push the others out.
    pub fn note_stored(&self, key: &[u8], value: &[u8]) {
        if value.is_empty() || self.0.lock().is_none() {
            return;
        }
        let fingerprint = fingerprint(key, value);
        if let Some(latest) = &mut *self.0.lock() {
            latest.fingerprints.truncate(REMEMBERED - 1);
            latest.fingerprints.push_front(fingerprint);
            latest.uncollected += 1;
        }
    }

    pub fn contains(&self, fingerprint: Fingerprint) -> bool {
        self.0.lock().as_ref().is_some_and(|latest| latest.fingerprints.contains(&fingerprint))
    }

    /// The newest of what was stored since the last call.
    pub fn collect(&self, most: usize) -> Vec<Fingerprint> {
        let mut latest = self.0.lock();
        let Latest { fingerprints, uncollected } = latest.get_or_insert_default();
        fingerprints.iter().take(most.min(std::mem::take(uncollected))).copied().collect()
    }
}

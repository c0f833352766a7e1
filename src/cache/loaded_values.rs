//! Which values a rule's loads have stored. The audit repairs only those, and never one of the application's own.

use flate2::Crc;
use parking_lot::Mutex;

/// The audit collects the fingerprints about once a second. Of a faster stream of loads it learns only a part.
const MOST_UNCOLLECTED: usize = 1000;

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

/// It keeps nothing until it is first asked, so a rule that is not audited pays nothing.
#[derive(Default)]
pub struct LoadedValues(Mutex<Option<Vec<Fingerprint>>>);

impl LoadedValues {
    pub fn note_stored(&self, key: &[u8], value: &[u8]) {
        if self.0.lock().as_ref().is_some_and(|noted| noted.len() < MOST_UNCOLLECTED) {
            let fingerprint = fingerprint(key, value);
            self.0.lock().get_or_insert_default().push(fingerprint);
        }
    }

    /// What was stored since the last call.
    #[allow(dead_code, reason = "nothing audits yet")]
    pub fn collect(&self) -> Vec<Fingerprint> {
        self.0.lock().replace(Vec::new()).unwrap_or_default()
    }
}

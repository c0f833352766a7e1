//! The small facts by which flights, records and guards speak of doubt.

use std::time::Duration;

/// A guard that goes by a value's digest comes so long before that value's limit.
const EARLY: Duration = Duration::from_millis(25);

/// A point among the invalidations of one client-filled key. Each begins a new round. Rounds are counted in the key's record, and mean nothing in another record.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stamp {
    /// It is 0 if the key has no record.
    pub record: u64,
    pub round: u64,
}

/// A doubted key must be looked at after this time. The id is the same in all proxies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Guard {
    pub id: u64,
    pub after: Duration,
    /// The start of a loaded value's SHA-1, for the one guard that knows the value by that and not by its record.
    pub digest: Option<u32>,
}

impl Guard {
    /// A second guard for a loaded value. A write deletes the record of the doubt even if it then leaves the value, as a
    /// failed SET NX does. This one comes a little early, while the mark of the delete still stands.
    pub fn by_digest(self, value: &[u8]) -> Self {
        let digest =
            sha1_smol::Sha1::from(value).digest().bytes().first_chunk().copied().map(u32::from_be_bytes);
        Self { id: !self.id, after: self.after.saturating_sub(EARLY), digest }
    }
}

//! The small facts by which flights, records and guards speak of doubt.

use std::time::Duration;

/// A point among the invalidations of one client-filled key. Each begins a new round. Rounds are counted in the key's
/// record, and mean nothing in another record.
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
}

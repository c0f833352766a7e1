//! The W3C trace context of a load, by which its log lines and the origin's can be matched.

use std::fmt;

#[derive(Debug, Clone, Copy)]
pub struct TraceId(u128);

impl TraceId {
    pub fn random() -> Self {
        // An id of all zeros is not valid.
        Self(fastrand::u128(1..))
    }

    /// The `traceparent` header for one request. It is marked as sampled, since a service that follows its
    /// caller's choice would otherwise record no load at all.
    pub fn traceparent(self) -> String {
        format!("00-{self}-{:016x}-01", fastrand::u64(1..))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

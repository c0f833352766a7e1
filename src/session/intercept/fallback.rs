//! The old value that a waiting reader gets if no newer one comes.

use bytes::Bytes;

use crate::cache::LoadFailure;

pub enum Fallback {
    None,
    Held(Bytes),
    /// The worker had no room for it, so it is read again if the load fails.
    InRedis,
    /// The load has failed, and the value is being read again. If it has gone, the reader gets this failure.
    Wanted(LoadFailure),
}

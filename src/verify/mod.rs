//! Compares what Redis holds under a key with what its rule's loader gives, for `herdgate verify` and for the audit.

mod compare;
mod difference;
mod encoding;
mod verifier;

pub use difference::{Difference, Kind, Place};
pub use verifier::{Verifier, VerifyError};

//! Ends the values, remembered absence and loads of a whole rule, or of its keys that have certain captures.

mod clear;
mod scan;
mod selection;

pub use clear::{Options, Progress, clear};
pub use scan::{DEFAULT_RATE, PurgeError, Scan};
pub use selection::Selection;

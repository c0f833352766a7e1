//! Where values come from: HTTP services and SQL databases, and the limits that spare them.

mod admission;
mod batch;
mod breaker;
mod error;
mod guarded;
mod http;
mod loader;
mod sql;
#[cfg(test)]
mod tests;
mod urgency;

pub use error::{LoadError, SetupError};
pub use guarded::Origin;
pub use loader::Loader;
pub use sql::MAX_BATCH;
pub use urgency::Urgency;

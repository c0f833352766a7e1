//! Where values come from: HTTP services and SQL databases, and the limits that spare them.

mod admission;
mod backend;
mod batch;
mod breaker;
mod db;
mod error;
mod http;
mod limits;
mod loader;
mod sql;
mod tally;
#[cfg(test)]
mod tests;
mod timing;
mod trace;
mod urgency;

pub use admission::Unstored;
pub use backend::Origin;
pub use db::{DbError, Rows, mysql, postgres};
pub use error::{LoadError, SetupError};
pub use limits::Reservation;
pub use loader::Loader;
pub use sql::{MAX_BATCH, camel_case, epoch_millis};
pub use urgency::Urgency;

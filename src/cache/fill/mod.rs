//! Rules that the client fills: one reader builds a missing value, the others wait, and an old value does not stay.

pub mod builds;
mod flight;
mod history;
mod ledger;
pub mod record;
mod refreshes;
mod written;

pub use flight::FillFlight;
pub use ledger::Writer;
pub use record::{Operation, Status};
pub use refreshes::Due;
pub use written::Written;

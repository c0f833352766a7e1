//! Rules with a loader: one fetch from the origin for all who wait, in this proxy and in the others.

mod commit;
mod flight;
mod lease;
mod loaded;
mod old_value;
#[cfg(test)]
mod tests;
mod waiters;

pub use flight::{Demand, LoadFlight};
pub use lease::FAILURE_MEMORY;
pub use old_value::OldValue;

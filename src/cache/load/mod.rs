//! Rules with a loader: one fetch from the origin for all who wait, in this proxy and in the others.

pub mod commit;
mod flight;
pub mod lease;
mod loaded;
pub mod pace;
#[cfg(test)]
mod tests;

pub use flight::{Demand, LoadFlight};
pub use lease::FAILURE_MEMORY;

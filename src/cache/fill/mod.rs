//! Rules that the client fills: one reader in the fleet builds a missing value, and the others wait for its write.

mod flight;
mod lease;
mod readers;
#[cfg(test)]
mod tests;

pub use flight::FillFlight;
pub use lease::{EndBuild, UNFILLED_FOR};
pub use readers::ReaderId;

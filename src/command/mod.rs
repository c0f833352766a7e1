//! What a command is: its keys, whether it writes them, and what it does to its connection.

mod effect;
mod keys;
mod kind;
mod live;
mod table;

pub use effect::{Effect, Read};
pub use kind::{Family, Kind};
pub use table::{Command, Table};

#[cfg(test)]
mod tests;

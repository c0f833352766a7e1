//! The protocol of MySQL and MariaDB.

mod channel;
mod connection;
mod connector;
mod login;

pub use connection::{Connection, Prepared};
pub use connector::Connector;

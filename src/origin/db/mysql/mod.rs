//! The protocol of MySQL and MariaDB.

mod channel;
mod connection;
mod connector;
mod login;

pub use connection::Connection;
pub use connector::Connector;

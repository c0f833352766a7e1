//! PostgreSQL's protocol, version 3.

mod channel;
mod connection;
mod connector;
mod login;

pub use connection::{Connection, Envelope};
pub use connector::Connector;

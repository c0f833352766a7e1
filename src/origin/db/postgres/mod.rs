//! PostgreSQL's protocol, version 3.

mod channel;
mod connection;
mod connector;
mod login;

pub use connection::{Connection, Envelope, INTEGERS, Statement};
pub use connector::Connector;

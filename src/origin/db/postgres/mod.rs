//! PostgreSQL's protocol, version 3.

mod connection;
mod connector;
mod login;
mod message;

pub use connection::{Connection, Envelope, INTEGERS, Statement};
pub use connector::Connector;

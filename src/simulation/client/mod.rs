//! The applications: connections that one or several threads use, and that check every reply.

mod connection;
mod judge;
mod request;
mod thread;
mod workload;

pub use connection::run;

//! herdgate, a transparent Redis caching proxy. The product is the binary; this library is not an API.

mod cache;
mod changes;
mod cli;
mod command;
mod config;
mod near;
mod origin;
mod purge;
mod resp;
mod server;
mod session;
#[cfg(test)]
mod simulation;
mod telemetry;
mod topology;
mod upstream;
mod verify;
mod worker;

#[doc(hidden)]
pub use cli::main;

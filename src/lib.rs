//! herdgate, a transparent Redis caching proxy. The product is the binary; this library is not an API.

mod cache;
mod cli;
mod command;
mod config;
mod near;
mod origin;
mod resp;
mod server;
mod session;
mod telemetry;
mod topology;
mod upstream;

#[doc(hidden)]
pub use cli::main;

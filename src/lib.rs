//! herdgate, a transparent Redis caching proxy. The product is the binary; this library is not an API.

mod config;
mod origin;
mod server;
mod telemetry;

//! A miss becomes one fetch from the origin.

mod databases;
mod envelope;
mod expiry;
mod failures;
mod format;
mod leases;
mod misses;
mod pressure;
mod stuck;

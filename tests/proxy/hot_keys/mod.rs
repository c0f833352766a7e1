//! Reads that never reach Redis.

mod merged;
mod near;

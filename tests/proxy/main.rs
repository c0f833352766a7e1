//! The real binary against real servers. `REDIS_SERVER` names the Redis or Valkey program to use.
//! `PROXY_PROGRAM` names another build to run as the proxy, to see a test fail on an older release.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod changes;
mod cli;
mod filling;
mod forwarding;
mod history;
mod hot_keys;
mod layout;
mod loading;
mod operations;
mod origins;
mod topology;
mod writes;

//! Serves clients: each one's state, where its requests go, and the order of its replies.
//!
//! A worker is one thread with one event loop. It never waits for anything but its sockets: whatever takes time
//! (dialling, loading, revoking) runs on tokio and reports through the worker's mailbox.

mod arena;
mod arrivals;
mod client;
mod cluster;
mod dispatch;
mod effects;
mod hub;
mod lanes;
mod loads;
mod losses;
mod mailbox;
mod memo;
mod pace;
mod reads;
mod replies;
mod routes;
#[cfg(target_os = "linux")]
mod scheduling;
mod state;
mod sweep;
mod turn;
mod worker;
mod writes;

pub use client::Newcomer;
pub use hub::Shared;
pub use worker::WorkerHandle;

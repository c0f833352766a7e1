//! Gives sessions their sockets, their clock and their background work.
//!
//! A worker is one thread with one event loop. It never waits for anything but its sockets. Whatever takes time, such
//! as dialling or loading, runs on tokio and reports through the worker's mailbox.

mod event_loop;
mod handle;
mod holds;
mod mailbox;
mod pace;
#[cfg(target_os = "linux")]
mod scheduling;
mod sockets;
mod tasks;

pub use handle::WorkerHandle;
pub use mailbox::Newcomer;
pub use tasks::Shared;

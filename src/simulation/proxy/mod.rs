//! One proxy: the real sessions and cache, with stand-ins for the code that gives them sockets, tasks and time.

mod control;
mod host;
mod instance;
mod mailbox;
mod tasks;
mod waits;
mod worker;

pub use instance::Proxy;

//! One proxy: the real sessions and flights, with stand-ins for the code that gives them sockets, tasks and time.

mod cache;
mod control;
mod instance;
mod mailbox;
mod tasks;
mod worker;

pub use instance::Proxy;

//! Serves clients: each one's state, where its requests go, and the order of its replies.
//!
//! Nothing here does I/O or reads a clock. Bytes or an event, and the time, go into `Sessions`; bytes to write and
//! actions come out. A worker supplies the sockets and carries out the actions.

mod admission;
mod arena;
mod client;
mod connections;
mod context;
mod exchange;
mod expected;
mod freshness;
mod gate;
mod intercept;
mod leaving;
mod memory;
mod messages;
mod opening;
mod permissions;
mod pipeline;
mod replication;
mod replies;
mod router;
mod sessions;
mod sharing;
mod state;
mod uploads;

pub use arena::{ClientId, ConnectionId, Id};
pub use context::{Now, View};
pub use leaving::InputEnd;
pub use memory::Allowance;
pub use messages::{Action, Event, Loss};
pub use opening::Peer;
pub use sessions::{Sessions, TICK};

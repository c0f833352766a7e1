//! Connections to Redis: those that carry clients' requests, and those for the proxy's own commands.

mod buffer;
mod connection;
mod dial;
mod endpoint;
mod error;
mod link;
mod login;
mod multiplexed;
mod node;
mod pool;
mod prober;
mod pubsub;
mod server_id;
mod socket;
mod streams;

pub use buffer::Buffer;
pub use connection::{Connection, Frame, decode};
pub use dial::{Access, Dialer, tune};
pub use endpoint::Obsolete;
pub use error::{CallError, DialError};
pub use link::{Arrival, Link, Mode};
pub use login::{Identity, Login, Opened};
pub use multiplexed::{Asking, Multiplexed};
pub use node::Node;
pub use pool::Purpose;
pub use pubsub::Subscriptions;
pub use server_id::{Comparison, ServerId};
pub use socket::{Socket, Stream};
pub use streams::{Monitor, Subscription};

#[cfg(test)]
mod tests;

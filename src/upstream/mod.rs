//! Connections to Redis: those that carry clients' requests, and those for the proxy's own commands.

mod buffer;
mod control;
mod dial;
mod link;
mod login;
mod node;
mod pubsub;
mod socket;

pub use buffer::Buffer;
pub use control::{CallError, Control, Protocol};
pub use dial::{DialError, Dialer, tune};
pub use link::{Arrival, Link, Mode};
pub use login::{Identity, Login, Opened};
pub use node::Node;
pub use pubsub::Subscriptions;
pub use socket::{Socket, Stream};

#[cfg(test)]
mod tests;

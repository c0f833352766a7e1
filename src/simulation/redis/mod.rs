//! A model of Redis: one server or a Cluster, with the few commands that the clients and the proxy send.

mod connection;
mod keyspace;
mod login;
mod reply;
mod scripts;
mod servers;
mod slots;

pub use connection::connect;
pub use keyspace::keys_of;
pub use login::RESTRICTED_USER;
pub use reply::Reply;
pub use servers::Redis;

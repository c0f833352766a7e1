//! Takes a client's requests to Redis and brings the replies back in order, whether Redis is one server or a Cluster.

mod cluster;
mod either;
mod outcome;
mod route;
mod single;

pub use either::{Added, Router};
pub use outcome::{Consequence, Delivery};
pub use route::Sharing;

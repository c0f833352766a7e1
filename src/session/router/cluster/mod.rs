//! Makes a Cluster look like one Redis. A request becomes calls, each to one node, and their replies are merged.

mod call;
mod calls;
mod describe;
mod merge;
mod plan;
mod queue;
mod redirect;
mod router;
mod routes;
mod scan;
mod split;
mod transaction;

pub use router::Cluster;

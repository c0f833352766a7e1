//! Makes a Cluster look like one Redis: a request becomes pieces, each for one node, whose replies are merged.

mod describe;
mod merge;
mod plan;
mod redirect;
mod scan;
mod scatter;
mod stateful;
mod subscriptions;
mod transaction;

pub use redirect::Progress;
pub use scatter::Scatter;
pub use transaction::Queued;

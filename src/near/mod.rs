//! The near cache: hot values in the proxy's own memory, which Redis's tracking keeps up to date.

mod feed;
mod store;
mod tracking;

pub use feed::Feed;
pub use store::{Near, Version};
pub use tracking::check_tracking;

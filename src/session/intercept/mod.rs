//! What the rules do to a client's reads and writes. No other part of a session looks at rules.
//!
//! `Exchange` calls these in the order of a request's life:
//!
//! 1. [`Arrivals`] numbers the request, and tells pipelines and threads apart.
//! 2. [`Reads`] or [`Writes`] adds what must go to Redis ahead of it, and later takes its reply.
//! 3. A read that missed goes on to [`Loads`] or [`Fills`], and a write to [`FollowUps`], which ask the cache.
//! 4. [`Replays`] sends a read again once its client-filled key has been written.

mod arrays;
mod arrivals;
mod fallback;
mod fills;
mod follow_ups;
mod judge;
mod loads;
mod mget;
mod reads;
mod replays;
mod source;
mod values;
mod writes;
mod written;

pub use arrivals::Arrivals;
pub use fills::Fills;
pub use follow_ups::FollowUps;
pub use loads::Loads;
pub use reads::{ReadPlan, Reads};
pub use replays::Replays;
pub use source::Source;
pub use values::Outlet;
pub use writes::Writes;

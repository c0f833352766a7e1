//! What the rules do to a client's reads and writes. No other part of a session looks at rules.

mod arrays;
mod builds;
mod fallback;
mod follow_ups;
mod judge;
mod mget;
mod misses;
mod reads;
mod rules;
mod values;
mod writes;
mod written;

pub use rules::{Intercept, ReadPlan};

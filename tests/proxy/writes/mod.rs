//! A read sent after a write was acknowledged never gets a value whose load began before that write.

mod kinds;
mod races;
mod settle;

//! The record of what really happened, against which each fetch, write and reply is judged as it happens.
//!
//! A check that fails panics, which ends the run.

mod history;
mod troubles;
mod value;
mod writes;

use std::cell::RefCell;

pub use history::{Floor, History, Stamp};
pub use troubles::{Trouble, Troubles};
pub use value::value;
pub use writes::Writes;

#[derive(Default)]
pub struct Checks {
    pub history: RefCell<History>,
    pub writes: RefCell<Writes>,
    pub troubles: Troubles,
}

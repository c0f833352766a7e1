//! The record of what really happened, against which each fetch, write and reply is judged.
//!
//! A check that fails panics, which ends the run.

mod contents;
mod history;
mod old_values;
mod troubles;
mod value;
mod writes;

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
pub use contents::Contents;
pub use history::{Floor, History, LAG, Stamp};
pub use old_values::{Making, OldValues};
pub use troubles::{Trouble, Troubles};
pub use value::value;
pub use writes::Writes;

#[derive(Default)]
pub struct Checks {
    pub history: RefCell<History>,
    pub contents: RefCell<Contents>,
    pub old_values: RefCell<OldValues>,
    pub writes: RefCell<Writes>,
    pub troubles: Troubles,
}

impl Checks {
    /// Notes what a key holds after a write by a client or by a proxy's own user, and when that expires.
    pub fn note_content(&self, key: &str, content: Option<(Bytes, Duration)>, by_proxy: bool) {
        let version =
            content.as_ref().map(|it| value::version(key, &it.0).expect("a value is stored intact"));
        let until = content.map_or(Duration::MAX, |content| content.1);
        let (old, mut history) =
            (self.contents.borrow_mut().write(key, version, until), self.history.borrow_mut());
        match (version.filter(|_| version != old.version), old.version) {
            (Some(new), _) => history.stored(key, new, until, by_proxy),
            (None, Some(old)) if by_proxy => history.shortened(key, old, &self.troubles),
            _ => {}
        }
    }
}

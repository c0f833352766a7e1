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
    /// Notes any command that Redis runs, other than those of a script.
    pub fn note_command(&self, args: &[Vec<u8>], by_proxy: bool) {
        let (mut old_values, key) = (self.old_values.borrow_mut(), first_key(args));
        match &args[0][..] {
            b"FLUSHALL" => old_values.flushed(),
            b"DEL" if !by_proxy => old_values.deleted(key),
            b"SET" => key.split_once("}s:").into_iter().for_each(|(_, marked)| old_values.deleted(marked)),
            _ => {}
        }
    }

    /// Notes a client's command that Redis refuses.
    pub fn note_refusal(&self, args: &[Vec<u8>]) {
        if let Some((_, key)) = first_key(args).split_once("}l:") {
            self.history.borrow_mut().revocation_refused(key);
        }
    }

    /// Notes what a key holds after a write by a client or by a proxy's own user, and when that expires.
    pub fn note_content(&self, key: &str, content: Option<(Bytes, Duration)>, by_proxy: bool) {
        let version =
            content.as_ref().map(|it| value::version(key, &it.0).expect("a value is stored intact"));
        let until = content.map_or(Duration::MAX, |content| content.1);
        let (old, mut history) =
            (self.contents.borrow_mut().write(key, version, until), self.history.borrow_mut());
        match (version.filter(|_| version != old.version), old.version) {
            (Some(new), _) => {
                history.stored(key, new, until, by_proxy);
                if history.has_slipped(new) {
                    self.old_values.borrow_mut().forget(new);
                }
            }
            (None, Some(old)) if by_proxy => history.shortened(key, old, &self.troubles),
            _ => {}
        }
    }
}

fn first_key(args: &[Vec<u8>]) -> &str {
    args.get(1).and_then(|key| str::from_utf8(key).ok()).unwrap_or_default()
}

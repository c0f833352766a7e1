//! A log of what happens in a run. It is kept only on request, since writing it takes longer than the run.

use std::cell::RefCell;
use std::fmt::{self, Display, Write};

use super::executor::now;

/// Enough for an error, or to tell which key and version a value has.
const SHOWN_BYTES: usize = 96;

thread_local! {
    static LOG: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn note(event: fmt::Arguments) {
    LOG.with_borrow_mut(|log| log.as_mut().map(|log| writeln!(log, "{:.6} {event}", now().as_secs_f64())));
}

/// Gives what `run` gives, and the log of it.
pub fn record<T>(run: impl FnOnce() -> T) -> (T, String) {
    LOG.set(Some(String::new()));
    (run(), LOG.take().unwrap_or_default())
}

/// Shows the start of each of some byte strings.
pub fn brief<T: AsRef<[u8]>>(words: &[T]) -> impl Display {
    fmt::from_fn(move |out| {
        let mut starts = words.iter().map(AsRef::as_ref).map(|word| &word[..word.len().min(SHOWN_BYTES)]);
        starts.try_for_each(|start| write!(out, "{} ", start.escape_ascii()))
    })
}

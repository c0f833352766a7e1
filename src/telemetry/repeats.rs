//! Keeps a failure that hits every request from filling the log.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// Short enough that a lasting fault keeps showing in the log's tail.
pub(super) const WINDOW: Duration = Duration::from_secs(10);
/// Copies of one line in a window. More than one, as an operator may well reload twice in a row.
const MAX_COPIES: u32 = 5;
/// Lines from one statement in a window, which bounds those that differ only by key or client.
const MAX_LINES: u32 = 50;

#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<Identifier, Statement>>>);

/// What one log statement did in this window.
#[derive(Default)]
struct Statement {
    lines: u32,
    /// By the hash of a line's fields.
    copies: HashMap<u64, u32>,
    suppressed: u64,
    message: String,
}

impl Repeats {
    /// Logs how many lines were held back, and lets them through again.
    pub(super) fn end_window(&self) {
        let statements = std::mem::take(&mut *self.0.lock());
        for Statement { suppressed, message, .. } in statements.into_values() {
            if suppressed > 0 {
                // The count must show at every log level that its lines would have.
                if tracing::enabled!(Level::WARN) {
                    tracing::warn!(suppressed, like = message, "repeated log lines were left out");
                } else {
                    tracing::error!(suppressed, like = message, "repeated log lines were left out");
                }
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        // Whoever turns on debugging wants every line.
        if *metadata.level() > Level::INFO || metadata.target() == module_path!() {
            return true;
        }
        let (mut hasher, mut message) = (DefaultHasher::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let text = format!("{value:?}");
            hasher.write(text.as_bytes());
            if field.name() == "message" {
                message = text;
            }
        });
        let mut statements = self.0.lock();
        let statement = statements.entry(metadata.callsite()).or_default();
        if statement.lines < MAX_LINES {
            let copies = statement.copies.entry(hasher.finish()).or_default();
            if *copies < MAX_COPIES {
                *copies += 1;
                statement.lines += 1;
                return true;
            }
        }
        statement.suppressed += 1;
        statement.message = message;
        false
    }
}

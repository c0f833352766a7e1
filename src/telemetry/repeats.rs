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
const LEFT_OUT: &str = "repeated log lines were left out";

#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<Identifier, Statement>>>);

/// What one log statement did in this window.
#[derive(Default)]
struct Statement {
    lines: u32,
    /// By the hash of a line's fields.
    copies: HashMap<u64, u32>,
    suppressed: u64,
    /// The level and message of the last line that was held back.
    last_suppressed: Option<(Level, String)>,
}

impl Repeats {
    /// Logs how many lines were held back, and lets them through again.
    pub(super) fn end_window(&self) {
        let statements = std::mem::take(&mut *self.0.lock());
        for Statement { suppressed, last_suppressed, .. } in statements.into_values() {
            // The count has the level of the lines that it stands for.
            match last_suppressed {
                None => {}
                Some((Level::ERROR, like)) => tracing::error!(suppressed, like, "{LEFT_OUT}"),
                Some((Level::WARN, like)) => tracing::warn!(suppressed, like, "{LEFT_OUT}"),
                Some((_, like)) => tracing::info!(suppressed, like, "{LEFT_OUT}"),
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
            // A duration differs every time, and would make each repeat look new.
            if field.name() != "duration_ms" {
                hasher.write(text.as_bytes());
            }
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
        statement.last_suppressed = Some((*metadata.level(), message));
        false
    }
}

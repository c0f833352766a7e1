//! What a long command shows on standard error while it works, and how a signal stops it.

use std::fmt::Display;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::output::note;
use super::{Failure, Interrupted};

/// Often enough for a line on a terminal to look alive.
const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// Between lines of progress in a log, which cannot be redrawn.
const LOG_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct StatusLine(ProgressBar);

impl StatusLine {
    pub fn new() -> Self {
        Self(ProgressBar::new_spinner())
    }

    /// Prints a line that stays, above the one that is redrawn.
    pub fn note(&self, line: impl Display) {
        self.0.suspend(|| note(line));
    }

    /// Shows `status` until `work` ends. Ctrl-C or SIGTERM drops the work and gives `Interrupted`.
    pub async fn show_during<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
        status: impl Fn() -> String,
    ) -> Result<T, Failure> {
        let interrupted = Interrupted::listen()?;
        let result = tokio::select! {
            result = work => result,
            signal = interrupted => Err(signal.into()),
            never = self.keep_showing(status) => match never {},
        };
        self.0.finish_and_clear();
        result
    }

    async fn keep_showing(&self, status: impl Fn() -> String) -> std::convert::Infallible {
        let period = if self.0.is_hidden() { LOG_EVERY } else { REDRAW_EVERY };
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            if self.0.is_hidden() {
                note(format_args!("so far {}", status()));
            } else {
                self.0.set_message(status());
                self.0.tick();
            }
        }
    }
}

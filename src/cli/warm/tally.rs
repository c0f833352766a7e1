//! Counts how the keys fared, and reports failures as they happen.

use std::time::Instant;

use indicatif::HumanCount;
use parking_lot::Mutex;

use crate::cache::Answer;
use crate::cli::Failure;
use crate::cli::output::{count, elapsed, printable};
use crate::cli::progress::StatusLine;
use crate::telemetry::Outcome;

/// An origin that is down fails every key alike, and more lines would bury the first.
const MOST_REPORTS: usize = 100;
/// A write can cost one key its store. So many in a row mean that Redis is full, read-only or gone.
const MOST_UNSTORED: usize = 100;

pub struct Tally {
    status: StatusLine,
    began: Instant,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    loaded: usize,
    fresh: usize,
    absent: usize,
    failed: usize,
    expected: Option<usize>,
    unstored_in_a_row: usize,
    closed: bool,
}

impl Tally {
    pub fn new(status: StatusLine) -> Self {
        Self { status, began: Instant::now(), counts: Mutex::default() }
    }

    pub fn expect(&self, keys: Option<usize>) {
        self.counts.lock().expected = keys;
    }

    pub fn record(&self, key: &[u8], answer: Answer) {
        let mut counts = self.counts.lock();
        let cause = match &answer {
            Answer::Absent | Answer::Value { outcome: Outcome::Absent, .. } => return counts.absent += 1,
            Answer::Value { stored: true, outcome: Outcome::Loaded, .. } => {
                counts.unstored_in_a_row = 0;
                return counts.loaded += 1;
            }
            Answer::Value { stored: true, .. } => return counts.fresh += 1,
            Answer::Value { stored: false, .. } => {
                counts.unstored_in_a_row += 1;
                "loaded but not stored: Redis did not take the value, or the key keeps being written"
            }
            Answer::Failed(cause) => &cause.to_string(),
            Answer::Waiting | Answer::Written | Answer::Build | Answer::Nil(_) => "its rule has no loader",
        };
        drop(counts);
        self.fail(format!("{}: {cause}", printable(key)));
    }

    pub fn fail(&self, cause: String) {
        let mut counts = self.counts.lock();
        counts.failed += 1;
        match counts.failed {
            // The loads that an interruption cancels have not failed.
            _ if counts.closed => {}
            ..=MOST_REPORTS => self.status.note(format_args!("failed: {cause}")),
            failed if failed == MOST_REPORTS + 1 => self.status.note("further failures are only counted"),
            _ => {}
        }
    }

    pub fn check_redis(&self) -> Result<(), Failure> {
        if self.counts.lock().unstored_in_a_row < MOST_UNSTORED {
            return Ok(());
        }
        Err("Redis takes no more values, so warming stopped to spare the origin; it may be full or away"
            .into())
    }

    pub fn summary(&self) -> String {
        self.line(&self.counts.lock())
    }

    /// The last line, and how many keys failed.
    pub fn close(&self) -> (String, usize) {
        let mut counts = self.counts.lock();
        counts.closed = true;
        (self.line(&counts), counts.failed)
    }

    fn line(&self, counts: &Counts) -> String {
        let parts = [counts.loaded, counts.fresh, counts.absent, counts.failed];
        let done = parts.iter().sum();
        let keys = match counts.expected {
            Some(all) if all != done => format!("{} of {}", HumanCount(done as u64), count(all, "key")),
            _ => count(done, "key"),
        };
        let [loaded, fresh, absent, failed] = parts.map(|part| HumanCount(part as u64));
        let time = elapsed(self.began.elapsed());
        format!("{keys} in {time}: {loaded} loaded, {fresh} already fresh, {absent} absent, {failed} failed")
    }
}

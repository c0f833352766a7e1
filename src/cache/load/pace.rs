//! How long a rule's fetches take, and so when one is overdue and when its origin is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A fetch is overdue at so many times the rule's slow ones, and never sooner than this.
const OVERDUE_TIMES: u32 = 4;
const SHORTEST_OVERDUE: Duration = Duration::from_millis(800);
/// Each quicker fetch takes this part off the estimate.
const DECAY: u32 = 32;
/// One overdue key may be a locked row. So many are a stuck origin.
const STUCK_KEYS: usize = 2;

#[derive(Default)]
pub struct Pace(Mutex<Learned>);

#[derive(Default)]
struct Learned {
    /// How long a slow fetch takes, with its time in the origin's queue.
    slow: Option<Duration>,
    /// When an overdue fetch last raised that.
    raised: Option<Instant>,
    /// Each flight that became overdue since a fetch last ended in time holds a copy of this.
    overdue: Arc<()>,
}

impl Learned {
    fn limit(&self) -> Option<Duration> {
        self.slow.map(|slow| (slow * OVERDUE_TIMES).max(SHORTEST_OVERDUE))
    }
}

impl Pace {
    /// The age at which a fetch is overdue, once one has been seen, and whether the origin is stuck.
    pub fn limit(&self) -> Option<(Duration, bool)> {
        let learned = self.0.lock();
        Some((learned.limit()?, Arc::strong_count(&learned.overdue) > STUCK_KEYS))
    }

    /// Counts a flight as overdue until the result is dropped.
    pub fn count_overdue(&self) -> Arc<()> {
        self.0.lock().overdue.clone()
    }

    /// Notes a fetch that succeeded.
    pub fn note_fetch(&self, began: Instant, now: Instant) {
        let (mut learned, took) = (self.0.lock(), now - began);
        match learned.limit().filter(|limit| took > *limit) {
            // The origin may have become slower for good. The many fetches that one lock held up count once.
            Some(limit) if learned.raised.is_none_or(|raised| raised <= began) => {
                (learned.slow, learned.raised) = (Some(limit / 2), Some(now));
            }
            Some(_) => {}
            None => {
                learned.slow = Some(learned.slow.map_or(took, |slow| took.max(slow - slow / DECAY)));
                if Arc::strong_count(&learned.overdue) > 1 {
                    learned.overdue = Arc::default();
                }
            }
        }
    }
}

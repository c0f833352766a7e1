//! How long a rule's fetches take, and so when one is overdue and when its origin is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A fetch is overdue at so many times the rule's slow ones, and never sooner than this.
const OVERDUE_TIMES: u32 = 4;
const SHORTEST_OVERDUE: Duration = Duration::from_millis(800);
/// Nor later than this, unless fetches take over half of it.
const USUAL_OVERDUE: Duration = Duration::from_secs(1);
/// While one fetch is overdue, another is as soon as it is slower than the slow ones, but never sooner than this. The
/// requests that the first has held up reach the next key only now, and must not be held up as long again.
const SHORTEST_SECOND: Duration = Duration::from_millis(250);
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
    /// When an overdue fetch last ended, and whether one that began after that has ended in time.
    overdue_ended: Option<Instant>,
    recovered: bool,
    /// Each flight that became overdue since a fetch last ended in time holds a copy of this.
    overdue: Arc<()>,
}

impl Learned {
    fn limit(&self) -> Option<Duration> {
        self.slow.map(|slow| (slow * OVERDUE_TIMES).clamp(SHORTEST_OVERDUE, USUAL_OVERDUE.max(slow * 2)))
    }
}

impl Pace {
    /// The age at which a fetch is overdue, once one has been seen, and whether the origin is stuck.
    pub fn limit(&self) -> Option<(Duration, bool)> {
        let learned = self.0.lock();
        let overdue = Arc::strong_count(&learned.overdue) - 1;
        let limit =
            if overdue > 0 { (learned.slow? * 5 / 4).max(SHORTEST_SECOND) } else { learned.limit()? };
        Some((limit, overdue >= STUCK_KEYS))
    }

    /// Counts a flight as overdue until the result is dropped.
    pub fn count_overdue(&self) -> Arc<()> {
        self.0.lock().overdue.clone()
    }

    /// Notes a fetch that succeeded.
    pub fn note_fetch(&self, began: Instant, now: Instant) {
        let (mut learned, took) = (self.0.lock(), now - began);
        let is_overdue = learned.limit().is_some_and(|limit| took > limit);
        let follows_overdue = learned.overdue_ended.map(|ended| ended <= began);
        if is_overdue {
            // One that began after the last had ended shows an origin that has become slower, and not one long lock.
            if follows_overdue == Some(true) && !learned.recovered {
                learned.slow = learned.limit();
            }
            (learned.overdue_ended, learned.recovered) = (Some(now), false);
            return;
        }
        // A fetch that shared a part of its time with an overdue one may have waited for the same lock.
        if Arc::strong_count(&learned.overdue) > 1 {
            learned.overdue = Arc::default();
            learned.overdue_ended = Some(now);
        } else if follows_overdue != Some(false) {
            learned.slow = Some(learned.slow.map_or(took, |slow| took.max(slow - slow / DECAY)));
            learned.recovered = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_teaches_nothing_but_an_origin_that_stays_slow_does() {
        let (pace, start) = (Pace::default(), Instant::now());
        let limit_after = |fetches: &[(u64, u64)]| {
            let at = |millis| start + Duration::from_millis(millis);
            fetches.iter().for_each(|&(began, ended)| pace.note_fetch(at(began), at(ended)));
            pace.limit().unwrap().0.as_millis()
        };
        assert_eq!(limit_after(&[(0, 300)]), 1000);
        assert_eq!(limit_after(&[(1000, 5000), (2000, 5000), (4100, 5000), (6000, 6300)]), 1000);
        assert_eq!(limit_after(&[(7000, 9000), (9000, 11_000)]), 2000);
    }
}

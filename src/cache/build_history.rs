//! What a proxy has learned of the builds of one rule that the client fills: how long they take, and whether waiting
//! for them pays.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use humantime::format_duration;
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::telemetry::RuleMetrics;

/// A refresh may begin so many builds before the value's end, so that a slow build still ends in time.
const BUILDS_IN_WINDOW: u32 = 3;
/// However quick the build, a key that is read a few times a second must be read within the window.
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// Each quicker build takes this part off the estimate. A rule's keys differ, and the window must suit the slow ones.
const DECAY: u32 = 8;
/// So many builds in a row that readers wait for in vain stop the waiting. Rows that do not exist cause a few.
const MOST_VAIN_WAITS: u32 = 5;
/// The first pause, in times `fill_timeout`. Trying again costs one time-out, so at most a tenth of the time is lost.
const FIRST_PAUSE: u32 = 10;
/// Each pause is twice the last, so many times.
const MOST_DOUBLINGS: u32 = 5;

pub struct BuildHistory {
    rule: String,
    fill_timeout: Duration,
    metrics: Arc<RuleMetrics>,
    /// How long a slow build takes. Zero before the first.
    build_micros: AtomicU64,
    patience: Mutex<Patience>,
}

#[derive(Default)]
struct Patience {
    vain_waits: u32,
    paused_until: Option<Instant>,
}

impl BuildHistory {
    pub fn new(rule: String, fill_timeout: Duration, metrics: Arc<RuleMetrics>) -> Self {
        metrics.fill_paused.set(0);
        Self { rule, fill_timeout, metrics, build_micros: AtomicU64::new(0), patience: Mutex::default() }
    }

    pub fn fill_timeout(&self) -> Duration {
        self.fill_timeout
    }

    /// Until it has seen a build, the proxy takes the operator's time-out to be twice what one needs.
    #[inline]
    pub fn refresh_window(&self) -> Duration {
        window_for(match self.build_micros.load(Relaxed) {
            0 => self.fill_timeout / 2,
            micros => Duration::from_micros(micros),
        })
    }

    /// The most that [`Self::refresh_window`] can be, in any proxy.
    pub fn longest_window(&self) -> Duration {
        window_for(self.fill_timeout)
    }

    pub fn note_build(&self, took: Duration) {
        self.metrics.built(took);
        let (old, new) = (self.build_micros.load(Relaxed), took.min(self.fill_timeout).as_micros() as u64);
        self.build_micros.store(new.max(old - old / u64::from(DECAY)).max(1), Relaxed);
    }

    /// Notes that a key was written while a build was under way.
    pub fn note_filled(&self) {
        let mut patience = self.patience.lock();
        // An application that reads twice before it builds does write its keys while nobody is held.
        if patience.paused_until.is_none() {
            patience.vain_waits = 0;
        }
    }

    /// Notes that readers waited for a build until its time was up.
    pub fn note_vain_wait(&self, now: Instant) {
        let mut patience = self.patience.lock();
        if patience.paused_until.is_some() {
            return;
        }
        patience.vain_waits = patience.vain_waits.saturating_add(1);
        let Some(pauses) = patience.vain_waits.checked_sub(MOST_VAIN_WAITS) else { return };
        let pause = self.fill_timeout * (FIRST_PAUSE << pauses.min(MOST_DOUBLINGS));
        patience.paused_until = Some(now + pause);
        self.metrics.fill_paused.set(1);
        warn!(
            rule = self.rule,
            "the rule holds no readers for {}, as {} builds in a row were not written within fill_timeout ({}). \
             Either builds take longer than that, or the application reads a key twice before it builds, or it \
             does not store what it fails to find",
            format_duration(pause),
            patience.vain_waits,
            format_duration(self.fill_timeout),
        );
    }

    /// Whether readers wait for builds now.
    pub fn holds_readers(&self, now: Instant) -> bool {
        let mut patience = self.patience.lock();
        if patience.paused_until.take_if(|until| *until <= now).is_some() {
            self.metrics.fill_paused.set(0);
            info!(rule = self.rule, "the rule holds readers again");
        }
        patience.paused_until.is_none()
    }
}

fn window_for(build: Duration) -> Duration {
    (build * BUILDS_IN_WINDOW).max(SHORTEST_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn history() -> BuildHistory {
        BuildHistory::new("page".into(), SECOND * 2, Arc::default())
    }

    #[test]
    fn the_window_follows_a_slow_build_at_once_and_quick_ones_by_degrees() {
        let history = history();
        let after = |millis| {
            history.note_build(Duration::from_millis(millis));
            history.refresh_window().as_millis()
        };
        assert_eq!(history.refresh_window(), SECOND * 3);
        assert_eq!([after(1), after(800), after(1), after(9000)], [500, 2400, 2100, 6000]);
        assert_eq!(history.longest_window(), SECOND * 6);
    }

    #[test]
    fn vain_waits_in_a_row_pause_the_rule_for_longer_each_time() {
        let (history, start) = (history(), Instant::now());
        let holds_at = |seconds: [u32; 2]| seconds.map(|time| history.holds_readers(start + SECOND * time));
        for _ in 0..2 {
            history.note_filled();
            (1..MOST_VAIN_WAITS).for_each(|_| history.note_vain_wait(start));
            assert!(history.holds_readers(start));
        }
        history.note_vain_wait(start);
        history.note_filled();
        assert_eq!(holds_at([19, 20]), [false, true]);
        history.note_vain_wait(start + SECOND * 20);
        assert_eq!(holds_at([59, 60]), [false, true]);
        history.note_filled();
        history.note_vain_wait(start + SECOND * 60);
        assert_eq!(holds_at([60, 61]), [true, true]);
    }
}

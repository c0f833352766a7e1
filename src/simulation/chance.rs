//! Random choices. They all draw on the thread's generator, which `executor::run` seeds.

use std::ops::Range;
use std::time::Duration;

pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_micros(fastrand::u64(range.start * 1000..range.end * 1000))
}

/// The time that a message takes to be noticed. Now and then it is long enough for many others to overtake it.
pub fn latency() -> Duration {
    if one_in(40) { millis(1..6) } else { Duration::from_micros(fastrand::u64(20..300)) }
}

//! Tells Linux whether a worker that wakes should take the CPU from whoever has it.
//!
//! A busy worker that does so interrupts its own clients, or Redis, for every few requests. As `SCHED_BATCH` it has
//! the same share of the CPU, waits for its turn, and finds a larger batch.

use thread_priority::{
    NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy, set_thread_priority_and_policy,
    thread_native_id,
};
use tracing::debug;

/// As `/proc` shows them.
const NORMAL: (i32, i32) = (0, 0);
const BATCH: (i32, i32) = (0, 3);

/// A thread to which the operator gave a niceness or a policy is left alone.
#[cold]
pub fn set_batch(batch: bool) {
    let (from, to) = if batch {
        (NORMAL, NormalThreadSchedulePolicy::Batch)
    } else {
        (BATCH, NormalThreadSchedulePolicy::Other)
    };
    if niceness_and_policy() == Some(from)
        && let Err(error) = set(to)
    {
        debug!("cannot change the worker's scheduling policy: {error}");
    }
}

fn set(policy: NormalThreadSchedulePolicy) -> Result<(), thread_priority::Error> {
    let niceness = ThreadPriority::Os(Default::default());
    set_thread_priority_and_policy(thread_native_id(), niceness, ThreadSchedulePolicy::Normal(policy))
}

/// Fields 19 and 41 in proc_pid_stat(5). The name, which is field 2, may hold spaces.
fn niceness_and_policy() -> Option<(i32, i32)> {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
    let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok();
    field(19).zip(field(41))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_with_default_scheduling_is_switched() {
        let switched = || {
            [true, false].map(|batch| {
                set_batch(batch);
                niceness_and_policy().unwrap()
            })
        };
        let own_thread = std::thread::spawn(move || {
            // The tests may themselves be run under `nice`.
            let start = niceness_and_policy().unwrap();
            assert_eq!(switched(), if start == NORMAL { [BATCH, NORMAL] } else { [start; 2] });
            thread_priority::set_current_thread_priority(ThreadPriority::Min).unwrap();
            assert_eq!(switched(), [(19, 0); 2]);
        });
        own_thread.join().unwrap();
    }
}

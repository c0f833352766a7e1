//! Decides when the stale values that audits found are reason enough to clear their rule.

use std::time::{Duration, Instant};

use super::register::audit_key;
use crate::cache::{self, Rule, Script};
use crate::topology::Topology;
use crate::upstream::{CallError, Purpose};

/// So many different keys, found stale within [`WINDOW`], suggest that keys which are not audited are stale too.
const SEVERAL: usize = 3;
const WINDOW: Duration = Duration::from_secs(600);
/// A clearing cures a restored dump, but not a table that `invalidate` lacks. So the pause after one doubles between these.
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
/// The last clearing has helped if no other is wanted for so long after its pause.
const PROBATION: Duration = Duration::from_secs(3600);

static PAUSE: Script = Script::new(
    "local shortest, longest, probation = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
    if redis.call('PTTL', KEYS[1]) > probation then return 0 end
    local pause = math.min(math.max(2 * (tonumber(redis.call('GET', KEYS[1])) or 0), shortest), longest)
    redis.call('SET', KEYS[1], pause, 'PX', pause + probation)
    return 1",
);

/// The last few keys of one rule that this proxy found stale.
#[derive(Default)]
pub struct Findings(Vec<(Vec<u8>, Instant)>);

impl Findings {
    /// Returns whether there are several now. They are then forgotten.
    pub fn add(&mut self, key: Vec<u8>, now: Instant) -> bool {
        self.0.retain(|(other, found)| *other != key && now - *found < WINDOW);
        self.0.push((key, now));
        let are_several = self.0.len() == SEVERAL;
        if are_several {
            self.0.clear();
        }
        are_several
    }
}

/// Whether the pause after the rule's last clearing is over. If so, the next begins. All proxies share it.
pub async fn may_clear(topology: &Topology, rule: &Rule) -> Result<bool, CallError> {
    let (slot, name) = audit_key(rule, "pause");
    let times = [SHORTEST_PAUSE, LONGEST_PAUSE, PROBATION].map(|time| time.as_millis() as u64);
    cache::send(topology, &PAUSE.call(Purpose::Scan, rule.config.db, slot, &[&name], &times[..])).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_keys_that_were_found_lately_are_several() {
        let (mut findings, start) = (Findings::default(), Instant::now());
        let found = [("a", 0), ("b", 5), ("b", 6), ("c", 10), ("d", 11), ("e", 11)];
        let are_several =
            found.map(|(key, minute)| findings.add(key.into(), start + Duration::from_secs(minute * 60)));
        assert_eq!(are_several, [false, false, false, false, true, false]);
    }
}

//! Decides when a hot string is built again, before it expires. Its key stays in place, and one reader gets nil.
//!
//! Only the proxy that saw a value's fill plans its refresh, so a read needs no PTTL.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use quick_cache::UnitWeighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use crate::cache::stamp::Stamp;

/// About 1 MiB. When there are more, the plans of the keys that are read least are dropped.
const MOST_PLANS: usize = 8192;
/// A refresh may begin so many builds before the value's end, so that a slow build still ends in time.
const BUILDS_IN_WINDOW: u32 = 3;
/// However quick the build, a key that is read a few times a second must be read within the window.
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// A TTL that differs by more than this from the one that was seen belongs to another value.
const TOLERANCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Plan {
    from: Instant,
    expires: Instant,
    build: Duration,
    stage: PlanStage,
}

#[derive(Clone, Copy)]
enum PlanStage {
    /// The key was missing, and no write of it has come through this proxy.
    Unfilled,
    /// The key has been read so often since `from`.
    Counting(u32),
    /// Redis is being asked to count a nil.
    Claiming,
    /// It has, and the next reader gets that nil.
    Claimed(Stamp),
}

/// What a hit leads to.
#[derive(Debug, PartialEq)]
pub enum Due {
    Nothing,
    /// The key was filled in another way, which its record may not know. It would take the key for one that nobody fills.
    Look,
    /// The refresh is to be claimed, if the key's PTTL is between these.
    Claim(Duration, Duration),
    /// The reader gets nil.
    Nil(Stamp),
}

/// Keys are known by a hash of 64 bits.
pub struct Refreshes(Cache<u64, Plan, UnitWeighter, foldhash::fast::FixedState>);

impl Default for Refreshes {
    fn default() -> Self {
        Self(Cache::with(
            MOST_PLANS,
            MOST_PLANS as u64,
            UnitWeighter,
            Default::default(),
            DefaultLifecycle::default(),
        ))
    }
}

#[inline]
fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

pub fn window(build: Duration) -> Duration {
    (build * BUILDS_IN_WINDOW).max(SHORTEST_WINDOW)
}

impl Refreshes {
    /// Notes a value that answered a miss. It is left alone for half its life, or it would be built without pause.
    pub fn plan(&self, key: &[u8], life: Duration, build: Duration, now: Instant) {
        let Some(expires) = now.checked_add(life) else { return };
        let from = expires - window(build).min(life / 2);
        self.0.insert(hash(key), Plan { from, expires, build, stage: PlanStage::Counting(0) });
    }

    /// Notes that a build begins, whose write may come within this time.
    pub fn expect(&self, key: &[u8], within: Duration, now: Instant) {
        self.0.insert(
            hash(key),
            Plan { from: now, expires: now + within, build: Duration::ZERO, stage: PlanStage::Unfilled },
        );
    }

    #[inline]
    pub fn forget(&self, key: &[u8]) {
        if self.0.contains_key(&hash(key)) {
            self.0.remove(&hash(key));
        }
    }

    /// Whether a read now may get nil, so that its value must not be passed on as it arrives.
    pub fn is_near(&self, key: &[u8], now: Instant) -> bool {
        self.0.peek(&hash(key)).is_some_and(|plan| plan.from <= now && now < plan.expires)
    }

    /// Notes a hit, whose reader `may_build` the value again. A key is hot if its reads come so often that another would
    /// fall within its build.
    #[inline]
    pub fn read(&self, key: &[u8], may_build: bool, now: Instant) -> Due {
        let hash = hash(key);
        if self.0.get(&hash).is_none_or(|plan| now < plan.from) {
            return Due::Nothing;
        }
        // Whoever takes the plan out is the only one to act on it.
        let Some((_, plan)) = self.0.remove(&hash).filter(|(_, plan)| now < plan.expires) else {
            return Due::Nothing;
        };
        let left = plan.expires - now;
        let (stage, due) = match plan.stage {
            PlanStage::Unfilled => return Due::Look,
            stage if !may_build => (stage, Due::Nothing),
            PlanStage::Claimed(stamp) => return Due::Nil(stamp),
            PlanStage::Counting(reads) if plan.build * reads > now.saturating_duration_since(plan.from) => {
                (PlanStage::Claiming, Due::Claim(left.saturating_sub(TOLERANCE), left + TOLERANCE))
            }
            PlanStage::Counting(reads) => (PlanStage::Counting(reads + 1), Due::Nothing),
            PlanStage::Claiming => (PlanStage::Claiming, Due::Nothing),
        };
        self.0.insert(hash, Plan { stage, ..plan });
        due
    }

    /// Notes that Redis has counted a nil for the key, which expires within `left`.
    pub fn claimed(&self, key: &[u8], stamp: Stamp, left: Duration, now: Instant) {
        let stage = PlanStage::Claimed(stamp);
        self.0.insert(hash(key), Plan { from: now, expires: now + left, build: Duration::ZERO, stage });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn only_a_key_whose_reads_would_make_a_herd_is_refreshed_and_by_one_reader() {
        let (refreshes, start) = (Refreshes::default(), Instant::now());
        [b"hot", b"cal"].iter().for_each(|key| refreshes.plan(*key, MS * 5000, MS * 100, start));
        let read = |key, time| refreshes.read(key, true, start + MS * time);
        assert_eq!([4499, 4500, 4650, 4800].map(|time| read(b"cal", time) == Due::Nothing), [true; 4]);
        assert_eq!([read(b"hot", 4500), read(b"hot", 4510)], [Due::Nothing, Due::Claim(MS * 290, MS * 690)]);
        let stamp = Stamp { record: 1, round: 1 };
        refreshes.claimed(b"hot", stamp, MS * 490, start + MS * 4511);
        assert_eq!([read(b"hot", 4520), read(b"hot", 4530)], [Due::Nil(stamp), Due::Nothing]);
    }
}

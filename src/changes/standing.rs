//! What one proxy believes of one rule: whether the log reaches it, and what is to be done if not. It does no I/O.

use std::time::{Duration, Instant};

use super::proof::{Action, Record};

#[derive(Debug, Clone, Copy)]
pub struct Standing {
    max_lag: Duration,
    /// Every commit made before this has been invalidated.
    proven_at: Option<Instant>,
    /// The same, as this proxy found by reading the log. It counts once Redis has taken it.
    own_proof: Option<Instant>,
    /// No proof could be expected before this, because the rule was new to this proxy or the database was away.
    excused_until: Instant,
    phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// Values live as long as the rule says. In all other phases they live for `max_lag`.
    Trusted,
    /// The rule's record has not been read yet, and may say that it has fallen back.
    Unknown,
    FallenBack,
    /// This proxy was given the task of clearing the rule, at that time.
    Clearing(Instant),
    /// It has done so, and has yet to tell the others.
    Cleared,
}

impl Standing {
    /// `old` is the rule's standing before a reload. Its claim on the clearing is not carried over, and runs out.
    pub fn new(max_lag: Duration, old: Option<&Self>, now: Instant) -> Self {
        match old {
            Some(old) if old.has_fallen_back() => Self { max_lag, phase: Phase::FallenBack, ..*old },
            Some(old) => Self { max_lag, ..*old },
            None => {
                Self { max_lag, proven_at: None, own_proof: None, excused_until: now, phase: Phase::Unknown }
            }
        }
    }

    /// The time of the rule's proof. `None` if the rule is not followed now.
    pub fn followed_until(&self, now: Instant) -> Option<Instant> {
        self.proven_at.filter(|&proven| self.phase == Phase::Trusted && now - proven < self.max_lag)
    }

    pub fn has_fallen_back(&self) -> bool {
        !matches!(self.phase, Phase::Trusted | Phase::Unknown)
    }

    pub fn prove(&mut self, at: Instant) {
        self.own_proof = Some(at);
    }

    pub fn life_limit(&self) -> Option<Duration> {
        (self.phase != Phase::Trusted).then_some(self.max_lag)
    }

    /// Whether it matters now if the database answers. Asking from half way on also notices an outage that has
    /// only just ended, from which the reader has had no time to recover.
    pub fn is_in_doubt(&self, now: Instant) -> bool {
        self.phase == Phase::Trusted && self.time_without_proof(now) > self.max_lag / 2
    }

    pub fn database_answered(&mut self, asked: Instant) {
        if self.phase == Phase::Trusted && self.time_without_proof(asked) >= self.max_lag {
            self.phase = Phase::FallenBack;
        }
    }

    pub fn database_was_away(&mut self, now: Instant) {
        self.excused_until = now;
    }

    /// What to tell the other proxies.
    pub fn action(&self, may_claim: bool, now: Instant) -> Action {
        // A reader that is nearly `max_lag` behind would otherwise have its rules cleared again and again.
        let oldest = if self.has_fallen_back() { self.max_lag / 2 } else { self.max_lag };
        if let Some(proven) = self.own_proof.filter(|&at| Some(at) > self.proven_at && now - at < oldest) {
            return Action::Prove(now - proven);
        }
        match self.phase {
            Phase::FallenBack if may_claim => Action::Claim,
            Phase::Trusted | Phase::Unknown | Phase::FallenBack => Action::Look,
            Phase::Clearing(_) => Action::Claim,
            Phase::Cleared => Action::Cleared,
        }
    }

    /// Takes in the rule's record, which Redis was asked for at `asked`.
    pub fn observe(&mut self, record: Record, asked: Instant) {
        match record {
            Record::Proof(age) if age < self.max_lag => {
                self.proven_at = self.proven_at.max(asked.checked_sub(age));
                self.phase = Phase::Trusted;
            }
            Record::Claimed if self.phase == Phase::FallenBack => self.phase = Phase::Clearing(asked),
            Record::Claimed => {}
            Record::FallenBack => self.phase = Phase::FallenBack,
            // Redis has lost the claim, so it must be made again.
            _ if self.has_fallen_back() => self.phase = Phase::FallenBack,
            Record::Proof(_) | Record::Nothing => self.phase = Phase::Trusted,
        }
    }

    /// When this proxy was given the task of clearing the rule, if it has that task.
    pub fn claimed_at(&self) -> Option<Instant> {
        if let Phase::Clearing(since) = self.phase { Some(since) } else { None }
    }

    /// A clearing serves no claim that was made after it began.
    pub fn cleared(&mut self, began: Instant) {
        if self.claimed_at().is_some_and(|claimed| claimed <= began) {
            self.phase = Phase::Cleared;
        }
    }

    fn time_without_proof(&self, now: Instant) -> Duration {
        now - self.proven_at.map_or(self.excused_until, |proven| proven.max(self.excused_until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_LAG: Duration = Duration::from_secs(30);

    fn start() -> (Standing, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let mut standing = Standing::new(MAX_LAG, None, start);
        assert_eq!(standing.life_limit(), Some(MAX_LAG));
        standing.observe(Record::Nothing, start);
        (standing, move |seconds| start + Duration::from_secs(seconds))
    }

    #[test]
    fn a_rule_falls_back_max_lag_after_its_proof_and_is_cleared_once() {
        let (mut standing, at) = start();
        standing.observe(Record::Proof(Duration::from_secs(2)), at(12));
        standing.observe(Record::Nothing, at(20));
        standing.database_answered(at(39));
        assert_eq!((standing.followed_until(at(39)), standing.life_limit()), (Some(at(10)), None));
        standing.database_answered(at(40));
        assert_eq!((standing.followed_until(at(40)), standing.life_limit()), (None, Some(MAX_LAG)));

        assert_eq!([true, false].map(|may| standing.action(may, at(40))), [Action::Claim, Action::Look]);
        standing.observe(Record::Claimed, at(41));
        standing.cleared(at(40));
        assert_eq!(standing.claimed_at(), Some(at(41)));
        standing.cleared(at(42));
        standing.observe(Record::Claimed, at(42));
        standing.prove(at(25));
        assert_eq!(standing.action(true, at(42)), Action::Cleared);

        standing.observe(Record::Proof(MAX_LAG), at(50));
        assert_eq!(Standing::new(MAX_LAG, Some(&standing), at(50)).life_limit(), Some(MAX_LAG));
        standing.prove(at(51));
        assert_eq!(standing.action(true, at(51)), Action::Prove(Duration::ZERO));
        standing.observe(Record::Proof(Duration::ZERO), at(51));
        assert_eq!((standing.action(true, at(52)), standing.life_limit()), (Action::Look, None));
    }

    #[test]
    fn the_time_for_which_the_database_was_away_does_not_count() {
        let (mut standing, at) = start();
        assert_eq!([15, 16].map(|seconds| standing.is_in_doubt(at(seconds))), [false, true]);
        standing.database_was_away(at(3600));
        standing.database_answered(at(3629));
        assert_eq!((standing.followed_until(at(3629)), standing.life_limit()), (None, None));
        standing.database_answered(at(3630));
        assert_eq!(standing.life_limit(), Some(MAX_LAG));
    }
}

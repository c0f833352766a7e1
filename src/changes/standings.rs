//! Gives each rule's standings their effect. A rule has one for each origin that it follows, and the worst counts.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::plan::Plan;
use super::standing::Standing;
use crate::cache::Rule;

/// By the rule's name, and then by its digest in each plan.
#[derive(Default)]
pub struct Standings(Mutex<BTreeMap<String, BTreeMap<String, Standing>>>);

impl Standings {
    /// The standings after a reload. A rule whose entries are as they were keeps its own.
    pub fn reloaded(&self, plans: &[Plan]) -> Self {
        let (old, mut new) = (self.0.lock(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for plan in plans {
            for (rule, digest) in plan.rules.iter().zip(&plan.digests) {
                let old = old.get(&rule.name).and_then(|standings| standings.get(digest));
                let standing = Standing::new(plan.origin.changes.max_lag, old, Instant::now());
                new.entry(rule.name.clone()).or_default().insert(digest.clone(), standing);
            }
        }
        Self(Mutex::new(new))
    }

    /// The digest must be the rule's in one of the plans.
    pub fn get(&self, digest: &str, rule: &Rule) -> Standing {
        self.0.lock()[&rule.config.name][digest]
    }

    /// Returns the standing as it was before, and as it is now.
    pub fn update(
        &self,
        digest: &str,
        rule: &Rule,
        change: impl FnOnce(&mut Standing),
    ) -> (Standing, Standing) {
        let before = self.get(digest, rule);
        let mut after = before;
        change(&mut after);
        // Only the origin's own task changes this standing, so no other change is lost here.
        self.0.lock().entry(rule.config.name.clone()).or_default().insert(digest.to_owned(), after);
        self.apply(rule);
        (before, after)
    }

    /// The oldest of the rule's proofs. `None` unless it is followed in each of its logs.
    pub fn proven_at(&self, rule: &Rule) -> Option<Instant> {
        let (all, now) = (self.0.lock(), Instant::now());
        all.get(&rule.config.name)?.values().map(|standing| standing.followed_until(now)).min()?
    }

    pub fn apply(&self, rule: &Rule) {
        rule.metrics.followed.set(self.proven_at(rule).is_some().into());
        let all = self.0.lock();
        let own = all.get(&rule.config.name).into_iter().flat_map(BTreeMap::values);
        rule.limit_life(own.filter_map(Standing::life_limit).min());
    }
}

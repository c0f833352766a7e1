//! The configured rules, each joined to its origin.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{self, Config, Matcher, Policy};
use crate::origin::{Loader, Origin, SetupError};
use crate::telemetry::{Metrics, RuleMetrics};

#[derive(Debug, thiserror::Error)]
#[error("origin {origin}: {cause}")]
pub struct RulesError {
    origin: String,
    cause: SetupError,
}

pub struct Rule {
    pub config: config::Rule,
    pub loader: Option<Loader>,
    pub metrics: Arc<RuleMetrics>,
    pub(super) origin: Option<Arc<Origin>>,
}

impl Rule {
    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    /// How long a load usually takes. Zero before the first.
    pub fn typical_time(&self) -> Duration {
        self.loader.as_ref().map_or(Duration::ZERO, Loader::typical_time)
    }
}

pub struct Rules {
    rules: Vec<Arc<Rule>>,
    origins: Vec<Arc<Origin>>,
    matcher: Matcher,
}

impl Rules {
    pub(super) fn none() -> Self {
        Self { rules: Vec::new(), origins: Vec::new(), matcher: Matcher::new(&[]) }
    }

    /// The rules of `config`. An origin that has not changed keeps its pool, its queue and its breaker.
    pub(super) fn replaced(&self, config: &Config, metrics: &Metrics) -> Result<Self, RulesError> {
        let origin = |wanted: &config::Origin| match self.origins.iter().find(|old| old.config() == wanted) {
            Some(old) => Ok(old.clone()),
            None => Origin::new(wanted, metrics)
                .map_err(|cause| RulesError { origin: wanted.name.clone(), cause }),
        };
        let origins = config.origins.iter().map(origin).collect::<Result<Vec<_>, _>>()?;
        let rule = |rule: &config::Rule| {
            let origin = rule.origin().map(|origin| origins[origin].clone());
            let loader = origin.clone().zip(rule.request());
            let loader = loader.map(|(origin, request)| Loader::new(origin, rule, request, metrics));
            Arc::new(Rule { config: rule.clone(), loader, metrics: metrics.rule(&rule.name), origin })
        };
        let rules = config.rules.iter().map(rule).collect();
        let rule_names: Vec<&str> = config.rules.iter().map(|rule| rule.name.as_str()).collect();
        let origin_names: Vec<&str> = config.origins.iter().map(|origin| origin.name.as_str()).collect();
        metrics.retain(&rule_names, &origin_names);
        Ok(Self { rules, origins, matcher: Matcher::new(&config.rules) })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter()
    }

    #[inline]
    pub fn find(&self, db: u32, key: &[u8]) -> Option<&Arc<Rule>> {
        self.matcher.find(db, key).map(|index| &self.rules[index]).filter(|rule| rule.loader.is_some())
    }

    /// The rules that a key has in all databases.
    pub fn find_anywhere(&self, key: &[u8]) -> impl Iterator<Item = &Arc<Rule>> {
        self.matcher.databases().iter().filter_map(move |&db| self.find(db, key))
    }
}

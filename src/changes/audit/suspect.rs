//! Judges a value that differs from what its loader gives. Most such values are about to be invalidated anyway.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::cache::{self, Script, side_key};
use crate::changes::source::Source;
use crate::origin::Urgency;
use crate::topology::slot_of;
use crate::upstream::{CallError, Purpose};
use crate::verify::{Difference, Kind, Place, Verifier, VerifyError};

/// The least time between the two loads. A clock that shows seconds has moved by then, and an application has sent the
/// DEL that follows its commit.
const SECOND_LOAD_AFTER: Duration = Duration::from_secs(1);
/// What the mark allows for the second load, beside the waits. If it runs out, the value is not judged.
const LOAD_TIME: Duration = Duration::from_secs(30);
const PROOF_POLL: Duration = Duration::from_millis(100);

static MARK: Script =
    Script::new("return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0");
static UNMARK: Script =
    Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0");

pub struct Suspect<'a> {
    source: &'a Source,
    pub rule: usize,
    pub key: Vec<u8>,
    stored: Vec<u8>,
    differences: Vec<Difference>,
}

pub fn verifier(source: &Source, rule: usize) -> Verifier {
    Verifier::new(source.topology().clone(), source.rule(rule).clone(), Urgency::background())
}

impl<'a> Suspect<'a> {
    /// Loads the key. `None` if that gives what is stored.
    pub async fn find(
        source: &'a Source,
        rule: usize,
        key: Vec<u8>,
        stored: Vec<u8>,
    ) -> Result<Option<Self>, VerifyError> {
        let differences = verifier(source, rule).differences(&key, &stored).await?;
        source.rule(rule).metrics.audits.inc();
        Ok((!differences.is_empty()).then_some(Self { source, rule, key, stored, differences }))
    }

    /// Where the value is stale, if it is.
    ///
    /// The key is marked in the place of its lease, which every invalidation, write and load removes. Without that mark:
    ///
    /// 1. the row changes from A to B, and the audit loads B;
    /// 2. the log ends the key;
    /// 3. the row changes back, and a reader's load stores A;
    /// 4. the audit finds A still there, and takes it for stale.
    ///
    /// The mark also keeps other audits from counting the same value.
    pub async fn judge(&self) -> Result<Option<Place>, VerifyError> {
        // Within `settle` the loader may read a replica that lags.
        let pause = SECOND_LOAD_AFTER.max(self.source.rule(self.rule).policy().settle);
        let (mark, life) =
            (format!("S{:032x}", fastrand::u128(..)), pause + LOAD_TIME + self.source.max_lag());
        if !self.run_on_lease(&MARK, &mark, life).await? {
            return Ok(None);
        }
        sleep(pause).await;
        let place = self.lasting_difference().await;
        let is_untouched = self.run_on_lease(&UNMARK, &mark, life).await?;
        Ok(place?.filter(|_| is_untouched))
    }

    async fn lasting_difference(&self) -> Result<Option<Place>, VerifyError> {
        let verifier = verifier(self.source, self.rule);
        let again = verifier.differences(&self.key, &self.stored).await?;
        // A field that differs between the two loads comes from the clock or from chance, and no cache can match it.
        let lasts = |second: &Difference| {
            self.differences.iter().any(|first| {
                first.place == second.place
                    && (first.place.kind != Kind::Value || first.loaded == second.loaded)
            })
        };
        let Some(difference) = again.into_iter().find(lasts) else { return Ok(None) };
        let is_stale = self.log_catches_up().await && verifier.still_holds(&self.key, &self.stored).await?;
        Ok(is_stale.then_some(difference.place))
    }

    /// Waits until every commit made so far has been invalidated. Returns false if the rule stops being followed.
    async fn log_catches_up(&self) -> bool {
        let now = Instant::now();
        while let Some(proven) = self.source.proven_by_every_log(self.rule) {
            if proven >= now {
                return true;
            }
            sleep(PROOF_POLL).await;
        }
        false
    }

    async fn run_on_lease(
        &self,
        script: &'static Script,
        mark: &str,
        life: Duration,
    ) -> Result<bool, CallError> {
        let (rule, slot) = (self.source.rule(self.rule), slot_of(&self.key));
        let lease = side_key(rule.key_prefix(), slot, 'l', &self.key);
        let call =
            script.call(Purpose::Scan, rule.config.db, slot, &[&lease], (mark, life.as_millis() as u64));
        cache::send(self.source.topology(), &call).await
    }
}

//! `herdgate verify`: would a rule's loader store what the application stores today? It writes nothing.

mod advice;
mod summary;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::summary::{Outcome, Summary};
use super::output::{note, print};
use super::progress::StatusLine;
use super::throttle::{self, Throttle};
use super::{ConfigFile, Failure, ScanRate, block_on, connect, find_rule, running_rule, start_cache};
use crate::origin::Urgency;
use crate::purge::{Scan, Selection};
use crate::telemetry::Metrics;
use crate::verify::{Verifier, VerifyError};

/// An application commits a change and then updates its cache. A second look this much later finds both done.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// The rule to verify
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// How many keys to compare. Each costs the origin one request, or two if it differs
    #[arg(long, value_name = "N", default_value = "100")]
    sample: NonZeroUsize,
    /// Also print the values that differ, which may hold personal data
    #[arg(long)]
    show_values: bool,
    #[command(flatten)]
    rate: ScanRate,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = args.file.load()?;
    throttle::make_room(&mut config);
    let rule = find_rule(&config, &args.rule)?;
    let origin = rule.origin().ok_or_else(|| {
        format!(
            "rule {} is filled by the client, so it has no loader to compare and changes no value",
            rule.name
        )
    })?;
    block_on(1, async {
        let metrics = Metrics::new();
        let topology = connect(&config.redis, &metrics).await?;
        let cache = start_cache(&config, &topology, &metrics).await?;
        let (rules, selection) = (cache.rules(), Selection::whole(running_rule(&cache, &rule.name)));
        let verifier =
            Arc::new(Verifier::new(topology.clone(), selection.rule().clone(), Urgency::waiting()));
        let mut throttle = Throttle::new(&config.origins[origin], throttle::batches(rule), &metrics);
        let summary = Arc::new(Mutex::new(Summary::default()));
        // SCAN goes by the keys' hashes, and the primaries take turns, so the first keys are a fair sample.
        let work = async {
            let mut scan =
                Scan::open(&topology, rule.db, selection.glob().to_vec(), args.rate.keys_per_second)
                    .await?
                    .only_strings();
            let mut wanted = args.sample.get();
            while wanted > 0
                && let Some(page) = scan.next_page().await?
            {
                for key in page.into_iter().filter(|key| selection.contains(&rules, key)).take(wanted) {
                    wanted -= 1;
                    let (place, rule) = (throttle.enter().await, selection.rule().clone());
                    let (verifier, summary) = (verifier.clone(), summary.clone());
                    tokio::spawn(async move {
                        let outcome = verify(&verifier, &key)
                            .await
                            .unwrap_or_else(|cause| Outcome::Failed(cause.to_string()));
                        summary.lock().record(&rule.config, &key, outcome);
                        drop(place);
                    });
                }
            }
            throttle.idle().await;
            Ok(())
        };
        let result = StatusLine::new().show_during(work, || summary.lock().totals()).await;
        let summary = summary.lock();
        print(summary.report(args.show_values))?;
        result?;
        if summary.keys() == 0 {
            note(format_args!(
                "warning: nothing was compared, since no key in database {} matches `{}`",
                rule.db, rule.pattern
            ));
        }
        Ok(summary.verdict()?)
    })
}

/// A difference counts only if it is still there at a second look, and the key was not written in between.
async fn verify(verifier: &Verifier, key: &[u8]) -> Result<Outcome, VerifyError> {
    let Some(stored) = verifier.read(key).await? else { return Ok(Outcome::Changed) };
    let first = verifier.differences(key, &stored).await?;
    if first.is_empty() {
        return Ok(Outcome::Same);
    }
    tokio::time::sleep(SECOND_LOOK_AFTER).await;
    let mut lasting = verifier.differences(key, &stored).await?;
    lasting.retain(|difference| first.iter().any(|earlier| earlier.place == difference.place));
    let is_unchanged = verifier.still_holds(key, &stored).await?;
    Ok(if is_unchanged && !lasting.is_empty() { Outcome::Different(lasting) } else { Outcome::Changed })
}

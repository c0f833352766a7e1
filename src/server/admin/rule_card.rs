//! One rule's part of the status page.

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chart::Chart;
use super::history::{Counts, History};
use super::text::{Text, amount, by_cause, count, percent, seconds};
use super::verdict::{Advice, Verdict};
use crate::telemetry::{DuplicateCause, Latencies, RuleMetrics, StoreFailure};

/// As many rows as are level with the charts beside them.
const HOT_KEYS: usize = 5;

pub struct RuleCard<'a> {
    pub verdict: Verdict,
    advice: Vec<Advice>,
    pub name: &'a str,
    rule: &'a RuleMetrics,
    all: Counts,
    steps: Vec<Counts>,
    shows_keys: bool,
}

impl<'a> RuleCard<'a> {
    pub fn new(name: &'a str, rule: &'a Arc<RuleMetrics>, history: &History, shows_keys: bool) -> Self {
        let (all, steps) = history.recent(name, rule);
        let (verdict, advice) = Verdict::of(rule, &all);
        Self { verdict, advice, name, rule, all, steps, shows_keys }
    }

    pub fn needs_attention(&self) -> bool {
        let lacks_proof = self.rule.has_invalidate.load(Relaxed) && self.rule.followed.get() == 0;
        !self.advice.is_empty() || lacks_proof || self.all.audit_stale > 0
    }

    fn totals(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { rule, all, .. } = self;
        write!(f, "<p>Reads {}", count(all.reads as f64))?;
        for (class, what, number) in [
            ("", "hits", all.hits),
            ("", "waiting now", rule.waiters.get().max(0) as u64),
            ("", "values cut short as possibly old", all.doubted_values),
            ("bad", "failed reads", all.failed_reads),
            ("bad", "failed loads", all.failed_loads),
        ] {
            if number > 0 {
                write!(f, r#" · <span class="{class}">{what} {}</span>"#, count(number as f64))?;
            }
        }
        if let Some(causes) =
            by_cause(DuplicateCause::ALL.map(|it| (it.label(), all.duplicates[it as usize])))
        {
            write!(f, " · nils during a build: {causes}")?;
        }
        write!(f, "</p>")
    }

    fn change_log(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.rule.followed.get() > 0 {
            r#"<p>Change log: <span class="good">proven to be followed.</span>"#
        } else {
            r#"<p>Change log: <span class="bad">no proof that it is followed. The proxies' logs say why.</span>"#
        })?;
        let (audits, stale) = (amount(self.all.audits, "audit"), self.all.audit_stale);
        match stale {
            _ if self.rule.is_client_filled() => write!(f, "</p>"),
            0 => write!(f, " {audits} found nothing stale.</p>"),
            _ => write!(
                f,
                r#" <span class="bad">{audits} found {}. Does invalidate list every table that the value is made from?</span></p>"#,
                amount(stale, "stale value")
            ),
        }
    }

    /// Says why the rule is not protecting its origin, if it is not.
    fn warnings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Advice { text, example_key } in &self.advice {
            write!(f, r#"<p class="bad">{text}"#)?;
            if let Some(key) = example_key.as_ref().filter(|_| self.shows_keys) {
                write!(f, " One such key: <code>{}</code>", Text(key))?;
            }
            write!(f, "</p>")?;
        }
        if self.rule.is_paused() {
            write!(
                f,
                r#"<p class="bad">No reader is made to wait for now, since waiting has not paid.</p>"#
            )?;
        }
        let failures = StoreFailure::ALL.into_iter().zip(self.all.store_failures);
        for (cause, times) in failures.filter(|(_, times)| *times > 0) {
            let cause = match cause {
                StoreFailure::Denied => "Redis denies the proxy's user",
                StoreFailure::ReadOnly => "Redis is read-only",
                StoreFailure::Replica => "Redis is a replica",
                StoreFailure::Full => "Redis is full",
            };
            write!(f, r#"<p class="bad">Not stored because {cause}: {}</p>"#, count(times as f64))?;
        }
        Ok(())
    }

    fn charts(&self) -> [Chart; 3] {
        let (shared, work) = if self.rule.is_client_filled() {
            (
                "Misses that shared a build",
                self.time_chart("Mean time from nil to write", |step| &step.build_times),
            )
        } else {
            ("Misses that shared a load", self.time_chart("Mean load time", |step| &step.loads))
        };
        let shared = self.chart(shared, |step| (step.reads > 0).then_some(step.shared_misses as f64), count);
        [shared, self.time_chart("Mean wait", |step| &step.waits), work]
    }

    fn time_chart(&self, title: &'static str, times: fn(&Counts) -> &Latencies) -> Chart {
        let mut chart = self.chart(title, |step| times(step).mean(), seconds);
        if let Some(bound) = times(&self.all).bound_of(0.99) {
            chart.headline += &format!(" <small>99% within {}</small>", seconds(bound));
        }
        chart
    }

    fn chart(
        &self,
        title: &'static str,
        figure: impl Fn(&Counts) -> Option<f64>,
        format: fn(f64) -> String,
    ) -> Chart {
        let headline = figure(&self.all).map_or("–".to_owned(), format);
        Chart { title, headline, values: self.steps.iter().map(figure).collect(), format }
    }
}

impl fmt::Display for RuleCard<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "<section><h3>{}</h3>{}", Text(self.name), self.verdict)?;
        self.warnings(f)?;
        if self.rule.has_invalidate.load(Relaxed) {
            self.change_log(f)?;
        }
        self.totals(f)?;
        if self.all.reads > 0 {
            let [shared, wait, work] = self.charts();
            write!(f, r#"<div class="panels">{shared}{wait}{work}"#)?;
            if self.shows_keys {
                write!(f, "<table><tr><th>Hottest keys<th>Share")?;
                for (key, share) in self.rule.hot_keys.top(HOT_KEYS) {
                    write!(f, "<tr><td><code>{}</code><td>{}", Text(&key), percent(share))?;
                }
                write!(f, "</table>")?;
            }
            write!(f, "</div>")?;
        }
        write!(f, "</section>")
    }
}

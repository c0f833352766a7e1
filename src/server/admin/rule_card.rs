//! One rule's part of the status page.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use super::chart::Chart;
use super::history::{Counts, History};
use super::text::{Text, count, percent, seconds};
use crate::telemetry::{Latencies, RuleMetrics, StoreFailure};

/// As many rows as are level with the charts beside them.
const HOT_KEYS: usize = 5;

pub struct RuleCard<'a> {
    name: &'a str,
    rule: &'a RuleMetrics,
    all: Counts,
    steps: Vec<Counts>,
}

impl<'a> RuleCard<'a> {
    pub fn new(name: &'a str, rule: &'a Arc<RuleMetrics>, history: &History) -> Self {
        let (all, steps) = history.recent(name, rule);
        Self { name, rule, all, steps }
    }

    fn totals(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { rule, all, .. } = self;
        let (work, done) =
            if rule.is_client_filled() { ("builds", all.builds) } else { ("loads", all.loads.count()) };
        let [reads, done, waiting] = [all.reads as f64, done as f64, rule.waiters.get() as f64].map(count);
        write!(f, "<p>Reads {reads} · {work} {done} · waiting now {waiting}")?;
        let failures = [
            ("failed reads", all.failed_reads),
            ("failed loads", all.failed_loads),
            ("builds timed out", all.build_timeouts),
        ];
        for (what, failed) in failures.into_iter().filter(|(_, failed)| *failed > 0) {
            write!(f, r#" · <span class="bad">{what} {}</span>"#, count(failed as f64))?;
        }
        write!(f, "</p>")
    }

    /// Says why the rule is not protecting its origin, if it is not.
    fn warnings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.rule.fill_paused.get() > 0 {
            write!(f, r#"<p class="bad">No reader is made to wait for now, as builds keep timing out.</p>"#)?;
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
        let hits = Chart { ceiling: Some(1.0), ..self.chart("Hit ratio", Counts::hit_ratio, percent) };
        if self.rule.is_client_filled() {
            let avoided = self.count_chart("Builds avoided", |step| step.builds_avoided);
            [hits, avoided, self.time_chart("Mean build time", |step| &step.build_times)]
        } else {
            let avoided = self.count_chart("Origin loads avoided", Counts::loads_avoided);
            [hits, avoided, self.time_chart("Mean load time", |step| &step.loads)]
        }
    }

    fn count_chart(&self, title: &'static str, figure: fn(&Counts) -> u64) -> Chart {
        self.chart(title, |step| (step.reads > 0).then(|| figure(step) as f64), count)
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
        Chart { title, headline, values: self.steps.iter().map(figure).collect(), ceiling: None, format }
    }
}

impl fmt::Display for RuleCard<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "<section><h3>{}</h3>", Text(self.name))?;
        self.totals(f)?;
        self.warnings(f)?;
        let [hits, avoided, time] = self.charts();
        write!(f, r#"<div class="panels">{hits}{avoided}{time}<table><tr><th>Hottest keys<th>Share"#)?;
        for (key, share) in self.rule.hot_keys.top(HOT_KEYS) {
            write!(f, "<tr><td><code>{}</code><td>{}", Text(&key), percent(share))?;
        }
        write!(f, "</table></div></section>")
    }
}

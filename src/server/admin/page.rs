//! The status page: one document with no script, which reloads itself.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use super::chart::Chart;
use super::history::{Counts, History, STEP};
use crate::telemetry::{BreakerState, Metrics, RuleMetrics};

/// As many rows as are level with the charts beside them.
const HOT_KEYS: usize = 5;

pub struct Page<'a> {
    pub metrics: &'a Metrics,
    pub readiness: Result<(), String>,
    pub history: &'a History,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (style, refresh, version) = (include_str!("page.css"), STEP.as_secs(), env!("CARGO_PKG_VERSION"));
        write!(
            f,
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>herdgate</title>
<meta name="viewport" content="width=device-width"><meta http-equiv="refresh" content="{refresh}">
<link rel="icon" href="data:,"><style>{style}</style><header><h1>herdgate</h1>"#
        )?;
        match &self.readiness {
            Ok(()) => write!(f, r#"<p class="good">Ready</p></header>"#)?,
            Err(cause) => write!(f, r#"<p class="bad">Not ready: {}</p></header>"#, Text(cause))?,
        }
        self.summary(f)?;
        self.origins(f)?;
        write!(f, "<h2>Rules, over the last five minutes</h2>")?;
        let rules = self.metrics.rules();
        if rules.is_empty() {
            write!(f, "<section><p>There are no rules: every command is passed through.</p></section>")?;
        }
        rules.iter().try_for_each(|(name, rule)| self.rule(f, name, rule))?;
        write!(
            f,
            r#"<footer>Version {version} · this proxy only · <a href="metrics">metrics</a></footer></html>"#
        )
    }
}

impl Page<'_> {
    fn summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let metrics = self.metrics;
        let near = match (metrics.near_live.get(), metrics.near_entries.get(), metrics.near_bytes.get()) {
            (0, ..) => "not in use".to_owned(),
            (_, keys, bytes) => {
                format!("{} keys, {}", count(keys as f64), bytesize::ByteSize(bytes.max(0) as u64))
            }
        };
        let reloads = format!("{} applied, {} refused", metrics.reloads.get(), metrics.reload_failures.get());
        let figures = [
            ("Redis", if metrics.redis_up.get() > 0 { "up" } else { "down" }.to_owned()),
            ("Clients", count(metrics.clients.get() as f64)),
            ("Redis connections", count(metrics.redis_connections.get() as f64)),
            ("Near cache", near),
            ("Reloads", reloads),
        ];
        write!(f, "<section><dl>")?;
        figures
            .iter()
            .try_for_each(|(name, value)| write!(f, "<div><dt>{name}</dt><dd>{value}</dd></div>"))?;
        write!(f, "</dl></section>")
    }

    fn origins(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let origins = self.metrics.origins();
        if origins.is_empty() {
            return Ok(());
        }
        write!(f, "<h2>Origins</h2><section><table><tr><th>Name<th>Breaker<th>Running<th>Queued<th>Refused")?;
        for (name, origin) in origins {
            let (class, state) = match origin.breaker() {
                BreakerState::Closed => ("good", "closed: healthy"),
                BreakerState::HalfOpen => ("bad", "half open: probing"),
                BreakerState::Open => ("bad", "open: failing"),
            };
            let [running, queued, refused] =
                [origin.in_flight.get() as f64, origin.queued.get() as f64, origin.rejected.get() as f64]
                    .map(count);
            write!(
                f,
                r#"<tr><td>{}<td class="{class}">{state}<td>{running}<td>{queued}<td>{refused}"#,
                Text(&name)
            )?;
        }
        write!(f, "</table></section>")
    }

    fn rule(&self, f: &mut Formatter<'_>, name: &str, rule: &Arc<RuleMetrics>) -> fmt::Result {
        let (all, steps) = self.history.recent(name, rule);
        let [reads, loads, waiting] =
            [all.reads as f64, all.loads.count() as f64, rule.waiters.get() as f64].map(count);
        write!(
            f,
            "<section><h3>{}</h3><p>Reads {reads} · loads {loads} · waiting now {waiting}",
            Text(name)
        )?;
        for (what, failed) in [("reads", all.failed_reads), ("loads", all.failed_loads)] {
            if failed > 0 {
                write!(f, r#" · <span class="bad">failed {what} {}</span>"#, count(failed as f64))?;
            }
        }
        let chart = |title, figure: fn(&Counts) -> Option<f64>, format: fn(f64) -> String| Chart {
            title,
            headline: figure(&all).map_or("–".to_owned(), format),
            values: steps.iter().map(figure).collect(),
            ceiling: None,
            format,
        };
        let hits = Chart { ceiling: Some(1.0), ..chart("Hit ratio", Counts::hit_ratio, percent) };
        let avoided =
            chart("Origin loads avoided", |step| (step.reads > 0).then(|| step.avoided() as f64), count);
        let mut latency = chart("Mean load time", |step| step.loads.mean(), seconds);
        if let Some(bound) = all.loads.bound_of(0.99) {
            latency.headline += &format!(" <small>99% within {}</small>", seconds(bound));
        }
        write!(f, r#"</p><div class="panels">{hits}{avoided}{latency}<table><tr><th>Hottest keys<th>Share"#)?;
        for (key, share) in rule.hot_keys.top(HOT_KEYS) {
            write!(f, "<tr><td><code>{}</code><td>{}", Text(&key), percent(share))?;
        }
        write!(f, "</table></div></section>")
    }
}

/// Shows anyone's text as text: markup is escaped, and characters that hide or reorder others are spelt out.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' | '\\' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

fn count(number: f64) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

fn seconds(time: f64) -> String {
    match time {
        1.0.. => format!("{time:.2} s"),
        0.01.. => format!("{:.0} ms", time * 1000.0),
        _ => format!("{:.1} ms", time * 1000.0),
    }
}

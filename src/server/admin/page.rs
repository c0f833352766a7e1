//! The status page: one document with no script, which reloads itself.

use std::fmt::{self, Formatter};

use super::history::{History, STEP};
use super::rule_card::RuleCard;
use super::text::{Text, by_cause, count, seconds};
use super::verdict::Verdict;
use crate::telemetry::{BreakerState, ClearCause, Metrics};

/// A change log's lag, in seconds, past which it is shown in red. The shipped alert has the same threshold.
const LONG_LAG: f64 = 10.0;

pub struct Page<'a> {
    pub metrics: &'a Metrics,
    pub readiness: Result<(), String>,
    pub history: &'a History,
    pub shows_keys: bool,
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
        let rules = self.metrics.rules();
        let cards: Vec<_> = rules
            .iter()
            .map(|(name, rule)| RuleCard::new(name, rule, self.history, self.shows_keys))
            .collect();
        write!(f, "<section><h3>This proxy, over the last five minutes</h3>")?;
        if cards.is_empty() {
            write!(f, "<p>There are no rules: every command is passed through.</p>")?;
        } else {
            cards.iter().fold(Verdict::default(), |all, card| all.and(&card.verdict)).fmt(f)?;
        }
        let hindered: Vec<_> =
            cards.iter().filter(|card| card.needs_attention()).map(|card| card.name).collect();
        if !hindered.is_empty() {
            write!(f, r#"<p class="bad">Rules that need attention: {}</p>"#, Text(&hindered.join(", ")))?;
        }
        self.summary(f)?;
        write!(f, "</section>{}", if cards.is_empty() { "" } else { "<h2>Rules</h2>" })?;
        cards.iter().try_for_each(|card| card.fmt(f))?;
        self.origins(f)?;
        self.change_logs(f)?;
        let keys = if self.shows_keys {
            ""
        } else {
            " · keys are named only on the proxy's host, and with log.keys"
        };
        write!(f, r#"<footer>Version {version}{keys} · <a href="metrics">metrics</a></footer></html>"#)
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
        let redis = match (metrics.redis_up.get(), metrics.redis_replica.get()) {
            (0, _) => r#"<span class="bad">down</span>"#,
            (_, 0) => "up",
            _ => r#"<span class="bad">a replica: nothing is stored</span>"#,
        };
        let figures = [
            ("Redis", redis.to_owned()),
            ("Clients", count(metrics.clients.get() as f64)),
            ("Redis connections", count(metrics.redis_connections.get() as f64)),
            ("Reads sent again", count(metrics.resent_reads.get() as f64)),
            ("Near cache", near),
            ("Reloads", reloads),
        ];
        write!(f, "<dl>")?;
        figures
            .iter()
            .try_for_each(|(name, value)| write!(f, "<div><dt>{name}</dt><dd>{value}</dd></div>"))?;
        write!(f, "</dl>")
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

    fn change_logs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let logs = self.metrics.change_logs();
        if logs.is_empty() {
            return Ok(());
        }
        write!(f, "<h2>Change logs</h2><section><table><tr><th>Origin<th>This proxy<th>Lag")?;
        write!(f, "<th>Rows changed<th>Keys invalidated<th>Rules cleared")?;
        for (name, log) in logs {
            let state = if log.reading.get() > 0 {
                r#"<span class="good">reading, with proof</span>"#
            } else {
                "not reading, or no proof"
            };
            let lag = log.lag_seconds();
            let class = if lag > LONG_LAG { r#" class="bad""# } else { "" };
            let [rows, keys] = [&log.rows, &log.keys_invalidated].map(|it| count(it.get() as f64));
            write!(
                f,
                "<tr><td>{}<td>{state}<td{class}>{}<td>{rows}<td>{keys}<td>",
                Text(&name),
                seconds(lag)
            )?;
            let clearings = by_cause(ClearCause::ALL.map(|cause| (cause.label(), log.clearings(cause))));
            f.write_str(clearings.as_deref().unwrap_or("0"))?;
        }
        write!(f, "</table></section>")
    }
}

//! The status page: one document with no script, which reloads itself.

use std::fmt::{self, Formatter};

use super::history::{History, STEP};
use super::rule_card::RuleCard;
use super::text::{Text, count, seconds};
use crate::telemetry::{BreakerState, ClearCause, Metrics};

/// A change log's lag, in seconds, past which it is shown in red. The shipped alert has the same threshold.
const LONG_LAG: f64 = 10.0;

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
        self.change_logs(f)?;
        write!(f, "<h2>Rules, over the last five minutes</h2>")?;
        let rules = self.metrics.rules();
        if rules.is_empty() {
            write!(f, "<section><p>There are no rules: every command is passed through.</p></section>")?;
        }
        rules.iter().try_for_each(|(name, rule)| RuleCard::new(name, rule, self.history).fmt(f))?;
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

    fn change_logs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let logs = self.metrics.change_logs();
        if logs.is_empty() {
            return Ok(());
        }
        write!(f, "<h2>Change logs</h2><section><table><tr><th>Origin<th>This proxy<th>Lag")?;
        write!(f, "<th>Rows changed<th>Keys invalidated<th>Rules cleared")?;
        for (name, log) in logs {
            let state =
                if log.reading.get() > 0 { r#"<span class="good">reading</span>"# } else { "not reading" };
            let lag = log.lag_seconds();
            let class = if lag > LONG_LAG { r#" class="bad""# } else { "" };
            let [rows, keys] = [&log.rows, &log.keys_invalidated].map(|it| count(it.get() as f64));
            write!(
                f,
                "<tr><td>{}<td>{state}<td{class}>{}<td>{rows}<td>{keys}<td>",
                Text(&name),
                seconds(lag)
            )?;
            let clearings: Vec<_> = ClearCause::ALL
                .into_iter()
                .filter(|&cause| log.clearings(cause) > 0)
                .map(|cause| {
                    format!("{}: {}", cause.label().replace('_', " "), count(log.clearings(cause) as f64))
                })
                .collect();
            f.write_str(&if clearings.is_empty() { "0".to_owned() } else { clearings.join("<br>") })?;
        }
        write!(f, "</table></section>")
    }
}

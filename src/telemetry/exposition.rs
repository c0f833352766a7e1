//! The metrics' names and meanings, in Prometheus's text format.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{BreakerState, LoadResult, Metrics, OriginMetrics, Outcome, RuleMetrics};

/// A name, its help text and where to find its value in a `T`.
type Definition<T> = (&'static str, &'static str, fn(&T) -> &dyn EncodeMetric);

const PROCESS: &[Definition<Metrics>] = &[
    ("clients", "Connected clients.", |m| &m.clients),
    ("clients_accepted", "Client connections accepted.", |m| &m.clients_accepted),
    ("clients_refused", "Client connections refused.", |m| &m.clients_refused),
    ("redis_connections", "Connections to Redis that carry clients' commands.", |m| &m.redis_connections),
    ("redis_up", "1 while Redis answers.", |m| &m.redis_up),
    ("near_live", "1 while the near cache's invalidation feed is trusted.", |m| &m.near_live),
    ("near_bytes", "Size of the near cache.", |m| &m.near_bytes),
    ("near_entries", "Values in the near cache.", |m| &m.near_entries),
    ("near_invalidations", "Invalidations applied to the near cache.", |m| &m.near_invalidations),
    ("merged_reads", "GETs answered by an identical GET in the same batch.", |m| &m.merged_reads),
    ("redirects", "MOVED and ASK replies followed.", |m| &m.redirects),
    ("reloads", "Configuration reloads applied.", |m| &m.reloads),
    ("reload_failures", "Configuration reloads refused.", |m| &m.reload_failures),
];

const PER_RULE: &[Definition<RuleMetrics>] = &[
    ("waiters", "Readers waiting for a load.", |m| &m.waiters),
    ("lease_takeovers", "Leases taken over from a holder that stopped renewing.", |m| &m.takeovers),
    ("refused_stores", "Loaded values that were not stored.", |m| &m.refused_stores),
    ("revocations", "Writes to matching keys, each revoking any load in flight.", |m| &m.revocations),
];

const PER_ORIGIN: &[Definition<OriginMetrics>] = &[
    ("origin_in_flight", "Requests running at the origin.", |m| &m.in_flight),
    ("origin_queued", "Loads waiting for their turn at the origin.", |m| &m.queued),
    ("origin_rejected", "Loads refused by the origin's queue or breaker.", |m| &m.rejected),
];

impl Metrics {
    pub fn encode(self: &Arc<Self>) -> String {
        let mut registry = Registry::with_prefix("herdgate");
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
        text
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (rules, origins) = (self.rules(), self.origins());
        for (name, help, find) in PROCESS {
            let metric = find(self);
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)?;
        }
        encode_each(&mut encoder, PER_RULE, "rule", &rules)?;
        encode_each(&mut encoder, PER_ORIGIN, "origin", &origins)?;

        let reads = rules.iter().flat_map(|(name, rule)| {
            Outcome::ALL
                .map(|it| ([("rule", &**name), ("outcome", it.label())], ConstCounter::new(rule.reads(it))))
        });
        encode_family(&mut encoder, "reads", "Reads of matching keys, by how each was answered.", reads)?;

        let loads = rules.iter().flat_map(|(name, rule)| {
            LoadResult::ALL
                .map(|it| ([("rule", &**name), ("result", it.label())], ConstCounter::new(rule.loads(it))))
        });
        encode_family(&mut encoder, "loads", "Keys fetched from the origin.", loads)?;

        let breakers = origins.iter().flat_map(|(name, origin)| {
            let now = origin.breaker();
            BreakerState::ALL.map(|it| {
                ([("origin", &**name), ("state", it.label())], ConstGauge::new(i64::from(it == now)))
            })
        });
        encode_family(
            &mut encoder,
            "origin_breaker",
            "1 for the circuit breaker's present state.",
            breakers,
        )?;

        let mut family =
            encoder.encode_descriptor("load_seconds", "Time a load took.", None, MetricType::Histogram)?;
        for (name, rule) in &rules {
            let times = rule.latencies();
            family.encode_family(&[("rule", &**name)])?.encode_histogram::<NoLabelSet>(
                times.sum().as_secs_f64(),
                times.count(),
                &times.buckets(),
                None,
            )?;
        }
        Ok(())
    }
}

fn encode_each<T>(
    encoder: &mut DescriptorEncoder,
    definitions: &[Definition<T>],
    label: &str,
    members: &[(String, Arc<T>)],
) -> fmt::Result {
    let Some((_, first)) = members.first() else { return Ok(()) };
    for (name, help, find) in definitions {
        let mut family = encoder.encode_descriptor(name, help, None, find(first).metric_type())?;
        for (member, metrics) in members {
            find(metrics).encode(family.encode_family(&[(label, &**member)])?)?;
        }
    }
    Ok(())
}

fn encode_family<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl Iterator<Item = ([(&'a str, &'a str); 2], impl EncodeMetric)>,
) -> fmt::Result {
    let series: Vec<_> = series.collect();
    let Some((_, first)) = series.first() else { return Ok(()) };
    let mut family = encoder.encode_descriptor(name, help, None, first.metric_type())?;
    series.iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn counts_appear_under_their_fixed_names_and_keys_do_not() {
        let metrics = Metrics::new();
        metrics.rule("shop").read(Outcome::Hit, b"secret-key");
        metrics.rule("shop").read(Outcome::Hit, b"secret-key");
        metrics.rule("shop").load(LoadResult::Absent, Duration::from_millis(250));
        metrics.rule("a\"b").takeovers.inc();
        metrics.origin("db").set_breaker(BreakerState::Open);
        metrics.clients.set(3);
        let text = metrics.encode();
        for line in [
            "# TYPE herdgate_reads_total counter",
            r#"herdgate_reads_total{rule="shop",outcome="hit"} 2"#,
            r#"herdgate_reads_total{rule="shop",outcome="error"} 0"#,
            r#"herdgate_loads_total{rule="shop",result="absent"} 1"#,
            r#"herdgate_load_seconds_sum{rule="shop"} 0.25"#,
            r#"herdgate_load_seconds_bucket{rule="shop",le="0.15"} 0"#,
            r#"herdgate_load_seconds_bucket{rule="shop",le="0.25"} 1"#,
            r#"herdgate_load_seconds_bucket{rule="shop",le="+Inf"} 1"#,
            r#"herdgate_lease_takeovers_total{rule="a\"b"} 1"#,
            r#"herdgate_origin_breaker{origin="db",state="open"} 1"#,
            r#"herdgate_origin_breaker{origin="db",state="closed"} 0"#,
            "herdgate_clients 3",
        ] {
            assert!(text.lines().any(|other| other == line), "{line} is not in\n{text}");
        }
        assert!(!text.contains("secret-key"));
    }

    #[test]
    fn a_reload_keeps_the_counts_of_what_remains() {
        let metrics = Metrics::new();
        metrics.rule("kept").read(Outcome::Near, b"k");
        metrics.rule("gone");
        metrics.origin("gone");
        metrics.retain(&["kept"], &[]);
        assert_eq!(metrics.rule("kept").reads(Outcome::Near), 1);
        assert!(!metrics.encode().contains("gone"));
    }
}

//! The metrics' names and meanings, in Prometheus's text format.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{
    BreakerState, ChangeMetrics, ClearCause, DuplicateCause, Latencies, LoadResult, Metrics, OriginMetrics,
    Outcome, RuleMetrics, StoreFailure, WaitResult,
};

/// A name, its help text and where to find its value in a `T`.
type Definition<T> = (&'static str, &'static str, fn(&T) -> &dyn EncodeMetric);

const PROCESS: &[Definition<Metrics>] = &[
    ("clients", "Connected clients.", |m| &m.clients),
    ("clients_accepted", "Client connections accepted.", |m| &m.clients_accepted),
    ("clients_refused", "Client connections refused.", |m| &m.clients_refused),
    ("redis_connections", "Connections to Redis that carry clients' commands.", |m| &m.redis_connections),
    ("redis_up", "1 while Redis answers.", |m| &m.redis_up),
    ("redis_replica", "1 while the proxy's Redis is a replica, which stores nothing.", |m| &m.redis_replica),
    ("near_live", "1 while the near cache's invalidation feed is trusted.", |m| &m.near_live),
    ("near_bytes", "Size of the near cache.", |m| &m.near_bytes),
    ("near_entries", "Values in the near cache.", |m| &m.near_entries),
    ("near_invalidations", "Invalidations applied to the near cache.", |m| &m.near_invalidations),
    ("merged_reads", "GETs answered by an identical GET in the same batch.", |m| &m.merged_reads),
    ("resent_reads", "Reads sent again on a client's own connection.", |m| &m.resent_reads),
    ("redirects", "MOVED and ASK replies followed.", |m| &m.redirects),
    ("reloads", "Configuration reloads applied.", |m| &m.reloads),
    ("reload_failures", "Configuration reloads refused.", |m| &m.reload_failures),
];

const PER_RULE: &[Definition<RuleMetrics>] = &[
    ("waiters", "Readers waiting for a load or a build.", |m| &m.waiters),
    ("lease_takeovers", "Leases taken over from a holder that stopped renewing.", |m| &m.takeovers),
    ("refused_stores", "Loaded values that were not stored.", |m| &m.refused_stores),
    ("revocations", "Writes to matching keys, each revoking any load in flight.", |m| &m.revocations),
    ("doubted_values", "Values whose life was cut short because they may be old.", |m| &m.doubted_values),
];

const PER_LOADING_RULE: &[Definition<RuleMetrics>] = &[
    ("audits", "Cached keys that were compared with the origin.", |m| &m.audits),
    ("audit_stale", "Audited keys that were found stale.", |m| &m.audit_stale),
];

const PER_CLIENT_FILLED_RULE: &[Definition<RuleMetrics>] = &[
    ("builds", "Readers that were given a miss so as to build the value for all.", |m| &m.builds),
    ("build_timeouts", "Builds whose key was not written within fill_timeout.", |m| &m.build_timeouts),
];

const PER_CHANGE_LOG: &[Definition<ChangeMetrics>] = &[
    ("changes_reading", "1 on the proxy that reads the origin's change log.", |m| &m.reading),
    ("changes_lag_seconds", "Age of the oldest commit not yet invalidated.", |m| &m.lag_seconds),
    ("changes_rows", "Row changes read from the log.", |m| &m.rows),
    ("changes_keys_invalidated", "Keys invalidated for those changes.", |m| &m.keys_invalidated),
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
        for (name, help, find) in PROCESS {
            let metric = find(self);
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)?;
        }
        let rules = self.rules();
        let (client_filled, loading): (Vec<_>, Vec<_>) =
            rules.iter().cloned().partition(|(_, rule)| rule.is_client_filled());
        encode_rules(Group { encoder: &mut encoder, label: "rule", members: &rules })?;
        encode_loads(Group { encoder: &mut encoder, label: "rule", members: &loading })?;
        encode_builds(Group { encoder: &mut encoder, label: "rule", members: &client_filled })?;
        encode_origins(Group { encoder: &mut encoder, label: "origin", members: &self.origins() })?;
        encode_change_logs(Group { encoder: &mut encoder, label: "origin", members: &self.change_logs() })
    }
}

fn encode_rules(mut rules: Group<RuleMetrics>) -> fmt::Result {
    rules.plain(PER_RULE)?;
    rules.split("reads", "Reads of matching keys, by how each was answered.", "outcome", |rule| {
        Outcome::ALL.map(|it| (it.label(), ConstCounter::new(rule.reads(it))))
    })?;
    rules.split("store_failures", "Leases and values that Redis would not take.", "cause", |rule| {
        StoreFailure::ALL.map(|it| (it.label(), ConstCounter::new(rule.store_failures(it))))
    })?;
    let help = "Time a reader waited for a load or a build, by what the wait ended with.";
    rules.family("wait_seconds", help, MetricType::Histogram, |rule, label, family| {
        WaitResult::ALL.into_iter().try_for_each(|result| {
            encode_times(rule.wait_times(result), family.encode_family(&[label, ("result", result.label())])?)
        })
    })
}

fn encode_loads(mut rules: Group<RuleMetrics>) -> fmt::Result {
    rules.plain(PER_LOADING_RULE)?;
    rules.split("loads", "Keys fetched from the origin.", "result", |rule| {
        LoadResult::ALL.map(|it| (it.label(), ConstCounter::new(rule.loads(it))))
    })?;
    rules.histogram("load_seconds", "Time a load took.", RuleMetrics::load_times)
}

fn encode_builds(mut rules: Group<RuleMetrics>) -> fmt::Result {
    rules.plain(PER_CLIENT_FILLED_RULE)?;
    let help = "1 while the rule keeps readers from waiting, since waiting has not paid.";
    rules.family("fill_paused", help, MetricType::Gauge, |rule, label, family| {
        ConstGauge::new(i64::from(rule.is_paused())).encode(family.encode_family(&[label])?)
    })?;
    let help = "Nils given while a build of the key was under way.";
    rules.split("duplicate_builds", help, "cause", |rule| {
        DuplicateCause::ALL.map(|it| (it.label(), ConstCounter::new(rule.duplicate_builds(it))))
    })?;
    let help = "Reads that missed and were answered by another reader's build.";
    rules.family("builds_avoided", help, MetricType::Counter, |rule, label, family| {
        ConstCounter::new(rule.reads(Outcome::Coalesced)).encode(family.encode_family(&[label])?)
    })?;
    rules.histogram("build_seconds", "Time from a miss to the write of its key.", RuleMetrics::build_times)
}

fn encode_origins(mut origins: Group<OriginMetrics>) -> fmt::Result {
    origins.plain(PER_ORIGIN)?;
    origins.split("origin_breaker", "1 for the circuit breaker's present state.", "state", |origin| {
        let now = origin.breaker();
        BreakerState::ALL.map(|it| (it.label(), ConstGauge::new(i64::from(it == now))))
    })
}

fn encode_change_logs(mut logs: Group<ChangeMetrics>) -> fmt::Result {
    logs.plain(PER_CHANGE_LOG)?;
    logs.split("changes_clearings", "Rules cleared in place of single keys.", "cause", |log| {
        ClearCause::ALL.map(|it| (it.label(), ConstCounter::new(log.clearings(it))))
    })
}

fn encode_times(times: Latencies, mut series: MetricEncoder) -> fmt::Result {
    series.encode_histogram::<NoLabelSet>(times.sum().as_secs_f64(), times.count(), &times.buckets(), None)
}

/// Writes metrics that have a series for each member, such as each rule. With no members it writes nothing.
struct Group<'a, 'b, T> {
    encoder: &'a mut DescriptorEncoder<'b>,
    /// The label that holds a member's name.
    label: &'static str,
    members: &'a [(String, Arc<T>)],
}

impl<T> Group<'_, '_, T> {
    fn plain(&mut self, definitions: &[Definition<T>]) -> fmt::Result {
        let Some((_, first)) = self.members.first() else { return Ok(()) };
        definitions.iter().try_for_each(|(name, help, find)| {
            self.family(name, help, find(first).metric_type(), |member, label, family| {
                find(member).encode(family.encode_family(&[label])?)
            })
        })
    }

    /// Writes a metric that a second label, `by`, splits into several series for each member.
    fn split<M: EncodeMetric, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        by: &str,
        series: fn(&T) -> [(&'static str, M); N],
    ) -> fmt::Result {
        let Some((_, first)) = self.members.first() else { return Ok(()) };
        self.family(name, help, series(first)[0].1.metric_type(), |member, label, family| {
            series(member)
                .iter()
                .try_for_each(|(value, metric)| metric.encode(family.encode_family(&[label, (by, *value)])?))
        })
    }

    fn histogram(&mut self, name: &str, help: &str, find: fn(&T) -> Latencies) -> fmt::Result {
        self.family(name, help, MetricType::Histogram, |member, label, family| {
            encode_times(find(member), family.encode_family(&[label])?)
        })
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        encode: impl Fn(&T, (&str, &str), &mut MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        if self.members.is_empty() {
            return Ok(());
        }
        let mut family = self.encoder.encode_descriptor(name, help, None, kind)?;
        self.members.iter().try_for_each(|(name, member)| encode(member, (self.label, name), &mut family))
    }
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
    fn builds_change_logs_and_store_failures_have_their_series() {
        let metrics = Metrics::new();
        let (pages, log) = (metrics.rule("pages"), metrics.changes("db"));
        pages.set_client_filled(true);
        pages.read(Outcome::Coalesced, b"k");
        pages.built(Duration::from_millis(500));
        metrics.rule("shop").store_failed(StoreFailure::Full);
        log.reading.set(1);
        log.set_lag(Duration::from_millis(250));
        log.cleared(ClearCause::Truncate);
        let text = metrics.encode();
        for line in [
            r#"herdgate_builds_avoided_total{rule="pages"} 1"#,
            r#"herdgate_build_seconds_sum{rule="pages"} 0.5"#,
            r#"herdgate_store_failures_total{rule="shop",cause="full"} 1"#,
            r#"herdgate_changes_reading{origin="db"} 1"#,
            r#"herdgate_changes_lag_seconds{origin="db"} 0.25"#,
            r#"herdgate_changes_clearings_total{origin="db",cause="truncate"} 1"#,
        ] {
            assert!(text.lines().any(|other| other == line), "{line} is not in\n{text}");
        }
        assert!(
            !text.contains(r#"builds_total{rule="shop""#) && !text.contains(r#"loads_total{rule="pages""#)
        );
    }

    #[test]
    fn a_reload_keeps_the_counts_of_what_remains() {
        let metrics = Metrics::new();
        metrics.rule("kept").read(Outcome::Near, b"k");
        metrics.rule("gone");
        metrics.origin("gone");
        metrics.changes("gone");
        metrics.retain(&["kept"], &[]);
        metrics.retain_changes(&[]);
        assert_eq!(metrics.rule("kept").reads(Outcome::Near), 1);
        assert!(!metrics.encode().contains("gone"));
    }
}

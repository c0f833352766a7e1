//! The dashboard, the alert rules and the docs name only metrics that exist.

use std::collections::BTreeSet;

use super::Metrics;

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn exposition() -> String {
    let metrics = Metrics::new();
    metrics.rule("shop");
    metrics.rule("pages").set_client_filled(true);
    metrics.origin("db");
    metrics.changes("db");
    metrics.encode()
}

fn names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("herdgate_"))
        .collect()
}

/// Checks each selector's metric, and its labels and their values, against one series.
fn check_selectors(text: &str) {
    let exposition = exposition();
    assert!(names(text).len() >= 5);
    for name in names(text) {
        let series: Vec<_> =
            exposition.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect();
        assert!(!series.is_empty(), "there is no {name}");
        let opening = format!("{name}{{");
        let matchers =
            text.split(&opening).skip(1).flat_map(|after| after.split_once('}').unwrap().0.split(", "));
        for (label, values) in matchers.map(|matcher| matcher.split_once('"').unwrap()) {
            let label = label.trim_end_matches(['=', '!', '~']);
            for value in values.trim_end_matches('"').split('|').filter(|value| !value.starts_with('$')) {
                let pair = format!("{label}=\"{value}\"");
                assert!(series.iter().any(|line| line.contains(&pair)), "{name} has no {pair}");
            }
        }
    }
}

#[test]
fn the_alerts_select_real_series() {
    check_selectors(&read("deploy/prometheus-alerts.yaml"));
}

#[test]
fn the_dashboard_selects_real_series() {
    let dashboard: serde_json::Value = serde_json::from_str(&read("deploy/grafana-dashboard.json")).unwrap();
    check_selectors(&dashboard.to_string().replace("\\\"", "\""));
}

#[test]
fn the_docs_list_exactly_the_metrics_there_are() {
    let families: String = exposition()
        .lines()
        .filter(|line| line.starts_with("# TYPE"))
        .flat_map(|line| [line, "\n"])
        .collect();
    assert_eq!(names(&read("docs/metrics.md")), names(&families));
}

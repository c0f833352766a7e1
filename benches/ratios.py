"""The tables of CPU and throughput: the targets, what the manual publishes beside them, and every figure."""

from collections.abc import Iterable

from figures import Figure, Target
from tables import Report, table
from throughput import BASELINE, MAIN, PEERS, Results
from turns import Samples

SETUPS = {
    MAIN: "a client-filled rule",
    "mutex": "a loader",
    "mutex-stale": "a loader with `stale_for`",
    "logical": "a `logical` loader",
    "100-rules": "the last of 100 rules",
    "near-cache": "a loader with `near_ttl`",
    "2-workers": "no rule, `workers = 2`",
    "cluster": "no rule, a Cluster of three",
}
# In each of these cases, the most CPU that either kind of rule should take, as a share of the leaner rival's.
MOST_CPU = {"get": 0.9, "get-pipelined": 0.8, "set": 1.1}
RIVALS = ("HAProxy", "predixy")
# The most CPU that the proxy should take for a Cluster, as a multiple of that for one Redis.
MOST_FOR_CLUSTER = 1.3
DETAILS = {
    "A second": ("rate", ",.0f"),
    "p50 ms": ("p50_ms", ".2f"),
    "p99 ms": ("p99_ms", ".2f"),
    "Proxy ns": ("proxy_ns", ",.0f"),
    "Redis ns": ("redis_ns", ",.0f"),
    "Peak MiB": ("peak_mib", ".1f"),
    "Redis commands": ("commands", ".2f"),
}


def ranked(samples: Samples, names: Iterable[str], field: str) -> list[str]:
    """Those that ran, from the lowest figure to the highest."""
    return sorted(samples.keys() & names, key=lambda name: samples.figure(name, field).median)


def cpu_ratio(samples: Samples, name: str, peers: Iterable[str]) -> Figure | None:
    """To the leanest of the peers."""
    return samples.ratio(name, next(iter(ranked(samples, peers, "cpu_ns")), None), "cpu_ns")


def shown(figure: Figure | None) -> str:
    return f"{figure:.2f}" if figure else ""


def against_peers(results: Results) -> str:
    rows = [
        (
            case.title,
            f"{shown(cpu_ratio(samples, 'herdgate', PEERS))}, {ranked(samples, PEERS, 'cpu_ns')[0]}",
            f"{shown(samples.ratio('herdgate', by_rate[-1], 'rate'))}, {by_rate[-1]}",
            shown(samples.ratio("herdgate", "direct", "rate")),
            f"{samples.figure('herdgate', 'p99_ms'):.1f}",
        )
        for case, samples in results.items()
        if "herdgate" in samples and (by_rate := ranked(samples, PEERS, "rate"))
    ]
    return table(
        "Keys with no rule | CPU ÷ leanest peer | Rate ÷ fastest peer | Rate ÷ direct | p99 ms", rows
    )


def with_rules(results: Results) -> str:
    rows = [
        (
            f"{case.title}: {words}",
            shown(samples.ratio(name, "herdgate", "cpu_ns")),
            f"{Figure(sample.proxy_ns / 1000 for sample in samples[name]):.1f}",
            f"{Figure(sample.rate / 1000 for sample in samples[name]):.0f}",
            f"{samples.figure(name, 'p99_ms'):.1f}",
        )
        for case, samples in results.items()
        for name, words in SETUPS.items()
        if name in samples
    ]
    return table("Case | CPU ÷ no rule | The proxy's µs a request | Thousands a second | p99 ms", rows)


def details(title: str, samples: Samples) -> str:
    def cell(name: str, field: str, spec: str) -> str:
        figure = samples.figure(name, field)
        return format(figure, spec) if figure.high else ""

    rows = [(name, *(cell(name, *column) for column in DETAILS.values())) for name in samples]
    return table(" | ".join((title, *DETAILS)), rows)


def report_of(results: Results, has_baseline: bool) -> Report:
    report = Report({"details": "\n".join(details(case.title, samples) for case, samples in results.items())})
    costs, clusters, changes = [], [], []
    for case, samples in results.items():
        if limit := MOST_CPU.get(case.name):
            costs += [
                Target(f"{case.title}: {SETUPS[name]}", cpu_ratio(samples, name, RIVALS), limit)
                for name in (MAIN, "mutex")
            ]
        if "cluster" in case.setups:
            clusters.append(
                Target(case.title, samples.ratio("cluster", "herdgate", "proxy_ns"), MOST_FOR_CLUSTER)
            )
        if has_baseline:
            changes.append(Target(f"{case.title}: no rule", samples.ratio("herdgate", BASELINE, "cpu_ns"), 1))
            changes += [
                Target(f"{case.title}: {words}", samples.ratio(name, f"{BASELINE}-{name}", "cpu_ns"), 1)
                for name, words in SETUPS.items()
                if f"{BASELINE}-{name}" in case.setups
            ]
    rivals = [name for name in RIVALS if any(name in samples for samples in results.values())]
    report.judge(
        "cpu", "CPU ÷ " + ("the leaner of " if len(rivals) > 1 else "") + " and ".join(rivals), costs
    )
    report.judge("cluster", "The proxy's CPU for a Cluster ÷ for one Redis", clusters)
    report.judge(BASELINE, "CPU ÷ baseline", changes)
    report.sections |= {"peers": against_peers(results), "rules": with_rules(results)}
    return report

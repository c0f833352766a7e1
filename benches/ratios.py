"""The tables of throughput: every figure, what the manual publishes, and the targets."""

from collections.abc import Mapping

from tables import Sections, table
from throughput import BASELINE, PEERS, Results
from turns import Sample

BEST_PEER = "best peer"
SETUPS = {
    "mutex": "a `mutex` rule",
    "mutex-stale": "`mutex` with `stale_for`",
    "logical": "a `logical` rule",
    "client-filled": "a client-filled rule",
    "100-rules": "the last of 100 rules",
    "near-cache": "a rule with `near_ttl`",
    "2-workers": "no rule, `workers = 2`",
    "cluster": "no rule, a Cluster of three",
}
HITS = ("mutex", "mutex-stale", "logical", "client-filled")
# In this case, the first contender's rate over the second's should be at least so much.
TARGETS = (
    *(("get-pipelined", setup, BEST_PEER, 1.10) for setup in HITS),
    *(("get-pipelined", setup, "herdgate", 0.95) for setup in HITS),
    ("set", "mutex", "herdgate", 0.85),
    ("set-alone", "mutex", "herdgate", 0.85),
    ("miss", "herdgate", "pgbench", 0.30),
    ("miss", "batched", "pgbench", 0.50),
    ("get-alone", "herdgate", BEST_PEER, 0.97),
)

Samples = Mapping[str, Sample]


def fastest_peer(samples: Samples) -> str | None:
    return max((name for name in PEERS if name in samples), key=lambda name: samples[name].rate, default=None)


def ratio(samples: Samples, name: str, to: str) -> float | None:
    other = fastest_peer(samples) if to == BEST_PEER else to
    return (
        samples[name].rate / samples[other].rate if name in samples and other and other in samples else None
    )


def shown(samples: Samples, name: str, to: str) -> str:
    value = ratio(samples, name, to)
    return "" if value is None else f"{value:.2f}"


def against_peers(results: Results) -> str:
    rows = []
    for case, samples in results.items():
        if (ours := samples.get("herdgate")) and (fastest := fastest_peer(samples)):
            least, leanest = min((samples[name].proxy_ns, name) for name in PEERS if name in samples)
            speed = f"{shown(samples, 'herdgate', fastest)} ({fastest})"
            cost = f"{ours.proxy_ns / least:.2f} ({leanest})"
            rows.append((case.title, f"{ours.rate:,.0f}", shown(samples, "herdgate", "direct"), speed, cost))
    return table("Keys with no rule | A second | ÷ direct | ÷ fastest peer | CPU ÷ leanest peer", rows)


def with_rules(results: Results) -> str:
    rows = [
        (
            f"{case.title}: {words}",
            shown(samples, name, "herdgate"),
            shown(samples, name, BEST_PEER),
            f"{samples[name].proxy_ns / 1000:.1f}",
            f"{samples[name].p99_ms:.2f}",
        )
        for case, samples in results.items()
        for name, words in SETUPS.items()
        if name in samples
    ]
    return table("Case | ÷ no rule | ÷ fastest peer | CPU µs a request | p99 ms", rows)


def details(title: str, samples: Samples) -> str:
    rows = [
        (
            name,
            f"{sample.rate:,.0f}",
            *(f"{figure:.2f}" if figure else "" for figure in (sample.p50_ms, sample.p99_ms)),
            *(f"{figure:,.0f}" if figure else "" for figure in (sample.proxy_ns, sample.redis_ns)),
            f"{sample.peak_mib:.1f}" if sample.peak_mib else "",
            f"{sample.reads:.1%}" if sample.reads else "",
        )
        for name, sample in samples.items()
    ]
    return table(
        f"{title} | A second | p50 ms | p99 ms | Proxy ns | Redis ns | Peak MiB | Reads in Redis", rows
    )


def throughput_sections(results: Results) -> Sections:
    return {
        "details": "\n".join(details(case.title, samples) for case, samples in results.items()),
        "peers": against_peers(results),
        "rules": with_rules(results),
    }


def verdicts(cases: Mapping[str, Samples]) -> Sections:
    """How the cases, by name, compare with their targets and with the baseline."""
    targets = [
        (f"{case}: {name} ÷ {to}", f"{value:.2f}", f"{target:.2f}", "met" if value >= target else "MISSED")
        for case, name, to, target in TARGETS
        if (value := ratio(cases.get(case, {}), name, to)) is not None
    ]
    changes = [
        (f"{case}: {name}", figure)
        for case, samples in cases.items()
        for name in samples
        if (figure := shown(samples, name, BASELINE if name == "herdgate" else f"{BASELINE}-{name}"))
    ]
    tables = (
        ("targets", "Ratio | Measured | Target | Verdict", targets),
        (BASELINE, "Case | ÷ baseline", changes),
    )
    return {name: table(header, rows) for name, header, rows in tables if rows}

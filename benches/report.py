"""The results as Markdown tables."""

from collections.abc import Iterable

from footprint import IDLE_CLIENTS, Footprint
from stampede import ORIGIN_SECONDS, Herd
from throughput import PEERS, Results


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(" | ")
    lines = [names, ["---"] + ["--:"] * (len(names) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def summary(results: Results) -> str:
    rows = []
    for case, samples in results.items():
        ours, peers = samples["herdgate"], {name: samples[name] for name in PEERS if name in samples}
        fastest = max(peers, key=lambda name: peers[name].rate)
        leanest = min(peers, key=lambda name: peers[name].proxy_ns)
        speed, cost = ours.rate / peers[fastest].rate, ours.proxy_ns / peers[leanest].proxy_ns
        rows.append((case, f"{speed:.2f} ({fastest})", f"{cost:.2f} ({leanest})"))
    return table("herdgate ÷ best peer | Throughput | Proxy CPU per request", rows)


def details(results: Results) -> str:
    tables = []
    for case, samples in results.items():
        direct = samples["direct"].rate
        rows = [
            (
                f"{name} ({direct:,.0f} a second)" if name == "direct" else name,
                f"{sample.rate / direct:.2f}",
                f"{sample.p50_ms:.2f}",
                f"{sample.p99_ms:.2f}",
                f"{sample.proxy_ns:,.0f}" if sample.proxy_ns else "",
                f"{sample.redis_ns:,.0f}",
                f"{sample.peak_mib:.1f}" if sample.peak_mib else "",
                f"{sample.reads:.1%}" if case.startswith("GET") else "",
            )
            for name, sample in samples.items()
        ]
        header = f"{case} | ÷ direct | p50 ms | p99 ms | Proxy ns | Redis ns | Peak MiB | Reads in Redis"
        tables.append(table(header, rows))
    return "\n".join(tables)


def herds(results: dict[str, Herd]) -> str:
    rows = [
        (
            name,
            f"{herd.origin_requests:.0f}",
            f"{herd.last_reply_seconds / ORIGIN_SECONDS:.2f}",
            f"{herd.commands_per_client:.2f}",
        )
        for name, herd in results.items()
    ]
    return table("Stampede | Origin requests | Last reply ÷ origin's time | Redis commands a client", rows)


def memory(footprint: Footprint) -> str:
    rest = [
        ("Idle, with one rule", f"{footprint.idle_mib:.1f} MiB"),
        (f"Each of {IDLE_CLIENTS:,} idle clients", f"{footprint.kib_per_client:.1f} KiB"),
    ]
    growth = [
        (step.command, f"{step.elements:,}", f"{step.seconds * 1000:.1f}", f"{step.added_mib:.1f}")
        for step in footprint.growth
    ]
    return table("Memory | Resident", rest) + "\n" + table("One reply | Elements | ms | Added MiB", growth)

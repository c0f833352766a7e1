"""Throughput, latency, CPU and memory under redis-benchmark: every contender in turn, round after round."""

import csv
import os
import subprocess
import sys
from dataclasses import astuple, dataclass
from statistics import median

from processes import Lab, Server, free_port, origin, rule
from wire import Connection

KEYS = 10_000
LARGE_KEYS = 100
SMALL, LARGE = "x" * 256, "x" * 65536
LOGICAL = 'strategy = "logical"\nttl = "1h"\nstale_for = "1h"'
PEERS = ("HAProxy", "twemproxy", "predixy")
RUN_TIMEOUT = 120


@dataclass(frozen=True)
class Case:
    name: str
    requests: int
    options: str
    command: tuple[str, ...]
    # The other set-ups of herdgate that it is run with.
    variants: tuple[str, ...] = ()


GET = ("GET", "key:__rand_int__")
SET = ("SET", "set:__rand_int__", SMALL)
CASES = (
    Case("GET, 50 clients", 150_000, f"-c 50 -r {KEYS}", GET, ("logical", "2 workers", "Cluster")),
    Case(
        "GET, 50 clients, pipeline 16",
        1_000_000,
        f"-c 50 -P 16 -r {KEYS}",
        GET,
        ("logical", "100 rules", "near cache", "2 workers", "Cluster"),
    ),
    Case("GET, 1 client", 20_000, f"-c 1 -r {KEYS}", GET),
    Case("SET, 50 clients", 150_000, f"-c 50 -r {KEYS}", SET),
    Case("SET, 50 clients, pipeline 16", 600_000, f"-c 50 -P 16 -r {KEYS}", SET),
    Case("GET of 64 KiB, 50 clients", 20_000, f"-c 50 -r {LARGE_KEYS}", ("GET", "large:__rand_int__")),
    Case("SET of 64 KiB, 50 clients", 20_000, f"-c 50 -r {LARGE_KEYS}", ("SET", "large:__rand_int__", LARGE)),
    Case("GET of one key, 50 clients", 150_000, "-c 50", ("GET", "key:000000000001"), ("logical",)),
)


@dataclass(frozen=True)
class Contender:
    port: int
    proxy: Server | None
    nodes: list[Server]


@dataclass(frozen=True)
class Sample:
    rate: float
    p50_ms: float
    p99_ms: float
    proxy_ns: float
    redis_ns: float
    peak_mib: float
    # GETs that Redis ran, for each request.
    reads: float


Results = dict[str, dict[str, Sample]]


def start_contenders(lab: Lab) -> dict[str, Contender]:
    redis, cluster = lab.redis(), lab.cluster()
    # Every key is a hit, so no origin listens. A load would be an error, and fail the run.
    api = origin(free_port())
    logical = rule("keys", "key:<id>", LOGICAL)
    others = "".join(rule(f"rule{number}", f"key{number}:<id>", LOGICAL) for number in range(99))
    proxies = {"HAProxy": lab.haproxy(redis), "twemproxy": lab.twemproxy(redis)}
    if predixy := os.environ.get("PREDIXY"):
        proxies["predixy"] = lab.predixy(redis, predixy)
    proxies |= {
        "herdgate": lab.herdgate(redis),
        "herdgate, logical": lab.herdgate(redis, api + logical),
        "herdgate, 100 rules": lab.herdgate(redis, api + others + logical),
        "herdgate, near cache": lab.herdgate(redis, api + logical + 'near_ttl = "1h"\n'),
        "herdgate, 2 workers": lab.herdgate(redis, workers=2),
    }
    contenders = {"direct": Contender(redis.port, None, [redis])}
    contenders |= {name: Contender(proxy.port, proxy, [redis]) for name, proxy in proxies.items()}
    in_front = lab.herdgate(cluster[0])
    contenders["herdgate, Cluster"] = Contender(in_front.port, in_front, cluster)
    for port in (redis.port, in_front.port):
        with Connection(port) as connection:
            connection.call_all(("SET", f"key:{number:012}", SMALL, "EX", "7200") for number in range(KEYS))
            connection.call_all(("SET", f"large:{number:012}", LARGE) for number in range(LARGE_KEYS))
    return contenders


def reads_so_far(contender: Contender) -> int:
    total = 0
    for node in contender.nodes:
        with Connection(node.port) as connection:
            total += connection.counter("commandstats", "cmdstat_get:calls=")
    return total


def sample(case: Case, contender: Contender, requests: int) -> Sample:
    proxy = contender.proxy

    def counters() -> tuple[int, int, int]:
        redis_ns = sum(node.cpu_ns() for node in contender.nodes)
        return proxy.cpu_ns() if proxy else 0, redis_ns, reads_so_far(contender)

    if proxy:
        proxy.forget_peak()
    options = f"-h 127.0.0.1 -p {contender.port} -n {requests} --csv {case.options}".split()
    before = counters()
    done = subprocess.run(
        ["redis-benchmark", *options, *case.command],
        check=False,
        capture_output=True,
        text=True,
        timeout=RUN_TIMEOUT,
    )
    proxy_ns, redis_ns, reads = ((new - old) / requests for new, old in zip(counters(), before, strict=True))
    if done.returncode != 0:
        raise SystemExit(f"redis-benchmark failed on {case.name}: {done.stderr}")
    row = next(csv.DictReader(done.stdout.splitlines()))
    peak = proxy.memory_kib("VmHWM") / 1024 if proxy else 0
    latencies = float(row["p50_latency_ms"]), float(row["p99_latency_ms"])
    return Sample(float(row["rps"]), *latencies, proxy_ns, redis_ns, peak, reads)


def measure(lab: Lab, rounds: int, only: str) -> Results:
    """The median of each figure. Each round starts with another contender, so that none always follows the same."""
    contenders = start_contenders(lab)
    results: Results = {}
    for case in (case for case in CASES if only in case.name):
        print(case.name, file=sys.stderr)
        wanted = ("direct", *PEERS, "herdgate", *(f"herdgate, {variant}" for variant in case.variants))
        names = [name for name in wanted if name in contenders]
        samples: dict[str, list[Sample]] = {name: [] for name in names}
        for name in names:
            sample(case, contenders[name], case.requests // 5)
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(sample(case, contenders[name], case.requests))
        results[case.name] = {
            name: Sample(*map(median, zip(*map(astuple, taken), strict=True)))
            for name, taken in samples.items()
        }
    return results

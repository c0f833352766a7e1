"""Misses of distinct keys that load from PostgreSQL, against pgbench running the same query."""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from processes import Lab, Postgres, Server, output_of
from ratios import Samples, details, shown
from tables import Sections, table
from turns import Plan, Sample, Turn, redis_benchmark, take_turns
from wire import Connection

CLIENTS = {"miss": 50, "miss-alone": 1}
ROWS = 1_000_000
# redis-benchmark pads its numbers to 12 digits, and an `int` capture takes no leading zero, so a 1 goes first.
FIRST_ID = 10**12
RULE = """
[[rules]]
name = "shop"
pattern = "shop:<id:int>"
origin = "db"
query = "SELECT * FROM shop WHERE id = $1"
ttl = "1h"
"""
BATCHED = RULE + 'batch_query = "SELECT * FROM shop WHERE id = ANY($1)"\nbatch_key = "id"\n'


def pgbench_turn(database: Postgres, rows: int, clients: int, _requests: int) -> Sample:
    """Only its last second counts. A new connection's first queries are slow, and the proxy's are long open."""
    script = f"\\set id random({FIRST_ID}, {FIRST_ID + rows - 1})\nSELECT * FROM shop WHERE id = :id;\n"
    options = f"-M prepared -c {clients} -j {min(clients, 2)} -T 3 -P 1".split()
    output = output_of(*database.pgbench_command(script, *options), errors_too=True)
    return Sample(float(re.findall(r"progress: [\d.]+ s, ([\d.]+) tps", output)[-1]))


def proxy_turn(proxy: Server, redis: Server, rows: int, clients: int, requests: int) -> Sample:
    """The keys are random, so a few come twice. Only those that were loaded and stored count."""
    with Connection(redis.port) as connection:
        connection.call("FLUSHALL")
        before = proxy.cpu_ns(), redis.cpu_ns()
        sample = redis_benchmark(
            proxy.port, requests, f"-c {clients} -r {rows}", ("GET", "shop:1__rand_int__")
        )
        proxy_ns, redis_ns = proxy.cpu_ns() - before[0], redis.cpu_ns() - before[1]
        loaded = int(connection.call("EVAL", "return #redis.call('KEYS', 'shop:*')", "0"))
    if not loaded:
        raise SystemExit("no key was loaded")
    rate = sample.rate * loaded / requests
    return replace(sample, rate=rate, proxy_ns=proxy_ns / loaded, redis_ns=redis_ns / loaded)


def measure(lab: Lab, plan: Plan, cases: list[str], baseline: Path | None) -> dict[str, Samples]:
    redis, database, rows = lab.redis(), lab.postgres("max_connections=300"), plan.scaled(ROWS)
    database.sql(
        f"""CREATE UNLOGGED TABLE shop AS SELECT {FIRST_ID} + n AS id, 'Shop ' || n AS name, n % 5000 AS sold
              FROM generate_series(0, {rows - 1}) AS n;
            ALTER TABLE shop ADD PRIMARY KEY (id);
            VACUUM ANALYZE shop;"""
    )
    setups: dict[str, tuple[str, Path | None]] = {"herdgate": (RULE, None), "batched": (BATCHED, None)}
    if baseline:
        setups |= {"baseline": (RULE, baseline), "baseline-batched": (BATCHED, baseline)}
    proxies = {
        name: lab.herdgate(redis, f'[origins.db]\nurl = "{database.url}"\n{rule}', binary=binary)
        for name, (rule, binary) in setups.items()
        if plan.includes(name)
    }
    results: dict[str, Samples] = {}
    for case in cases:
        print(title(case), file=sys.stderr)
        turns: dict[str, Turn] = {}
        if plan.includes("pgbench"):
            turns["pgbench"] = partial(pgbench_turn, database, rows, CLIENTS[case])
        for name, proxy in proxies.items():
            # A lone client has no one to share a batch with, and would only take long.
            if CLIENTS[case] > 1 or not name.endswith("batched"):
                turns[name] = partial(proxy_turn, proxy, redis, rows, CLIENTS[case])
        results[case] = take_turns(turns, plan.rounds, plan.seconds)
    return results


def title(case: str) -> str:
    return "Misses, 1 client" if CLIENTS[case] == 1 else f"Misses, {CLIENTS[case]} clients"


def sections(results: dict[str, Samples]) -> Sections:
    rows = [
        (title(case) + words, f"{ours.rate:,.0f}", shown(samples, name, "pgbench"), f"{ours.p99_ms:.2f}")
        for case, samples in results.items()
        for name, words in (("herdgate", ""), ("batched", ", with `batch_query`"))
        if (ours := samples.get(name))
    ]
    return {
        "miss-details": "\n".join(details(title(case), samples) for case, samples in results.items()),
        "misses": table("Case | A second | ÷ pgbench | p99 ms", rows),
    }

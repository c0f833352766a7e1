"""Misses of distinct keys that load from PostgreSQL, against pgbench running the same query."""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from figures import Target
from processes import Lab, Postgres, Server, output_of
from ratios import details
from tables import Report, table
from turns import Plan, Sample, Samples, Turn, redis_benchmark, take_turns
from wire import Connection

CLIENTS = {"miss": 50, "miss-alone": 1}
# For each set-up, the words for it and the least share of pgbench's rate that it should reach with many clients.
SETUPS = {"herdgate": ("", 0.4), "batched": (", with `batch_query`", 0.7)}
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


def measure(lab: Lab, plan: Plan, cases: list[str]) -> Report:
    database, rows = lab.postgres("max_connections=300"), plan.scaled(ROWS)
    database.sql(
        f"""CREATE UNLOGGED TABLE shop AS SELECT {FIRST_ID} + n AS id, 'Shop ' || n AS name, n % 5000 AS sold
              FROM generate_series(0, {rows - 1}) AS n;
            ALTER TABLE shop ADD PRIMARY KEY (id);
            VACUUM ANALYZE shop;"""
    )
    setups: dict[str, tuple[str, Path | None]] = {"herdgate": (RULE, None), "batched": (BATCHED, None)}
    if baseline := plan.baseline:
        setups |= {"baseline": (RULE, baseline), "baseline-batched": (BATCHED, baseline)}
    stores = {name: lab.redis() for name in setups}
    proxies = {
        name: lab.herdgate(stores[name], f'[origins.db]\nurl = "{database.url}"\n{rule}', binary=binary)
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
                turns[name] = partial(proxy_turn, proxy, stores[name], rows, CLIENTS[case])
        rounds = plan.rounds if CLIENTS[case] > 1 else (plan.rounds + 2) // 3
        results[case] = take_turns(title(case), turns, rounds, plan.seconds)
    return report_of(results)


def title(case: str) -> str:
    return "Misses, 1 client" if CLIENTS[case] == 1 else f"Misses, {CLIENTS[case]} clients"


def report_of(results: dict[str, Samples]) -> Report:
    rows = [
        (
            title(case) + words,
            f"{samples.figure(name, 'rate'):,.0f}",
            f"{samples.figure(name, 'p99_ms'):.1f}",
        )
        for case, samples in results.items()
        for name, (words, _) in SETUPS.items()
        if name in samples
    ]
    report = Report(
        {
            "miss-details": "\n".join(details(title(case), samples) for case, samples in results.items()),
            "misses": table("Case | A second | p99 ms", rows),
        }
    )
    if "miss" in results:
        targets = [
            Target(
                title("miss") + words, results["miss"].ratio(name, "pgbench", "rate"), least, is_floor=True
            )
            for name, (words, least) in SETUPS.items()
        ]
        report.judge("miss-targets", "Rate ÷ pgbench", targets)
    return report

"""How soon and how cheaply PostgreSQL's commits reach the cache."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import quantiles

import failures
import web
from processes import Lab, Postgres, Server, output_of, wait_until
from tables import table
from wire import Connection

COMMITS_PER_SECOND = 1000
SECONDS = 10
SHOPS = 100_000
MILLION = 1_000_000
PAGES = 1000
# The longest that a change may take to show before the benchmark gives up.
PATIENCE = 45.0
# Ends a client that runs beside the measurement, should it hang.
TIME_LIMIT = ("timeout", "240")

TABLES = f"""
    CREATE TABLE shop (id int PRIMARY KEY, version int NOT NULL);
    INSERT INTO shop SELECT id, 0 FROM generate_series(0, {SHOPS}) id;
    CREATE TABLE list (version int PRIMARY KEY);
    INSERT INTO list VALUES (0);
    CREATE PUBLICATION herdgate FOR TABLE shop, list;
"""
RULES = """
[[rules]]
name = "shop"
pattern = "shop:<id:int>"
origin = "db"
query = "SELECT version FROM shop WHERE id = $1"
shape = "value"
ttl = "1h"
invalidate = [{ table = "shop", columns = { id = "id" } }]

[[rules]]
name = "list"
pattern = "list:<page:int>"
origin = "db"
query = "SELECT version FROM list WHERE $1 >= 0"
shape = "value"
ttl = "1h"
invalidate = [{ table = "list" }]
"""
# Shop 0 is kept for timing.
WRITE = f"\\set id random(1, {SHOPS})\nUPDATE shop SET version = version + 1 WHERE id = :id;\n"


@dataclass(frozen=True)
class Rig:
    database: Postgres
    redis: Server
    proxy: Server
    client: Connection
    console: subprocess.Popen[str]

    def commit(self, update: str) -> bytes:
        """Returns the version that `update` wrote, once it is committed."""
        assert self.console.stdin and self.console.stdout
        print(f"{update} RETURNING version;", file=self.console.stdin, flush=True)
        return self.console.stdout.readline().strip().encode()

    def seconds_until_fresh(self) -> float:
        """From the answer to a commit until a read gets its value. Every earlier commit has then been read."""
        self.client.call("GET", "shop:0")
        version = self.commit("UPDATE shop SET version = version + 1 WHERE id = 0")
        start = time.monotonic()
        while self.client.call("GET", "shop:0") != version:
            pause(start)
        return time.monotonic() - start

    def metric(self, name: str) -> float:
        page = web.get(self.proxy.admin_port, "/metrics")
        values = re.findall(rf"^herdgate_changes_{name}\S* (\S+)$", page, re.MULTILINE)
        return sum(map(float, values))


def pause(start: float) -> None:
    if time.monotonic() - start > PATIENCE:
        raise SystemExit("a change did not reach the cache")
    time.sleep(0.0002)


@contextmanager
def open_rig(lab: Lab) -> Iterator[Rig]:
    # Without waiting for the disk, the writers are as fast as the processor allows.
    database = lab.postgres("wal_level=logical", "max_slot_wal_keep_size=10GB", "fsync=off")
    database.sql(TABLES)
    redis = lab.redis()
    proxy = lab.herdgate(redis, f'[origins.db]\nurl = "{database.url}"\n{RULES}', admin=True)
    psql = [*TIME_LIMIT, "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", database.url]
    with (
        subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as console,
        Connection(proxy.port) as client,
    ):
        rig = Rig(database, redis, proxy, client, console)
        wait_until(lambda: rig.metric("reading") == 1, "the proxy does not read the change log")
        yield rig


def rate_of(report: str) -> float:
    found = re.search(r"tps = ([\d.]+)", report)
    if not found:
        raise SystemExit(f"pgbench failed:\n{report}")
    return float(found[1])


def latency(rig: Rig, seconds: int) -> tuple[str, str]:
    command = rig.database.pgbench_command(WRITE, f"--rate={COMMITS_PER_SECOND}", f"--time={seconds}", "-c2")
    with subprocess.Popen([*TIME_LIMIT, *command], stdout=subprocess.PIPE, text=True) as writer:
        samples: list[float] = []
        while writer.poll() is None or len(samples) < 2:
            samples.append(rig.seconds_until_fresh() * 1000)
            time.sleep(0.005)
        rate = rate_of(writer.communicate()[0])
    cuts = quantiles(samples, n=100, method="inclusive")
    return (
        f"From commit to a fresh read, at {rate:,.0f} commits a second",
        f"median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms",
    )


def fastest_writer(rig: Rig, seconds: int) -> tuple[str, str]:
    clearings = rig.metric("clearings_total")
    rate = rate_of(output_of(*rig.database.pgbench_command(WRITE, f"--time={seconds}", "-c4", "-Mprepared")))
    behind = rig.seconds_until_fresh()
    if rig.metric("clearings_total") != clearings:
        raise SystemExit("the proxy kept up only by clearing the rule")
    return (
        f"Behind after {seconds} s of the fastest writer, {rate:,.0f} commits a second",
        f"{behind * 1000:.0f} ms",
    )


def large_transaction(rig: Rig, rows: int) -> tuple[str, str]:
    rig.proxy.forget_peak()
    rig.database.sql(f"INSERT INTO shop SELECT id, 0 FROM generate_series({SHOPS + 1}, {SHOPS + rows}) id")
    seconds = rig.seconds_until_fresh()
    peak = rig.proxy.memory_kib("VmHWM") / 1024
    return f"A transaction of {rows:,} rows", f"{seconds:.1f} s; the whole proxy peaks at {peak:.0f} MiB"


def list_rule(rig: Rig, unrelated: int) -> tuple[str, str]:
    pages = [f"list:{page}" for page in range(PAGES)]
    with Connection(rig.redis.port) as direct:
        fill = "for n = ARGV[1], ARGV[1] + 9999 do redis.call('SET', 'other:' .. n, n) end"
        for first in range(0, unrelated, 10_000):
            direct.call("EVAL", fill, "0", str(first))
        for page in pages:
            rig.client.call("GET", page)
        if int(direct.call("EXISTS", *pages)) != PAGES:
            raise SystemExit("the pages were not stored")
        rig.commit("UPDATE list SET version = version + 1")
        start = time.monotonic()
        while direct.call("EXISTS", *pages) != b"0":
            pause(start)
    seconds = time.monotonic() - start
    return f"Clearing a list of {PAGES:,} pages beside {unrelated:,} other keys", f"{seconds * 1000:.0f} ms"


def measure(lab: Lab, scale: float) -> str:
    """A Markdown table. `scale` shrinks the times and sizes, for a quick trial."""
    seconds, size = max(1, round(SECONDS * scale)), max(10_000, round(MILLION * scale))
    cases = ((latency, seconds), (fastest_writer, seconds), (large_transaction, size), (list_rule, size))
    rows = []
    with open_rig(lab) as rig:
        for case, amount in cases:
            with failures.surviving(f"changes: {case.__name__}"):
                rows.append(case(rig, amount))
    return table("Case | Result", rows)

"""What herdgate's memory is made of: the process, each client, the near cache, and one large request or reply."""

import time
from contextlib import ExitStack
from statistics import median

import failures
import web
from processes import Lab, Server, open_lab
from tables import Report, table
from turns import Plan, redis_benchmark
from wire import Connection, encode

IDLE_CLIENTS = 5000
BUSY_CLIENTS = 1000
NEAR_MIB = 64
SIZES = (10_000, 100_000, 1_000_000)
ELEMENT = "x" * 16
# Longer than the proxy keeps the buffers of an idle client.
REST_SECONDS = 1.5


def rules(lab: Lab, settings: str = "") -> str:
    origin = lab.cleanup.enter_context(web.serve(None))
    return origin.toml() + web.rule("keys", "key:<id:int>", 'ttl = "1h"\n' + settings)


def with_idle_clients(proxy: Server, clients: int) -> int:
    with ExitStack() as opened:
        for _ in range(clients):
            opened.enter_context(Connection(proxy.port)).call("GET", "other")
        time.sleep(REST_SECONDS)
        return proxy.memory_kib("VmRSS")


def with_busy_clients(proxy: Server, clients: int) -> int:
    with Connection(proxy.port) as connection:
        connection.call("SET", "key:1", "x" * 256)
    redis_benchmark(proxy.port, clients * 16 * 20, f"-c {clients} -P 16", ("GET", "key:1"))
    return proxy.memory_kib("VmHWM")


def with_full_near_cache(proxy: Server, redis: Server, thousands: int) -> int:
    """Reads so many thousand values of 1 KiB."""
    with Connection(redis.port) as writer, Connection(proxy.port) as reader:
        for first in range(0, thousands * 1000, 1000):
            keys = [f"key:{number}" for number in range(first, first + 1000)]
            writer.call_all(("SET", key, "x" * 1024, "EX", "3600") for key in keys)
            reader.call_all(("GET", key) for key in keys * 2)
    return proxy.memory_kib("VmHWM")


def resident(lab: Lab, plan: Plan) -> str:
    """Each figure has a new process, since one that has grown before reuses that memory."""
    redis, idle, busy = lab.redis(), plan.scaled(IDLE_CLIENTS), plan.scaled(BUSY_CLIENTS)
    first, second = (lab.herdgate(redis, rules(lab)) for _ in range(2))
    third = lab.herdgate(redis, rules(lab, f'near_ttl = "1h"\n[near_cache]\nmax_size = "{NEAR_MIB}MiB"'))
    time.sleep(REST_SECONDS)
    rest = first.memory_kib("VmRSS")
    each_idle = (with_idle_clients(first, idle) - rest) / idle
    each_busy = (with_busy_clients(second, busy) - rest) / busy
    near = with_full_near_cache(third, redis, plan.scaled(NEAR_MIB * 3 // 2)) - rest
    rows = [
        ("The process at rest, with one rule", f"{rest / 1024:.1f} MiB"),
        (f"Each of {idle:,} idle clients", f"{each_idle:.1f} KiB"),
        (f"Each of {busy:,} busy clients, at pipeline 16", f"{each_busy:.1f} KiB"),
        (f"A full near cache of 1 KiB values, with `max_size` {NEAR_MIB} MiB", f"{near / 1024:.0f} MiB"),
    ]
    return table("Memory for | Resident", rows)


def time_reply(proxy: Server, request: bytes, elements: int) -> tuple[float, float]:
    """Seconds until an array of so many elements has come, and the MiB by which the proxy grew at most."""
    expected = encode(*[ELEMENT] * elements)
    with Connection(proxy.port) as connection:
        connection.call("PING")
        proxy.forget_peak()
        before, start = proxy.memory_kib("VmRSS"), time.monotonic()
        connection.socket.sendall(request)
        reply = connection.file.read(len(expected))
        seconds = time.monotonic() - start
    if reply != expected:
        raise SystemExit("a large reply was not as stored")
    return seconds, (proxy.memory_kib("VmHWM") - before) / 1024


def growth(lab: Lab, plan: Plan) -> str:
    redis, sizes, rows = lab.redis(), [plan.scaled(size) for size in SIZES], []
    with Connection(redis.port) as connection:
        connection.call("SET", "key:1", ELEMENT)
        connection.call_all([("RPUSH", "list", *[ELEMENT] * 1000)] * (sizes[-1] // 1000 + 1))
    requests = [("LRANGE", size, encode("LRANGE", "list", "0", str(size - 1))) for size in sizes]
    requests += [("MGET of matching keys", size, encode("MGET", *["key:1"] * size)) for size in sizes]
    for command, size, request in requests:
        fresh = lab.herdgate(redis, rules(lab))
        seconds, added = zip(*(time_reply(fresh, request, size) for _ in range(plan.rounds)), strict=True)
        figures = len(request) / 2**20, max(added), median(seconds) * 1000
        rows.append((command, f"{size:,}", *(f"{figure:.1f}" for figure in figures)))
    return table("One command | Elements | Request MiB | Added MiB | ms", rows)


def measure(lab: Lab, plan: Plan, cases: list[str]) -> Report:
    runs = [(case.__name__, case, lab.binary) for case in (resident, growth) if case.__name__ in cases]
    if plan.baseline and "resident" in cases:
        runs.append(("resident, baseline", resident, plan.baseline))
    report = Report()
    for name, case, binary in runs:
        with failures.surviving(name), open_lab(binary) as own:
            report.sections[name] = case(own, plan)
    return report

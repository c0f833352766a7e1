"""herdgate's memory at rest and for each idle client, and how its time and memory grow with a reply."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from processes import Lab, Server, free_port, origin, rule
from wire import Connection, encode

IDLE_CLIENTS = 5000
SIZES = (10_000, 100_000, 1_000_000)
ELEMENT = "x" * 16
# Longer than the proxy keeps the buffers of an idle client.
REST_SECONDS = 1.5


@dataclass(frozen=True)
class Growth:
    command: str
    elements: int
    seconds: float
    added_mib: float


@dataclass(frozen=True)
class Footprint:
    idle_mib: float
    kib_per_client: float
    growth: list[Growth]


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


def measure(lab: Lab, rounds: int) -> Footprint:
    redis = lab.redis()
    rules = origin(free_port()) + rule("keys", "key:<id:int>", 'ttl = "1h"')
    proxy = lab.herdgate(redis, rules)
    time.sleep(REST_SECONDS)
    idle = proxy.memory_kib("VmRSS")
    with ExitStack() as opened:
        for _ in range(IDLE_CLIENTS):
            opened.enter_context(Connection(proxy.port)).call("GET", "other")
        time.sleep(REST_SECONDS)
        crowded = proxy.memory_kib("VmRSS")

    with Connection(redis.port) as connection:
        connection.call_all(
            [("SET", "key:1", ELEMENT), *[("RPUSH", "list", *[ELEMENT] * 1000)] * (SIZES[-1] // 1000)]
        )
    growth = []
    for command in ("LRANGE", "MGET of matching keys"):
        for size in SIZES:
            args = (
                ("LRANGE", "list", "0", str(size - 1)) if command == "LRANGE" else ("MGET", *["key:1"] * size)
            )
            # A new process each, since one that has grown before reuses that memory.
            fresh = lab.herdgate(redis, rules)
            seconds, added = zip(
                *(time_reply(fresh, encode(*args), size) for _ in range(rounds)), strict=True
            )
            growth.append(Growth(command, size, median(seconds), max(added)))
    return Footprint(idle / 1024, (crowded - idle) / IDLE_CLIENTS, growth)

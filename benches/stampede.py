"""A herd on one cold key: through three proxies, and with the usual SETNX loop straight on Redis."""

import heapq
import selectors
import time
import urllib.request
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from statistics import median

import web
from processes import Lab
from tables import table
from turns import Plan
from wire import TIMEOUT, Connection, encode

CLIENTS = 1000
ORIGIN_SECONDS = 0.2
RETRY_SECONDS = 0.05
VALUE = b"value"
NIL = b"-1"

# A client yields a command and is sent its reply, or yields the seconds that it sleeps.
Script = Generator[tuple[str, ...] | float, bytes, None]


@dataclass(frozen=True)
class Herd:
    last_reply_seconds: float
    commands_per_client: float
    origin_requests: float


def plain_get(key: str) -> Script:
    if (yield ("GET", key)) != VALUE:
        raise SystemExit("a client got the wrong value")


def setnx_loop(rebuild: Callable[[str], object], key: str) -> Script:
    while (yield ("GET", key)) == NIL:
        if (yield ("SET", f"lock:{key}", "1", "NX", "EX", "10")) != NIL:
            rebuild(key)
        yield RETRY_SECONDS


def run_herd(connections: list[Connection], scripts: list[Script]) -> float:
    """Seconds from the first request until every script has ended."""
    sleepers: list[tuple[float, int]] = []
    running = len(scripts)

    def follow(index: int, step: tuple[str, ...] | float | None) -> None:
        nonlocal running
        if isinstance(step, tuple):
            connections[index].socket.sendall(encode(*step))
        elif step is None:
            running -= 1
        else:
            heapq.heappush(sleepers, (time.monotonic() + step, index))

    def resume(index: int, reply: bytes) -> None:
        try:
            follow(index, scripts[index].send(reply))
        except StopIteration:
            follow(index, None)

    with selectors.DefaultSelector() as selector:
        for index, connection in enumerate(connections):
            selector.register(connection.socket, selectors.EVENT_READ, index)
        start = time.monotonic()
        for index, script in enumerate(scripts):
            follow(index, next(script))
        while running:
            if time.monotonic() > start + TIMEOUT:
                raise SystemExit("a client was never answered")
            for entry, _ in selector.select(sleepers[0][0] - time.monotonic() if sleepers else 1):
                resume(entry.data, connections[entry.data].read())
            while sleepers and sleepers[0][0] <= time.monotonic():
                resume(heapq.heappop(sleepers)[1], b"")
        return time.monotonic() - start


def measure(lab: Lab, plan: Plan) -> str:
    with ExitStack() as cleanup:
        service = cleanup.enter_context(web.serve(VALUE, ORIGIN_SECONDS))
        redis, clients = lab.redis(), plan.scaled(CLIENTS)
        rules = service.toml() + web.rule("shops", "shop:<id:int>", 'ttl = "1h"')
        proxies = [lab.herdgate(redis, rules).port for _ in range(3)]
        observer, holder = (cleanup.enter_context(Connection(redis.port)) for _ in range(2))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pool = cleanup.enter_context(ThreadPoolExecutor(1))

        def rebuild(key: str) -> None:
            value = opener.open(f"http://127.0.0.1:{service.server_port}/1", timeout=TIMEOUT).read()
            holder.call_all([("SET", key, value.decode()), ("DEL", f"lock:{key}")])

        def herd(ports: list[int], script: Callable[[str], Script], key: str) -> Herd:
            with ExitStack() as opened:
                connections = [
                    opened.enter_context(Connection(ports[n % len(ports)])) for n in range(clients)
                ]
                for connection in connections:
                    connection.call("PING")
                commands, requests = (
                    observer.counter("stats", "total_commands_processed:"),
                    service.requests,
                )
                seconds = run_herd(connections, [script(key) for _ in connections])
                commands = observer.counter("stats", "total_commands_processed:") - commands
                return Herd(seconds, commands / clients, service.requests - requests)

        ways: dict[str, tuple[list[int], Callable[[str], Script]]] = {
            "herdgate, three proxies": (proxies, plain_get),
            "SETNX, sleep 50 ms, retry": (
                [redis.port],
                partial(setnx_loop, lambda key: pool.submit(rebuild, key)),
            ),
        }
        herds: dict[str, list[Herd]] = {name: [] for name in ways}
        for number in range(plan.rounds):
            for place, (name, (ports, script)) in enumerate(ways.items()):
                herds[name].append(herd(ports, script, f"shop:{number * len(ways) + place}"))
    rows = [row(name, taken) for name, taken in herds.items()]
    return table("Stampede | Origin requests | Last reply ÷ origin's time | Redis commands a client", rows)


def row(name: str, herds: list[Herd]) -> tuple[str, ...]:
    seconds, commands, requests = map(median, zip(*map(astuple, herds), strict=True))
    return name, f"{requests:.0f}", f"{seconds / ORIGIN_SECONDS:.2f}", f"{commands:.2f}"

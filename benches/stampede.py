"""A herd on one cold key: through three proxies, and with the usual SETNX loop straight on Redis."""

import heapq
import selectors
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial

import web
from figures import Figure, Target
from processes import Lab, Server
from tables import Report, table
from turns import Plan
from wire import NIL, TIMEOUT, Connection, encode

CLIENTS = 1000
ORIGIN_SECONDS = 0.2
RETRY_SECONDS = 0.05
VALUE = b"value"
OURS, BASELINE = "herdgate, three proxies", "The baseline, three proxies"

# A client yields a command and is sent its reply, or yields the seconds that it sleeps.
Script = Generator[tuple[str, ...] | float, bytes, None]


@dataclass(frozen=True)
class Herd:
    origin_requests: float
    # As a multiple of the origin's time.
    last_reply: float
    commands_per_client: float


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


def measure(lab: Lab, plan: Plan) -> Report:
    with ExitStack() as cleanup:
        service = cleanup.enter_context(web.serve(VALUE, ORIGIN_SECONDS))
        redis, clients = lab.redis(), plan.scaled(CLIENTS)
        rules = service.toml() + web.rule("shops", "shop:<id:int>", 'ttl = "1h"')
        holder = cleanup.enter_context(Connection(redis.port))
        pool = cleanup.enter_context(ThreadPoolExecutor(1))

        def rebuild(key: str) -> None:
            value = web.get(service.server_port, "/1")
            holder.call_all([("SET", key, value), ("DEL", f"lock:{key}")])

        def herd(store: Server, ports: list[int], script: Callable[[str], Script], key: str) -> Herd:
            with ExitStack() as opened:
                observer = opened.enter_context(Connection(store.port))
                connections = [
                    opened.enter_context(Connection(ports[n % len(ports)])) for n in range(clients)
                ]
                for connection in connections:
                    connection.call("PING")
                commands, requests = observer.commands().total(), service.requests
                seconds = run_herd(connections, [script(key) for _ in connections])
                commands = observer.commands().total() - commands
                return Herd(service.requests - requests, seconds / ORIGIN_SECONDS, commands / clients)

        ways: dict[str, Callable[[str], Herd]] = {}
        for name, binary in zip((OURS, BASELINE), plan.builds(lab.binary).values(), strict=False):
            store = lab.redis()
            ports = [lab.herdgate(store, rules, binary=binary).port for _ in range(3)]
            ways[name] = partial(herd, store, ports, plain_get)
        loop = partial(setnx_loop, lambda key: pool.submit(rebuild, key))
        ways["SETNX, sleep 50 ms, retry"] = partial(herd, redis, [redis.port], loop)
        herds: dict[str, list[Herd]] = {name: [] for name in ways}
        for number in range(plan.rounds):
            for name, way in ways.items():
                herds[name].append(way(f"shop:{number}"))
    return report_of(herds)


def report_of(herds: dict[str, list[Herd]]) -> Report:
    figures = {
        name: list(map(Figure, zip(*map(astuple, taken), strict=True))) for name, taken in herds.items()
    }
    theirs = figures.pop(BASELINE, None)
    columns = ("Origin requests", "Last reply ÷ origin's time", "Redis commands a client")
    rows = [
        (name, f"{requests:.0f}", f"{last_reply:.2f}", f"{commands:.2f}")
        for name, (requests, last_reply, commands) in figures.items()
    ]
    report = Report({"stampede": table(" | ".join(("Stampede", *columns)), rows)})
    if theirs:
        pairs = zip(columns, figures[OURS], theirs, strict=True)
        targets = [Target(column, ours / other, 1) for column, ours, other in pairs]
        report.judge("stampede-baseline", "Stampede ÷ baseline", targets)
    return report

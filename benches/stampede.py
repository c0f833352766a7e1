"""A herd on one cold key: through three proxies, and with the usual SETNX loop straight on Redis."""

import heapq
import selectors
import threading
import time
import urllib.request
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from processes import Lab, origin, rule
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


class SlowOrigin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests = 0

    def do_GET(self) -> None:
        SlowOrigin.requests += 1
        time.sleep(ORIGIN_SECONDS)
        self.send_response(200)
        self.send_header("Content-Length", str(len(VALUE)))
        self.end_headers()
        self.wfile.write(VALUE)

    def log_message(self, format: str, *args: object) -> None:
        pass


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


def measure(lab: Lab, rounds: int) -> dict[str, Herd]:
    with ExitStack() as cleanup:
        service = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), SlowOrigin))
        threading.Thread(target=service.serve_forever, daemon=True).start()
        cleanup.callback(service.shutdown)
        redis = lab.redis()
        rules = origin(service.server_port) + rule("shops", "shop:<id:int>", 'ttl = "1h"')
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
                    opened.enter_context(Connection(ports[n % len(ports)])) for n in range(CLIENTS)
                ]
                for connection in connections:
                    connection.call("PING")
                commands, requests = (
                    observer.counter("stats", "total_commands_processed:"),
                    SlowOrigin.requests,
                )
                seconds = run_herd(connections, [script(key) for _ in connections])
                commands = observer.counter("stats", "total_commands_processed:") - commands
                return Herd(seconds, commands / CLIENTS, SlowOrigin.requests - requests)

        ways: dict[str, tuple[list[int], Callable[[str], Script]]] = {
            "herdgate, three proxies": (proxies, plain_get),
            "SETNX, sleep 50 ms, retry": (
                [redis.port],
                partial(setnx_loop, lambda key: pool.submit(rebuild, key)),
            ),
        }
        herds: dict[str, list[Herd]] = {name: [] for name in ways}
        for number in range(rounds):
            for place, (name, (ports, script)) in enumerate(ways.items()):
                herds[name].append(herd(ports, script, f"shop:{number * len(ways) + place}"))
    return {name: Herd(*map(median, zip(*map(astuple, taken), strict=True))) for name, taken in herds.items()}

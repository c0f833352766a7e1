"""Private Redis servers, an origin and a proxy, on free loopback ports."""

import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import redis

HOST = "127.0.0.1"
# Seconds. Only a failure takes this long, even on a busy machine.
PATIENCE = 60
SLOTS = 16384


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}")


@contextmanager
def serving(command: list[str], port: int, env: dict[str, str] | None = None) -> Iterator[redis.Redis]:
    """Runs a server in an empty folder, and yields a client of it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process,
        redis.Redis(HOST, port, decode_responses=True) as client,
    ):
        try:
            wait_until(command[0], lambda: process.poll() is not None or client.ping())
            if process.poll() is not None:
                raise ChildProcessError(f"{command[0]} exited with status {process.returncode}")
            yield client
        finally:
            process.kill()


@contextmanager
def redis_servers(cluster: bool) -> Iterator[dict[int, redis.Redis]]:
    """One server, or the three primaries of a Cluster, by port."""
    count = 3 if cluster else 1
    ports = free_ports(2 * count)
    nodes = {}
    with ExitStack() as stack:
        for index in range(count):
            port, bus = ports[index], ports[count + index]
            options = f"--cluster-enabled yes --cluster-port {bus}".split() if cluster else []
            command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", "", *options]
            node = nodes[port] = stack.enter_context(serving(command, port))
            if cluster:
                node.cluster("ADDSLOTSRANGE", index * SLOTS // count, (index + 1) * SLOTS // count - 1)
                node.cluster("MEET", HOST, ports[0], ports[count])
        if cluster:
            wait_until("the Cluster", lambda: all(is_whole(node) for node in nodes.values()))
        yield nodes


def is_whole(node: redis.Redis) -> bool:
    return bool(node.cluster("INFO")["cluster_state"] == "ok")


@contextmanager
def origin(fetched: list[str]) -> Iterator[int]:
    """Answers /ID with `café ID`, but for /404, and lists each ID in `fetched`. Yields its port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            shop = self.path.removeprefix("/")
            fetched.append(shop)
            self.send_response_only(404 if shop == "404" else 200)
            self.end_headers()
            self.wfile.write(f"café {shop}".encode())

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def proxy(binary: Path, redis_port: int, origin_port: int) -> Iterator[int]:
    [port] = free_ports(1)
    env = {"PORT": str(port), "REDIS_PORT": str(redis_port), "ORIGIN_PORT": str(origin_port)}
    with serving([str(binary), "run", "--config", str(Path(__file__).with_name("herdgate.toml"))], port, env):
        yield port


@contextmanager
def crowd(port: int, nodes: list[redis.Redis]) -> Iterator[None]:
    """Keeps the proxy busy in both protocols, so that other clients' commands take its shared connections."""
    stop = threading.Event()

    def read() -> None:
        clients = [redis.Redis(HOST, port, protocol=protocol, client_name="crowd") for protocol in (2, 3)]
        while not stop.wait(0.01):
            for client in clients:
                client.strlen("crowd")

    def shared() -> int:
        return sum(c["cmd"] == "strlen" and not c["name"] for node in nodes for c in node.client_list())

    thread = threading.Thread(target=read)
    thread.start()
    try:
        wait_until("a shared connection for each protocol", lambda: shared() == 2)
        yield
        if not thread.is_alive():
            raise ConnectionError("the background clients failed")
    finally:
        stop.set()
        thread.join()

"""Starts the servers under test, all on loopback, and reads what the kernel counts of them."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from wire import Connection

REDIS_SERVER = os.environ.get("REDIS_SERVER", "redis-server")
START_TIMEOUT = 20.0
# Below the ephemeral range, with room for a Cluster's bus 10,000 higher.
PORTS = count(12000 + os.getpid() % 50 * 100)


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def cpu_ns(self) -> int:
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    def memory_kib(self, field: str) -> int:
        """`VmRSS` is the memory now, `VmHWM` its peak."""
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0])

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    return next(port for port in PORTS if not is_listening(port))


class Lab:
    def __init__(self, folder: Path, cleanup: ExitStack, herdgate: Path) -> None:
        self.folder, self.cleanup, self.binary = folder, cleanup, herdgate

    def start(self, port: int, *command: str | Path) -> Server:
        log = self.folder / f"{port}.log"
        with log.open("wb") as out:
            process = subprocess.Popen(command, cwd=self.folder, stdout=out, stderr=out)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        deadline = time.monotonic() + START_TIMEOUT
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        return Server(process.pid, port)

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def redis(self, *options: str) -> Server:
        port = free_port()
        files = ("--save", "", "--cluster-config-file", f"{port}.nodes")
        return self.start(port, REDIS_SERVER, "--port", str(port), "--bind", "127.0.0.1", *files, *options)

    def cluster(self) -> list[Server]:
        nodes = [self.redis("--cluster-enabled", "yes") for _ in range(3)]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        create = ["redis-cli", "--cluster", "create", *addresses, "--cluster-yes"]
        subprocess.run(create, check=True, capture_output=True, timeout=60)
        deadline = time.monotonic() + START_TIMEOUT
        for node in nodes:
            with Connection(node.port) as connection:
                while b"cluster_state:ok" not in connection.call("CLUSTER", "INFO"):
                    if time.monotonic() > deadline:
                        raise SystemExit("the Cluster did not form")
                    time.sleep(0.05)
        return nodes

    def herdgate(self, redis: Server, rules: str = "", workers: int = 1) -> Server:
        port = free_port()
        head = f'listen = "127.0.0.1:{port}"\nworkers = {workers}\n'
        text = f'{head}[redis]\nurl = "redis://127.0.0.1:{redis.port}"\n{rules}'
        return self.start(port, self.binary, "run", "--config", self.write(f"{port}.toml", text))

    def haproxy(self, redis: Server) -> Server:
        port = free_port()
        text = (
            "global\n nbthread 1\n maxconn 1000\n"
            "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
            f"listen redis\n bind 127.0.0.1:{port}\n server redis 127.0.0.1:{redis.port}\n"
        )
        return self.start(port, "haproxy", "-db", "-f", self.write("haproxy.cfg", text))

    def twemproxy(self, redis: Server) -> Server:
        port = free_port()
        text = (
            f"pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{redis.port}:1\n"
        )
        stats = ("--stats-addr=127.0.0.1", f"--stats-port={free_port()}")
        return self.start(port, "nutcracker", "-c", self.write("twemproxy.yml", text), *stats)

    def predixy(self, redis: Server, binary: str) -> Server:
        port = free_port()
        text = (
            f"Bind 127.0.0.1:{port}\nWorkerThreads 1\nStandaloneServerPool {{\n RefreshMethod fixed\n"
            f" Group main {{\n  + 127.0.0.1:{redis.port}\n }}\n}}\n"
        )
        return self.start(port, Path(binary).resolve(), self.write("predixy.conf", text))


@contextmanager
def open_lab(herdgate: Path) -> Iterator[Lab]:
    """Every server that it started ends with it."""
    with ExitStack() as cleanup:
        yield Lab(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup, herdgate)


def rule(name: str, pattern: str, settings: str) -> str:
    return f'[[rules]]\nname = "{name}"\npattern = "{pattern}"\norigin = "api"\npath = "/<id>"\n{settings}\n'


def origin(port: int) -> str:
    return f'[origins.api]\nurl = "http://127.0.0.1:{port}"\n'

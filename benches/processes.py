"""Starts the servers under test, all on loopback, and reads what the kernel counts of them."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from wire import Connection

REDIS_SERVER = os.environ.get("REDIS_SERVER", "redis-server")
START_TIMEOUT = 20.0
# For any program that is run to its end, such as a benchmark client.
RUN_TIMEOUT = 60.0
# PostgreSQL refuses to run as root, so root runs it as `nobody`.
POSTGRES_USER = 65534 if os.geteuid() == 0 else None
# Below the ephemeral range, with room for a Cluster's bus 10,000 higher.
PORTS = count(12000 + os.getpid() % 30 * 300)


def output_of(
    *command: str | Path,
    stdin: str = "",
    errors_too: bool = False,
    user: int | None = None,
    timeout: float = RUN_TIMEOUT,
) -> str:
    """Runs a program to its end. A failure or a time-out ends the measurement."""
    try:
        done = subprocess.run(
            command, input=stdin, user=user, check=False, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise SystemExit(f"{command[0]} did not end within {timeout:.0f} s") from None
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    return done.stdout + done.stderr if errors_too else done.stdout


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    admin_port: int = 0

    def threads(self) -> list[Path]:
        return list(Path(f"/proc/{self.pid}/task").iterdir())

    def cpu_ns(self) -> int:
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in self.threads())

    def policies(self) -> set[int]:
        """The scheduling policies of its threads."""
        return {os.sched_getscheduler(int(thread.name)) for thread in self.threads()}

    def set_policy(self, policy: int) -> None:
        for thread in self.threads():
            os.sched_setscheduler(int(thread.name), policy, os.sched_param(0))

    def memory_kib(self, field: str) -> int:
        """`VmRSS` is the memory now, `VmHWM` its peak."""
        _, found, after = Path(f"/proc/{self.pid}/status").read_text().partition(f"{field}:")
        if not found:
            raise SystemExit(f"the server on port {self.port} has died")
        return int(after.split()[0])

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")


@dataclass(frozen=True)
class Postgres:
    port: int
    folder: Path

    @property
    def url(self) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/postgres"

    def sql(self, script: str) -> str:
        """The output, a row a line."""
        return output_of("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url, stdin=script).strip()

    def pgbench_command(self, script: str, *options: str) -> list[str]:
        with tempfile.NamedTemporaryFile("w", dir=self.folder, suffix=".sql", delete=False) as file:
            file.write(script)
        return ["pgbench", "--no-vacuum", "--file", file.name, *options, self.url]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(START_TIMEOUT)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


def wait_until(done: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while not done():
        if time.monotonic() > deadline:
            raise SystemExit(failure)
        time.sleep(0.02)


class Lab:
    def __init__(self, folder: Path, cleanup: ExitStack, herdgate: Path) -> None:
        self.folder, self.cleanup, self.binary = folder, cleanup, herdgate

    def start(
        self, port: int, *command: str | Path, user: int | None = None, stop: int = signal.SIGKILL
    ) -> Server:
        log = self.folder / f"{port}.log"
        with log.open("wb") as out:
            process = subprocess.Popen(command, cwd=self.folder, user=user, stdout=out, stderr=out)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.send_signal, stop)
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
        output_of("redis-cli", "--cluster", "create", *addresses, "--cluster-yes")

        def is_ready(node: Server) -> bool:
            with Connection(node.port) as connection:
                return b"cluster_state:ok" in connection.call("CLUSTER", "INFO")

        wait_until(lambda: all(map(is_ready, nodes)), "the Cluster did not form")
        return nodes

    def postgres(self, *settings: str) -> Postgres:
        """Each setting is `name=value`."""
        port = free_port()
        data = self.folder / f"{port}.data"
        data.mkdir()
        if POSTGRES_USER is not None:
            self.folder.chmod(0o711)
            os.chown(data, POSTGRES_USER, -1)
        output_of("initdb", "-D", data, "-U", "postgres", "-A", "trust", "--no-sync", user=POSTGRES_USER)
        local = (f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=")
        options = [f"--{setting}" for setting in (*local, *settings)]
        # SIGQUIT takes the server's children with it.
        self.start(port, "postgres", "-D", data, *options, user=POSTGRES_USER, stop=signal.SIGQUIT)
        wait_until(lambda: "ready" in (data / "postmaster.pid").read_text(), "PostgreSQL is not ready")
        return Postgres(port, self.folder)

    def herdgate(
        self,
        redis: Server,
        rules: str = "",
        workers: int = 1,
        admin: bool = False,
        binary: Path | None = None,
        runner: Sequence[str] = (),
    ) -> Server:
        """`runner` is a command that runs it, such as valgrind."""
        port, admin_port = free_port(), free_port() if admin else 0
        head = f'listen = "127.0.0.1:{port}"\nworkers = {workers}\n'
        if admin:
            head += f'[admin]\nlisten = "127.0.0.1:{admin_port}"\n'
        file = self.write(f"{port}.toml", f'{head}[redis]\nurl = "redis://127.0.0.1:{redis.port}"\n{rules}')
        server = self.start(port, *runner, binary or self.binary, "run", "--config", file)
        wait_until(lambda: not admin or is_listening(admin_port), "the admin port did not open")
        return replace(server, admin_port=admin_port)

    def haproxy(self, redis: Server) -> Server:
        port = free_port()
        text = (
            "global\n nbthread 1\n maxconn 1000\n"
            "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
            f"listen redis\n bind 127.0.0.1:{port}\n server redis 127.0.0.1:{redis.port}\n"
        )
        return self.start(port, "haproxy", "-db", "-f", self.write(f"{port}.cfg", text))

    def twemproxy(self, redis: Server) -> Server:
        port = free_port()
        text = (
            f"pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{redis.port}:1\n"
        )
        stats = ("--stats-addr=127.0.0.1", f"--stats-port={free_port()}")
        return self.start(port, "nutcracker", "-c", self.write(f"{port}.yml", text), *stats)

    def predixy(self, redis: Server, binary: str) -> Server:
        port = free_port()
        text = (
            f"Bind 127.0.0.1:{port}\nWorkerThreads 1\nStandaloneServerPool {{\n RefreshMethod fixed\n"
            f" Group main {{\n  + 127.0.0.1:{redis.port}\n }}\n}}\n"
        )
        return self.start(port, Path(binary).resolve(), self.write(f"{port}.conf", text))


@contextmanager
def open_lab(herdgate: Path) -> Iterator[Lab]:
    """Every server that it started ends with it."""
    with ExitStack() as cleanup:
        yield Lab(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup, herdgate)

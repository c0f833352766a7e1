"""One Redis, a Cluster, or a primary and its replica under Sentinel."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .processes import HOST, PATIENCE, Process, free_port, wait_until

SLOTS = 16384


def connect(port: int, host: str = HOST) -> redis.Redis:
    """A client that neither retries nor gives up early, so that it hides nothing."""
    return redis.Redis(
        host, port, decode_responses=True, socket_timeout=PATIENCE, retry=Retry(NoBackoff(), 0)
    )


class Server:
    """A redis-server with a folder of its own. `settings` are lines of its configuration file."""

    def __init__(
        self, *settings: str, host: str = HOST, port: int | None = None, sentinel: bool = False
    ) -> None:
        self.port = port or free_port()
        self.client = connect(self.port, host)
        self._stack = ExitStack()
        folder = self._stack.enter_context(tempfile.TemporaryDirectory())
        file = Path(folder, "redis.conf")
        common = [f"bind {host}", f"port {self.port}", f"dir {folder}", "logfile /dev/stderr"]
        file.write_text("\n".join([*common, *settings]))
        self._command = ["redis-server", str(file), *(["--sentinel"] if sentinel else [])]

    def __enter__(self) -> Self:
        with self._stack:
            self.start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self) -> None:
        self._process = self._stack.enter_context(Process(self._command))
        self._process.wait_until("Redis", self.client.ping)

    def stop(self) -> None:
        """Saves the data, which `start` brings back."""
        self.client.shutdown(save=True)
        wait_until("Redis to exit", self._process.has_exited)


@contextmanager
def single() -> Iterator[list[Server]]:
    with Server() as server:
        yield [server]


@contextmanager
def cluster() -> Iterator[list[Server]]:
    """Three primaries."""
    buses = [free_port() for _ in range(3)]
    with ExitStack() as stack:
        nodes = [stack.enter_context(Server("cluster-enabled yes", f"cluster-port {bus}")) for bus in buses]
        for index, node in enumerate(nodes):
            node.client.cluster("ADDSLOTSRANGE", index * SLOTS // 3, (index + 1) * SLOTS // 3 - 1)
            node.client.cluster("MEET", HOST, nodes[0].port, buses[0])
        wait_until(
            "the Cluster", lambda: all(n.client.cluster("INFO")["cluster_state"] == "ok" for n in nodes)
        )
        yield nodes


@dataclass
class Replicated:
    """A primary and its replica, which have the same port on loopback addresses of their own.

    The primary also listens on HOST. That address moves at a failover, as a floating IP address does, so
    that a client which knows nothing of Sentinel can go through one without the proxy too.
    """

    NAME = "main"
    PRIMARY_HOST = "127.0.0.2"
    REPLICA_HOST = "127.0.0.3"

    primary: Server
    replica: Server
    sentinel: Server

    def lose_primary(self) -> None:
        # A primary that shuts down first lets its replica catch up, so no write is lost.
        self.primary.stop()

    def promote_replica(self) -> None:
        wait_until(
            "a failover", lambda: self.sentinel.client.execute_command("SENTINEL", "FAILOVER", self.NAME)
        )
        wait_until("the promotion", lambda: self.replica.client.info("replication")["role"] == "master")
        self.replica.client.config_set("bind", f"{self.REPLICA_HOST} {HOST}")


@contextmanager
def replicated() -> Iterator[Replicated]:
    name, first, second, port = Replicated.NAME, Replicated.PRIMARY_HOST, Replicated.REPLICA_HOST, free_port()
    # Protected mode takes only 127.0.0.1 for loopback.
    common = ["protected-mode no", "repl-diskless-sync-delay 0"]
    with (
        Server(*common, f"bind {first} {HOST}", host=first, port=port) as primary,
        Server(
            *common, f"replicaof {first} {port}", f"replica-announce-ip {second}", host=second, port=port
        ) as replica,
    ):
        wait_until("replication", lambda: replica.client.info("replication")["master_link_status"] == "up")
        # Only `promote_replica` starts a failover, however slow the machine is.
        patient = f"sentinel down-after-milliseconds {name} 600000"
        with Server(f"sentinel monitor {name} {first} {port} 1", patient, sentinel=True) as sentinel:
            wait_until("Sentinel to find the replica", lambda: sentinel.client.sentinel_slaves(name))
            yield Replicated(primary, replica, sentinel)

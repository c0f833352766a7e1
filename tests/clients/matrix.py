"""Runs each client's program through the proxy. scripts/clients installs them and starts this.

A program takes the proxy's port as its last argument, asserts what it reads, and prints its library's
version. It must cause one fetch each of shops 1, 2, 3 and 404.
"""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import servers

HERE = Path(__file__).parent
FETCHES = ["1", "2", "3", "404"]
# By name: whether Redis is a Cluster, and whether the proxy's shared connections are in use.
SETUPS = {
    "alone": (False, False),
    "shared": (False, True),
    "Cluster alone": (True, False),
    "Cluster shared": (True, True),
}


@dataclass
class Client:
    name: str
    command: list[str | Path]
    needs_cluster: bool = False


def clients(built: Path) -> list[Client]:
    python: list[str | Path] = [sys.executable, HERE / "redis_py.py"]
    node = built / "node"
    return [
        Client("redis-py, RESP2", [*python, "resp2"]),
        Client("redis-py, RESP3", [*python, "resp3"]),
        Client("redis-py, asyncio", [*python, "asyncio"]),
        Client("redis-py, client-side caching", [*python, "caching"]),
        Client("redis-py, RedisCluster", [*python, "cluster"], needs_cluster=True),
        Client("ioredis", ["node", node / "ioredis.js", "plain"]),
        Client("ioredis, Cluster", ["node", node / "ioredis.js", "cluster"], needs_cluster=True),
        Client("node-redis", ["node", node / "node-redis.js", "plain"]),
        Client("node-redis, createCluster", ["node", node / "node-redis.js", "cluster"], needs_cluster=True),
        Client("BullMQ", ["node", node / "bullmq.js"]),
        Client("redis-rs", [built / "redis-rs"]),
        Client("phpredis", ["php", HERE / "phpredis.php"]),
        Client("redis-rb", ["ruby", HERE / "redis_rb.rb"]),
        Client("go-redis", [built / "go-redis"]),
    ]


def run(client: Client, port: int, fetched: list[str]) -> str:
    """The client's version, if all went as it should."""
    fetched.clear()
    command = [*client.command, str(port)]
    version = subprocess.check_output(command, text=True, timeout=servers.PATIENCE).strip()
    if sorted(fetched) != FETCHES:
        raise AssertionError(f"the origin was asked for {sorted(fetched)}, not {FETCHES}")
    return version


def print_row(name: str, cells: Iterable[str]) -> None:
    print(f"{name:32}" + "".join(f"{cell:15}" for cell in cells).rstrip())


def main(binary: Path, built: Path) -> int:
    fetched: list[str] = []
    table = {client.name: dict.fromkeys(["version", *SETUPS], "-") for client in clients(built)}
    for setup, (cluster, shared) in SETUPS.items():
        with (
            servers.redis_servers(cluster) as nodes,
            servers.origin(fetched) as origin,
            servers.proxy(binary, min(nodes), origin) as port,
            servers.crowd(port, list(nodes.values())) if shared else nullcontext(),
        ):
            redis_version = nodes[min(nodes)].info()["redis_version"]
            for client in clients(built):
                if client.needs_cluster and not cluster:
                    continue
                for node in nodes.values():
                    node.flushall()
                try:
                    table[client.name] |= {"version": run(client, port, fetched), setup: "ok"}
                except (subprocess.SubprocessError, AssertionError) as error:
                    print(f"{client.name} ({setup}): {error}", file=sys.stderr)
                    table[client.name][setup] = "FAILED"

    print_row(f"Redis {redis_version}", ["version", *SETUPS])
    for name, row in table.items():
        print_row(name, row.values())
    counts = Counter(row[setup] for row in table.values() for setup in SETUPS)
    print(f"{counts['ok']} passed, {counts['FAILED']} failed")
    return 1 if counts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))

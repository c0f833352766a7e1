"""Runs each client's `steps` through the proxy. Arguments: the proxy, and the folder of built programs."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import redis

import catalog
from harness import servers
from harness.origin import Origin
from harness.processes import HOST, PATIENCE, wait_until
from harness.proxy import proxy
from harness.report import Report, expect

FETCHES = ["1", "2", "3", "404"]
# By name: whether Redis is a Cluster, and whether the proxy's shared connections are in use.
SETUPS = {
    "alone": (False, False),
    "shared": (False, True),
    "Cluster alone": (True, False),
    "Cluster shared": (True, True),
}


@contextmanager
def crowd(port: int, nodes: list[servers.Server]) -> Iterator[None]:
    """Keeps the proxy busy in both protocols, so that other clients' commands take its shared connections."""
    stop = threading.Event()

    def read() -> None:
        clients = [redis.Redis(HOST, port, protocol=protocol, client_name="crowd") for protocol in (2, 3) * 2]
        while not stop.wait(0.01):
            for client in clients:
                client.strlen("crowd")

    def shared() -> int:
        return sum(
            c["cmd"] == "strlen" and not c["name"] for node in nodes for c in node.client.client_list()
        )

    thread = threading.Thread(target=read)
    thread.start()
    try:
        wait_until("a shared connection for each protocol", lambda: shared() >= 2)
        yield
        if not thread.is_alive():
            raise ConnectionError("the background clients failed")
    finally:
        stop.set()
        thread.join()


def main(binary: Path, built: Path) -> int:
    report = Report()
    programs = [*catalog.clients(built), catalog.bullmq(built)]
    for program in programs:
        report.note(program.name, "version", "?")
    for setup, (cluster, shared) in SETUPS.items():
        with (
            servers.cluster() if cluster else servers.single() as nodes,
            Origin() as origin,
            proxy(binary, nodes[0].port, origin.rule()) as (port, _),
            crowd(port, nodes) if shared else nullcontext(),
        ):
            redis_version = nodes[0].client.info()["redis_version"]
            for program in programs:
                if program.needs_cluster and not cluster:
                    continue
                for node in nodes:
                    node.client.flushall()
                origin.fetches.clear()
                with report.check(program.name, setup):
                    command = [*program.command, "steps", str(port)]
                    version = subprocess.check_output(command, text=True, timeout=PATIENCE)
                    report.note(program.name, "version", version.strip())
                    expect(sorted(fetch.shop for fetch in origin.fetches), FETCHES)
    report.print_table(f"Redis {redis_version}")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))

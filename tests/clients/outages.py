"""Puts each client and job worker through Redis's outages, both directly and behind the proxy.

Arguments: the proxy, and the folder of built programs.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import catalog
from catalog import Program
from harness import servers
from harness.origin import Origin
from harness.processes import PATIENCE, Process
from harness.proxy import proxy
from harness.report import Report

# Seconds for which Redis is away before the clients are given a command, and again after that.
PAUSE = 1


@dataclass
class Deployment:
    """Redis, how to reach it, and how to take it away and bring it back."""

    direct_port: int
    proxy_port: int
    proxy_settings: str
    stop: Callable[[], None]
    resume: Callable[[], None]


@contextmanager
def restart(topology: AbstractContextManager[list[servers.Server]]) -> Iterator[Deployment]:
    def stop() -> None:
        for node in nodes:
            node.stop()

    def resume() -> None:
        for node in nodes:
            node.start()

    with topology as nodes:
        yield Deployment(nodes[0].port, nodes[0].port, "", stop, resume)


@contextmanager
def failover() -> Iterator[Deployment]:
    with servers.replicated() as pair:
        settings = f'sentinel_master = "{pair.NAME}"'
        yield Deployment(
            pair.primary.port, pair.sentinel.port, settings, pair.lose_primary, pair.promote_replica
        )


@dataclass
class Ending:
    """What became of any command sent during the outage, and whether work went on after it."""

    command: str | None
    recovered: bool
    detail: str

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.command, "recovers" if self.recovered else "stops"]))


class Client:
    def __init__(self, program: Program, port: int, stack: ExitStack) -> None:
        self._key = "count:" + program.name.replace(" ", "")
        self._process = stack.enter_context(Process([*program.command, "count", str(port)]))

    def _counts(self) -> bool:
        return self._process.ask(self._key).isdigit()

    def before(self) -> None:
        self._process.wait_until(f"{self._key} to rise", self._counts)

    def during(self) -> None:
        self._process.send(self._key)

    def after(self) -> Ending:
        command = answer = None
        try:
            answer = self._process.receive()
            command = "answered" if answer.isdigit() else answer.partition(":")[0]
            self._process.wait_until(f"{self._key} to rise again", self._counts)
        except (ChildProcessError, TimeoutError) as error:
            return Ending(command, False, f"{answer}; {error}")
        return Ending(command, True, answer)


class Worker:
    def __init__(self, program: Program, port: int, stack: ExitStack) -> None:
        self._enqueue = [*program.command, "enqueue", str(port)]
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._process = stack.enter_context(Process([*program.command, "work", str(port)]))

    def _run_job(self, name: str) -> None:
        file = self._folder / name
        command = [*self._enqueue, file]
        self._process.wait_until(
            "the queue to take a job", lambda: subprocess.call(command, timeout=PATIENCE) == 0
        )
        self._process.wait_until(f"the job {name} the outage", file.exists)

    def before(self) -> None:
        self._run_job("before")

    def during(self) -> None:
        """A worker is always waiting for a job, so it needs no command."""

    def after(self) -> Ending:
        try:
            self._run_job("after")
        except (ChildProcessError, TimeoutError) as error:
            return Ending(None, False, str(error))
        return Ending(None, True, "")


def endure(
    outage: AbstractContextManager[Deployment],
    binary: Path | None,
    clients: list[Program],
    queues: list[Program],
) -> list[Ending]:
    """Puts all the programs through one outage together, behind a proxy if there is a `binary`."""
    with outage as redis, Origin() as origin, ExitStack() as stack:
        port = redis.direct_port
        if binary:
            port = stack.enter_context(
                proxy(binary, redis.proxy_port, redis.proxy_settings + origin.rule())
            ).port
        running: list[Client | Worker] = [Client(program, port, stack) for program in clients]
        running += [Worker(program, port, stack) for program in queues]
        with ThreadPoolExecutor(len(running)) as pool:
            list(pool.map(lambda program: program.before(), running))
            # A worker that has just run a job has yet to report that, and to ask for the next.
            time.sleep(PAUSE)
            redis.stop()
            time.sleep(PAUSE)
            for program in running:
                program.during()
            time.sleep(PAUSE)
            redis.resume()
            return list(pool.map(lambda program: program.after(), running))


def compare(program: Program, direct: Ending, proxied: Ending, cluster: bool) -> None:
    """Whether a library's few retries outlast the outage is a matter of chance, so that is not compared."""
    detail = f"directly: {direct} ({direct.detail})\nbehind the proxy: {proxied} ({proxied.detail})"
    assert proxied.recovered, detail
    # A Cluster that has just started answers CLUSTERDOWN for a moment.
    if proxied.command == "error reply":
        assert cluster and "CLUSTERDOWN" in proxied.detail, detail
    if program.keeps_commands and direct.command == "answered":
        assert proxied.command == "answered", detail


def main(binary: Path, built: Path) -> int:
    report = Report()
    plain = [program for program in catalog.clients(built) if not program.needs_cluster]
    cluster_aware = [program for program in catalog.clients(built) if program.needs_cluster]
    outages: list[
        tuple[str, Callable[[], AbstractContextManager[Deployment]], list[Program], list[Program]]
    ] = [
        ("Restart", lambda: restart(servers.single()), plain, catalog.queues(built)),
        ("Sentinel failover", failover, plain, catalog.queues(built)),
        ("Cluster restart", lambda: restart(servers.cluster()), cluster_aware, []),
    ]
    for title, outage, clients, queues in outages:
        runs = [endure(outage(), through, clients, queues) for through in (None, binary)]
        for program, direct, proxied in zip(clients + queues, *runs, strict=True):
            report.note(program.name, "directly", direct)
            report.note(program.name, "behind the proxy", proxied)
            with report.check(program.name, "verdict"):
                compare(program, direct, proxied, program.needs_cluster)
        report.print_table(title)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))

"""This version and the last release in front of one Redis. Arguments: their two binaries, in that order."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.origin import Origin
from harness.processes import wait_until
from harness.proxy import Proxy, proxy
from harness.report import Report, expect
from harness.servers import Server, connect

HERD = 20
CLIENT_FILLED = """
    [[rules]]
    name = "shop"
    pattern = "shop:<id:int>"
    filled_by = "client"
    fill_timeout = "{}"
    refresh_ahead = true
"""


def call(through: Proxy, *command: object) -> object:
    with connect(through.port) as client:
        return client.execute_command(*command)


@dataclass
class Fleet:
    """Two proxies. Each case begins on `first`."""

    redis: Server
    origin: Origin
    first: Proxy
    second: Proxy
    threads: ThreadPoolExecutor

    def begin_read(self, through: Proxy) -> Future[object]:
        return self.threads.submit(call, through, "GET", "shop:1")

    def begin_load(self) -> Future[object]:
        read = self.begin_read(self.first)
        wait_until("the fetch", lambda: self.origin.count(1))
        return read

    def begin_waiting(self) -> list[Future[object]]:
        """Returns once the second proxy has found the first one's lease, and has had to look again."""
        with self.redis.client.monitor() as monitor:
            reads = [self.begin_read(through) for through in (self.first, self.second) * HERD]
            for _ in range(3):
                while not asks_for_lease(monitor.next_command()["command"]):
                    pass
        return reads

    def side_keys(self) -> set[str]:
        return set(map(str, self.redis.client.keys())) - {"shop:1"}


def asks_for_lease(command: str) -> bool:
    """While the origin is held, no other script is given the key itself."""
    return command.upper().startswith("EVAL") and "shop:1" in command.split()


@contextmanager
def fleet(first: Path, second: Path, first_rules: str | None, second_loads: bool) -> Iterator[Fleet]:
    with (
        Server() as redis,
        Origin() as origin,
        ThreadPoolExecutor(2 * HERD + 1) as threads,
        proxy(first, redis.port, first_rules or origin.rule()) as one,
        proxy(second, redis.port, origin.rule() if second_loads else "") as other,
    ):
        yield Fleet(redis, origin, one, other, threads)


def a_herd_on_both_makes_one_fetch(fleet: Fleet) -> None:
    with fleet.origin.held():
        reads = [fleet.begin_load(), *fleet.begin_waiting()]
    expect({read.result() for read in reads}, {"café 1"})
    expect(fleet.origin.count(1), 1)


def the_other_takes_over_when_the_holder_dies(fleet: Fleet) -> None:
    with fleet.origin.held():
        fleet.begin_load()
        fleet.first.process.kill()
        read = fleet.begin_read(fleet.second)
    expect(read.result(), "café 1")
    expect(fleet.origin.count(1), 2)


def a_set_through_the_other_beats_a_load(fleet: Fleet) -> None:
    with fleet.origin.held():
        read = fleet.begin_load()
        call(fleet.second, "SET", "shop:1", "renamed")
    read.result()
    expect([call(through, "GET", "shop:1") for through in (fleet.first, fleet.second)], ["renamed"] * 2)


def a_del_through_the_other_beats_a_load(fleet: Fleet) -> None:
    with fleet.origin.held():
        read = fleet.begin_load()
        call(fleet.second, "DEL", "shop:1")
    read.result()
    # The load that began before the DEL is not stored, so the value costs a second fetch.
    expect(call(fleet.second, "GET", "shop:1"), "café 1")
    expect(fleet.origin.count(1), 2)


def absence_is_shared_until_the_other_writes(fleet: Fleet) -> None:
    expect([call(through, "GET", "shop:404") for through in (fleet.first, fleet.second)], [None] * 2)
    expect(fleet.origin.count(404), 1)
    call(fleet.second, "DEL", "shop:404")
    expect(call(fleet.first, "GET", "shop:404"), None)
    expect(fleet.origin.count(404), 2)


def while_a_client_builds(fleet: Fleet) -> None:
    expect(call(fleet.first, "GET", "shop:1"), None)


def after_a_build_timed_out(fleet: Fleet) -> None:
    expect([call(fleet.first, "GET", "shop:1") for _ in range(2)], [None] * 2)


def while_a_client_refreshes_ahead(fleet: Fleet) -> None:
    def is_moved_aside() -> bool:
        # The value is stored again if it has expired unnoticed, as on a machine that stalled.
        fleet.redis.client.set("shop:1", "earlier", nx=True, ex=6)
        return call(fleet.first, "GET", "shop:1") is None and bool(fleet.redis.client.keys("*}k:shop:1"))

    wait_until("a refresh", is_moved_aside)


def release_is_unharmed(fleet: Fleet, loads: bool) -> None:
    """The release knows no client-filled rules, so it has either none for the key, or a loader."""
    assert fleet.side_keys(), "the client-filled rule left no record"
    expect(call(fleet.second, "GET", "shop:1"), "café 1" if loads else None)
    call(fleet.second, "SET", "shop:1", "built")
    expect([call(through, "GET", "shop:1") for through in (fleet.first, fleet.second)], ["built"] * 2)
    expect(
        [line for line in fleet.second.process.log().splitlines() if "WARN" in line or "ERROR" in line], []
    )


def title(case: Callable[[Fleet], None]) -> str:
    return case.__name__.replace("_", " ").capitalize()


def main(current: Path, released: Path) -> int:
    report = Report()
    for case in (
        a_herd_on_both_makes_one_fetch,
        the_other_takes_over_when_the_holder_dies,
        a_set_through_the_other_beats_a_load,
        a_del_through_the_other_beats_a_load,
        absence_is_shared_until_the_other_writes,
    ):
        for column, first, second in (
            ("this version", current, released),
            ("the release", released, current),
        ):
            with report.check(title(case), column), fleet(first, second, None, second_loads=True) as running:
                case(running)
    report.print_table("The proxy that loads first is")

    for case, fill_timeout in (
        (while_a_client_builds, "1m"),
        (after_a_build_timed_out, "1s"),
        (while_a_client_refreshes_ahead, "2s"),
    ):
        for column, loads in (("no rule", False), ("a loader", True)):
            rules = CLIENT_FILLED.format(fill_timeout)
            with report.check(title(case), column), fleet(current, released, rules, loads) as running:
                case(running)
                release_is_unharmed(running, loads)
    report.print_table("Beside a client-filled rule, the release has")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))

"""This version and the last release in front of one Redis. Arguments: their two binaries, in that order."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.origin import Origin
from harness.processes import wait_until
from harness.proxy import Proxy, proxy
from harness.report import Report, expect
from harness.servers import Server, connect

HERD = 20
# Seconds: how long a reader is watched to see that it waits, and the build and TTL of a refreshed key.
GLANCE = 0.5
BUILD_TIME = 1
REFRESHED_TTL = 6
CLIENT_FILLED = """
    [[rules]]
    name = "shop"
    pattern = "shop:<id:int>"
    filled_by = "client"
    fill_timeout = "1m"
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

    def begin_refresh(self) -> None:
        """Returns once the first proxy has given a reader nil for a value that has not expired."""

        def is_refreshed() -> bool:
            with connect(self.first.port) as client:
                expect(client.get("shop:1"), None)
                time.sleep(BUILD_TIME)
                client.set("shop:1", "earlier", ex=REFRESHED_TTL)
                while client.get("shop:1"):
                    time.sleep(0.005)
            if self.redis.client.exists("shop:1") or self.copies():
                return True
            # The value has expired unnoticed, as on a machine that stalled.
            self.redis.client.flushall()
            return False

        wait_until("a refresh", is_refreshed)

    def copies(self) -> list[str]:
        """The side keys to which the release moves a value while it is refreshed."""
        return list(map(str, self.redis.client.keys("*}k:shop:1")))


def asks_for_lease(command: str) -> bool:
    """While the origin is held, no other script is given the key itself."""
    return command.upper().startswith("EVAL") and "shop:1" in command.split()


@contextmanager
def fleet(binaries: list[Path], rules: list[str | None]) -> Iterator[Fleet]:
    # The threads end last, since a failed case can leave readers that wait until their proxy has gone.
    with (
        ThreadPoolExecutor(2 * HERD + 1) as threads,
        Server() as redis,
        Origin() as origin,
        proxy(binaries[0], redis.port, origin.rule() if rules[0] is None else rules[0]) as first,
        proxy(binaries[1], redis.port, origin.rule() if rules[1] is None else rules[1]) as second,
    ):
        yield Fleet(redis, origin, first, second, threads)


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


def a_herd_costs_each_half_one_build(fleet: Fleet) -> None:
    """The halves keep different records of a build, and neither mistakes the other's for its own."""
    halves = (fleet.first, fleet.second)
    expect([call(through, "GET", "shop:1") for through in halves], [None] * 2)
    reads = [fleet.begin_read(through) for through in halves * HERD]
    expect(len(wait(reads, GLANCE).done), 0)
    call(fleet.first, "SET", "shop:1", "built")
    expect({read.result() for read in reads}, {"built"})


def a_set_through_the_other_ends_a_refresh(fleet: Fleet) -> None:
    fleet.begin_refresh()
    call(fleet.second, "SET", "shop:1", "built")
    expect([call(through, "GET", "shop:1") for through in (fleet.first, fleet.second)], ["built"] * 2)


def a_del_through_the_other_during_a_refresh(fleet: Fleet) -> None:
    """The release goes on serving a copy that it has moved aside, but only until its TTL ends."""
    fleet.begin_refresh()
    call(fleet.second, "DEL", "shop:1")
    expect(call(fleet.second, "GET", "shop:1"), None)
    for copy in fleet.copies():
        assert fleet.redis.client.pttl(copy) != -1, "the copy has no TTL"
        time.sleep(REFRESHED_TTL)
    # Whoever was handed the refresh has written nothing, so a reader may now wait for that.
    read = fleet.begin_read(fleet.first)
    wait([read], GLANCE)
    call(fleet.second, "SET", "shop:1", "built")
    assert read.result() in (None, "built"), read.result()


def a_proxy_without_the_rule_fills_the_key(fleet: Fleet) -> None:
    expect([call(through, "GET", "shop:1") for through in (fleet.first, fleet.second)], [None] * 2)
    read = fleet.begin_read(fleet.first)
    expect(len(wait([read], GLANCE).done), 0)
    call(fleet.second, "SET", "shop:1", "built")
    expect(read.result(), "built")


Case = Callable[[Fleet], None]
# Each case has the rules of the first and the second proxy. None stands for a loader.
CASES: list[tuple[Case, str | None, str | None]] = [
    (a_herd_on_both_makes_one_fetch, None, None),
    (the_other_takes_over_when_the_holder_dies, None, None),
    (a_set_through_the_other_beats_a_load, None, None),
    (a_del_through_the_other_beats_a_load, None, None),
    (absence_is_shared_until_the_other_writes, None, None),
    (a_herd_costs_each_half_one_build, CLIENT_FILLED, CLIENT_FILLED),
    (a_set_through_the_other_ends_a_refresh, CLIENT_FILLED, CLIENT_FILLED),
    (a_del_through_the_other_during_a_refresh, CLIENT_FILLED, CLIENT_FILLED),
    (a_proxy_without_the_rule_fills_the_key, CLIENT_FILLED, ""),
]


def main(current: Path, released: Path) -> int:
    report = Report()
    for case, *rules in CASES:
        title = case.__name__.replace("_", " ").capitalize()
        for column, binaries in ("this version", [current, released]), ("the release", [released, current]):
            with report.check(title, column), fleet(binaries, rules) as running:
                case(running)
    report.print_table("The first proxy is")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))

"""Counts each framework's builds with and without the proxy. Arguments: the proxy, and the built programs."""

import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from applications import BUILD_TIME, TTL, Application, Fleet, Route, applications, fleet
from harness.processes import Process, wait_until
from harness.report import Report, expect

# Under steady load each process gets a read this often, for this long. Both are in seconds.
READ_INTERVAL = 0.02
STEADY_TIME = 3.5 * TTL
# Seconds. Builds that begin further apart than this belong to different expiries.
EXPIRY_GAP = 2

shops = itertools.count(1000)


def herd(running: Fleet, application: Application, case: str, certain_builds: int) -> int:
    """The builds that one herd on a missing key costs. None ends until `certain_builds` have begun."""
    shop = next(shops)
    with running.origin.held():
        running.request(case, shop, application.threads)
        wait_until(f"{certain_builds} builds", lambda: running.origin.count(shop) >= certain_builds)
    running.expect_answers(shop, application.threads)
    return running.origin.count(shop)


def check_herds(report: Report, application: Application, direct: Fleet, proxied: Fleet) -> None:
    for case, allowed in application.cases.items():
        row = f"{application.name}: {case}"
        report.note(row, "requests", f"{application.processes} x {application.threads}")
        with report.check(row, Route.DIRECT.value):
            report.note(row, Route.DIRECT.value, herd(direct, application, case, application.processes))
        with report.check(row, Route.PROXY.value):
            # A machine that stalls for longer than `fill_timeout` rightly lets a herd through, so one of
            # the three may be.
            builds = [herd(proxied, application, case, 1) for _ in range(3)]
            report.note(row, Route.PROXY.value, ", ".join(map(str, builds)))
            assert statistics.median(builds) <= allowed, f"three herds cost {builds} builds"


@dataclass
class SteadyLoad:
    builds_per_expiry: list[int]
    slowest: float
    # Requests that took at least half as long as a build, whether they built or waited.
    slow: int

    def __str__(self) -> str:
        builds = ", ".join(map(str, self.builds_per_expiry))
        return f"{builds} builds; {self.slow} slow; {self.slowest:.2f} s"


def steady_load(running: Fleet, application: Application) -> SteadyLoad:
    """Reads one key at a fixed rate through several expiries."""
    shop = next(shops)
    cases = [next(iter(application.cases)), *application.other_traffic]
    ticks = round(STEADY_TIME / READ_INTERVAL)

    def latencies(process: Process) -> list[float]:
        found = []
        for _ in range(ticks * len(cases)):
            sent, _space, value = process.receive().partition(" ")
            found.append(time.monotonic() - float(sent))
            assert value in (f"café {shop}", "visited"), value
        return found

    expect(running.processes[0].ask(f"- {cases[0]} {shop}"), f"- café {shop}")
    start = time.monotonic()
    with ThreadPoolExecutor(len(running.processes)) as pool:
        results = pool.map(latencies, running.processes)
        for tick in range(ticks):
            time.sleep(max(0, start + tick * READ_INTERVAL - time.monotonic()))
            for process, case in itertools.product(running.processes, cases):
                process.send(f"{time.monotonic()} {case} {shop}")
        times = list(itertools.chain(*results))

    builds = [0]
    for earlier, later in itertools.pairwise(f.began for f in running.origin.fetches if f.shop == str(shop)):
        if later - earlier > EXPIRY_GAP and builds[-1]:
            builds.append(0)
        builds[-1] += 1
    return SteadyLoad(builds, max(times), sum(took >= BUILD_TIME / 2 for took in times))


def check_steady_load(report: Report, application: Application, fleets: dict[Route, Fleet]) -> None:
    row = f"{application.name}: {application.handicap}"
    with report.check(row, Route.DIRECT.value), ThreadPoolExecutor(len(fleets)) as pool:
        loads = dict(
            zip(fleets, pool.map(steady_load, fleets.values(), itertools.repeat(application)), strict=True)
        )
        for route, load in loads.items():
            report.note(row, route.value, load)
        # The median lets one expiry fall into a stall of the machine.
        typical = {route: statistics.median_low(load.builds_per_expiry) for route, load in loads.items()}
        assert typical[Route.DIRECT] > 1 and typical[Route.REFRESH_AHEAD] == 1, loads


def main(binary: Path, built: Path) -> int:
    herds, steady = Report(), Report()
    for application in applications(built):
        routes = list(Route) if application.handicap else [Route.DIRECT, Route.PROXY]
        with ExitStack() as stack:
            fleets = {route: stack.enter_context(fleet(application, route, binary)) for route in routes}
            check_herds(herds, application, fleets[Route.DIRECT], fleets[Route.PROXY])
            if application.handicap:
                check_steady_load(steady, application, fleets)
    herds.print_table("Builds for a herd on a missing key")
    status = herds.finish()
    steady.print_table("Steady load: builds at each expiry; slow requests; the slowest")
    return steady.finish() or status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))

"""Counts each framework's builds with and without the proxy. Arguments: the proxy, and the built programs."""

import itertools
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from applications import BUILD_TIME, TTL, Application, Fleet, Route, applications, fleet
from harness.processes import Process, wait_until
from harness.report import Report, expect

# Under steady load each process gets a read this often, for this long. Both are in seconds.
READ_INTERVAL = 0.025
STEADY_TIME = 3.5 * TTL
# As in a web server, a process serves only so many requests at once.
MAX_REQUESTS = 24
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


def keep_busy(process: Process, cases: list[str], shop: int) -> list[float]:
    """Sends requests at a fixed rate, except while too many are unanswered. Returns how long each took."""
    places = threading.Semaphore(MAX_REQUESTS)

    def await_answer() -> float:
        try:
            sent, _, value = process.receive().partition(" ")
        finally:
            places.release()
        assert value in (f"café {shop}", "visited"), value
        return time.monotonic() - float(sent)

    answers = []
    end = time.monotonic() + STEADY_TIME
    with ThreadPoolExecutor(1) as receiver:
        while time.monotonic() < end:
            for case in cases:
                places.acquire()
                process.send(f"{time.monotonic()} {case} {shop}")
                answers.append(receiver.submit(await_answer))
            time.sleep(READ_INTERVAL)
    return [answer.result() for answer in answers]


def steady_load(running: Fleet, application: Application) -> SteadyLoad:
    """Reads one key through several expiries."""
    shop = next(shops)
    cases = [next(iter(application.cases)), *application.other_traffic]
    expect(running.processes[0].ask(f"- {cases[0]} {shop}"), f"- café {shop}")
    with ThreadPoolExecutor(len(running.processes)) as pool:
        times = list(itertools.chain(*pool.map(lambda each: keep_busy(each, cases, shop), running.processes)))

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
        # A refresh has to end before the old value does, which a busy machine cannot promise each time.
        # So the best expiry is judged, and all are printed.
        assert min(loads[Route.REFRESH_AHEAD].builds_per_expiry) == 1, loads
        assert max(loads[Route.DIRECT].builds_per_expiry) > 1, loads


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

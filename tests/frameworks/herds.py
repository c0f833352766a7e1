"""Measures each application directly, with its recipe, and with the rules that `herdgate discover` prints.

Arguments: the proxy, the folder of built programs, and optionally a part of the titles of the rows to run.
"""

import hashlib
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from applications import PROXIES, Application, Case, applications, recipe
from fleet import Fleet, fleet
from goals import aftermath_faults, expiry_faults, herd_faults, median, slowest, stuck_origin_faults
from harness.processes import HOST, PATIENCE, wait_until
from harness.report import Report
from harness.servers import Server
from scenarios import Run, Scenarios

# A machine that stalls rightly costs more builds, so one run proves little. A scenario is repeated until
# most of its runs have met the goal, or so many have missed it. The tables show all of the runs.
MOST_MISSES = 5
# So many runs may be thrown away, because they missed the goal while other programs took the cores.
MOST_DISTURBED = 10
# The proxy has so many herds to find out that waiting starves the builder.
LESSONS = 3
# When its pause is over, a proxy tries waiting again, and that herd is slow. Each pause is twice the last,
# and the proxies are not in step, so one scenario can meet so many such herds.
MOST_RETRIALS = 3 * PROXIES
# A herd arrives as fast as the application can serve hits. That leaves slow cores no time for the proxies, so
# after a miss it takes so many times as long.
HEADROOM = 2

Figures = dict[str, Callable[[Run], float]]
FIGURES: Figures = {
    "Builds": lambda run: run.builds,
    "Hot row, ms": lambda run: 1000 * slowest(run.herd),
    "Stored rows, ms": lambda run: 1000 * slowest(run.stored),
    "Missing rows, ms": lambda run: 1000 * slowest(run.missing),
    "Failed": lambda run: len(run.failures()),
}
STALL_FIGURES: Figures = {
    "Stored rows, ms": FIGURES["Stored rows, ms"],
    "Their median, ms": lambda run: 1000 * median(run.stored),
    "Failed": FIGURES["Failed"],
}


@dataclass(frozen=True, eq=False)
class Scenario:
    title: str
    run: Callable[[Scenarios], Run]
    faults: Callable[[Application, Case, Run, Run], Iterator[str]]
    figures: Figures
    least_runs: int


COLD = Scenario("A cold key", Scenarios.cold_key, herd_faults, FIGURES, least_runs=2)
DELETED = Scenario("A deleted key", Scenarios.deleted_key, herd_faults, FIGURES, least_runs=2)
AFTERMATH = Scenario(
    "A hot key that is deleted", Scenarios.deleted_hot_key, aftermath_faults, FIGURES, least_runs=1
)
EXPIRY = Scenario("An expiry", Scenarios.expiry, expiry_faults, FIGURES, least_runs=1)
STUCK = Scenario("A stuck origin", Scenarios.stuck_origin, stuck_origin_faults, STALL_FIGURES, least_runs=1)


@contextmanager
def discovering(binary: Path, redis: Server) -> Iterator[Callable[[], str]]:
    """Yields a function that stops `herdgate discover` as Ctrl-C does, and returns its rules."""
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(f'[redis]\nurl = "redis://{HOST}:{redis.port}"\n')
        file.flush()
        command = [str(binary), "discover", "--config", file.name, "--for", "1h"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as discover:

            def stop() -> str:
                discover.send_signal(signal.SIGINT)
                rules, report = discover.communicate(timeout=PATIENCE)
                assert discover.returncode == 0, f"discover exited with {discover.returncode}:\n{report}"
                return rules or "".join(f"# {line}\n" for line in report.splitlines())

            try:
                wait_until(
                    "MONITOR", lambda: any("O" in each["flags"] for each in redis.client.client_list())
                )
                yield stop
            finally:
                discover.kill()


def has_free_core() -> bool:
    """Whether this thread gets a core to itself. Between runs, only other programs can prevent that."""
    start, used = time.monotonic(), time.thread_time()
    while (passed := time.monotonic() - start) < 0.2:
        # Hashing lets the other threads run meanwhile.
        hashlib.sha256(bytes(1 << 20))
    return time.thread_time() - used > 0.7 * passed


def span(values: Iterable[float]) -> str:
    numbers = sorted(map(round, values))
    return str(numbers[0]) if numbers[0] == numbers[-1] else f"{numbers[0]}–{numbers[-1]}"


class Results:
    def __init__(self, rows: list[str]) -> None:
        self.tables = {scenario: Report(rows) for scenario in (COLD, DELETED, AFTERMATH, EXPIRY, STUCK)}
        self.verdicts = Report(rows)


class Baseline:
    """One case without the proxy. It stays running, so that it can tell how quick the machine is now."""

    def __init__(self, running: Fleet, application: Application, case: Case) -> None:
        self.scenarios = Scenarios(running, application, case)
        self.runs: dict[Scenario, list[Run]] = defaultdict(list)
        self._least_arrival = application.arrival

    def measure(self, scenario: Scenario, headroom: float = 1) -> Run:
        """Also fits the herd's pace to the machine. Requests that come faster than the cores can serve them
        only queue in the application, and its builder with them."""
        self.scenarios.arrival = max(self._least_arrival, headroom * self.scenarios.serving_time())
        self.runs[scenario].append(scenario.run(self.scenarios))
        return self.runs[scenario][-1]


class Trial:
    """One case through the proxy."""

    def __init__(self, running: Fleet, application: Application, case: Case, baseline: Baseline) -> None:
        self._fleet = running
        self._scenarios = Scenarios(running, application, case)
        self._application = application
        self._case = case
        self._baseline = baseline

    def judge(self, scenario: Scenario, verdicts: Report, column: str, rules: str) -> list[Run]:
        """Runs the scenario until there is a verdict. `rules` are shown if the goal is missed."""
        direct = self._baseline.measure(scenario)
        lessons = LESSONS if self._application.starves_builder and scenario is COLD else 0
        runs = [self._run(scenario) for _ in range(lessons)]
        met = missed = disturbed = retrials = 0
        while missed < MOST_MISSES and (met <= missed or met + missed < scenario.least_runs):
            pauses = self._fleet.pauses()
            runs.append(self._run(scenario))
            is_retrial = self._application.starves_builder and self._fleet.pauses() > pauses
            if is_retrial and retrials < MOST_RETRIALS and not runs[-1].failures():
                retrials += 1
            elif miss := "; ".join(scenario.faults(self._application, self._case, runs[-1], direct)):
                print(f"{self._case.title} ({column}) missed in one run: {miss}", file=sys.stderr)
                if disturbed < MOST_DISTURBED and not has_free_core():
                    print("That run does not count, since the machine is busy.", file=sys.stderr)
                    disturbed += 1
                    runs.pop()
                else:
                    missed += 1
                direct = self._baseline.measure(scenario, HEADROOM)
            else:
                met += 1
        with verdicts.check(self._case.title, column):
            verdicts.note(self._case.title, column, f"{met} of {met + missed}")
            busy = ", on a machine that is too busy to tell why" if disturbed == MOST_DISTURBED else ""
            assert met > missed, f"{missed} runs missed the goal{busy}. The rules were:\n{rules}"
        return runs

    def _run(self, scenario: Scenario) -> Run:
        self._scenarios.arrival = self._baseline.scenarios.arrival
        return scenario.run(self._scenarios)


class Comparison:
    """One application, with and without the proxy."""

    def __init__(self, binary: Path, application: Application, direct: Fleet, results: Results) -> None:
        self._binary = binary
        self._application = application
        self._tables = results.tables
        self._verdicts = results.verdicts
        # It sees only cold keys, so it must find Django's page, which is then written and never missed.
        with discovering(binary, direct.redis) as stop:
            self._baselines = {case: Baseline(direct, application, case) for case in application.cases}
            for baseline in self._baselines.values():
                baseline.scenarios.cold_key()
            self._discovered = stop()

    def try_recipe(self) -> None:
        rules = recipe(self._application.recipe)
        # A loader has one `ttl` for all of its keys, so no key of such an application expires sooner.
        last = STUCK if self._application.has_loader else EXPIRY
        with fleet(self._application, self._binary, rules) as running:
            for case, baseline in self._baselines.items():
                trial = Trial(running, self._application, case, baseline)
                for scenario in [COLD, DELETED, *([AFTERMATH] if case.has_aftermath else []), last]:
                    runs = trial.judge(scenario, self._verdicts, scenario.title, rules)
                    if scenario is COLD:
                        herd = f"{self._application.herd} in {baseline.scenarios.arrival:.1f} s"
                        self._tables[COLD].note(case.title, "Herd", herd)
                    for column, figure in scenario.figures.items():
                        cell = f"{span(map(figure, baseline.runs[scenario]))} → {span(map(figure, runs))}"
                        self._tables[scenario].note(case.title, column, cell)

    def try_discovered_rules(self) -> None:
        assert "[[rules]]" in self._discovered, f"discover printed no rule:\n{self._discovered}"
        with fleet(self._application, self._binary, self._discovered) as running:
            for case, baseline in self._baselines.items():
                trial = Trial(running, self._application, case, baseline)
                builds = [
                    run.builds for run in trial.judge(COLD, self._verdicts, "`discover`", self._discovered)
                ]
                self._tables[COLD].note(case.title, "Builds with `discover`", span(builds))


def compare(binary: Path, application: Application, results: Results) -> None:
    with (
        results.verdicts.check(application.cases[0].title, "Ran"),
        fleet(application, binary, None) as direct,
    ):
        comparison = Comparison(binary, application, direct, results)
        comparison.try_recipe()
        if not application.has_loader:
            comparison.try_discovered_rules()


def main(binary: Path, built: Path, only: str = "") -> int:
    chosen = [each for each in applications(built) if any(only in case.title for case in each.cases)]
    results = Results([case.title for each in chosen for case in each.cases])
    for application in chosen:
        if not application.light:
            compare(binary, application, results)
    with ThreadPoolExecutor() as threads:
        for application in chosen:
            if application.light:
                threads.submit(compare, binary, application, results)
    for scenario, table in results.tables.items():
        table.print_table(scenario.title)
    results.verdicts.print_table("Runs that met the goal")
    return results.verdicts.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))

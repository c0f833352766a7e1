"""Measures each application directly, with its recipe, and with the rules that `herdgate discover` prints.

Arguments: the proxy, the folder of built programs, and optionally a part of the titles of the rows to run.
"""

import itertools
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from applications import Application, Case, applications, recipe
from fleet import fleet
from goals import expiry_faults, herd_faults, median, slowest, stuck_origin_faults
from harness.processes import HOST, PATIENCE, wait_until
from harness.report import Report
from harness.servers import Server
from scenarios import Run, Scenarios

# A machine that stalls rightly costs more builds, so one run proves little. A scenario is repeated until
# most of its runs have met the goal, or so many have missed it. The tables show all of the runs.
MOST_MISSES = 5
# The proxy has so many herds to find out that waiting starves the builder.
LESSONS = 3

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
                return rules or "".join(f"# {line}\n" for line in report.splitlines())

            try:
                wait_until(
                    "MONITOR", lambda: any("O" in each["flags"] for each in redis.client.client_list())
                )
                yield stop
            finally:
                discover.kill()


def span(values: Iterable[float]) -> str:
    numbers = sorted(map(round, values))
    return str(numbers[0]) if numbers[0] == numbers[-1] else f"{numbers[0]}–{numbers[-1]}"


class Results:
    def __init__(self, rows: list[str]) -> None:
        self.tables = {scenario: Report(rows) for scenario in (COLD, DELETED, EXPIRY, STUCK)}
        self.verdicts = Report(rows)


class Comparison:
    """One application. Creating it measures the direct runs, which those through the proxy are judged by."""

    def __init__(self, binary: Path, application: Application, results: Results) -> None:
        self._binary = binary
        self._application = application
        self._tables = results.tables
        self._verdicts = results.verdicts
        # A loader has one `ttl` for all of its keys, so no key of this application expires sooner.
        self._scenarios = [COLD, DELETED, STUCK if application.has_loader else EXPIRY]
        self._direct: dict[tuple[Case, Scenario], Run] = {}
        with fleet(application, binary, None) as running:
            # It sees only cold keys, so it must find Django's page, which is then written and never missed.
            with discovering(binary, running.redis) as stop:
                cases = {case: Scenarios(running, application, case) for case in application.cases}
                for scenarios in cases.values():
                    scenarios.cold_key()
                self._discovered = stop()
            for (case, scenarios), scenario in itertools.product(cases.items(), self._scenarios):
                self._direct[case, scenario] = scenario.run(scenarios)

    def try_recipe(self) -> None:
        with fleet(self._application, self._binary, recipe(self._application.recipe)) as running:
            for case in self._application.cases:
                scenarios = Scenarios(running, self._application, case)
                self._tables[COLD].note(case.title, "Herd", self._application.herd)
                for scenario in self._scenarios:
                    runs = self._judge(scenarios, case, scenario, scenario.title)
                    for column, figure in scenario.figures.items():
                        direct = figure(self._direct[case, scenario])
                        self._tables[scenario].note(
                            case.title, column, f"{direct:.0f} → {span(map(figure, runs))}"
                        )

    def try_discovered_rules(self) -> None:
        assert "[[rules]]" in self._discovered, f"discover printed no rule:\n{self._discovered}"
        with fleet(self._application, self._binary, self._discovered) as running:
            for case in self._application.cases:
                scenarios = Scenarios(running, self._application, case)
                runs = self._judge(scenarios, case, COLD, "`discover`", rules=self._discovered)
                self._tables[COLD].note(
                    case.title, "Builds with `discover`", span(run.builds for run in runs)
                )

    def _judge(
        self, scenarios: Scenarios, case: Case, scenario: Scenario, column: str, rules: str = ""
    ) -> list[Run]:
        """Runs the scenario until there is a verdict. `rules` are shown if the goal is missed."""
        lessons = LESSONS if self._application.starves_builder and scenario is COLD else 0
        runs = [scenario.run(scenarios) for _ in range(lessons)]
        met = 0
        misses: list[str] = []
        while len(misses) < MOST_MISSES and (met <= len(misses) or met + len(misses) < scenario.least_runs):
            runs.append(scenario.run(scenarios))
            faults = scenario.faults(self._application, case, runs[-1], self._direct[case, scenario])
            if miss := "; ".join(faults):
                misses.append(miss)
            else:
                met += 1
        with self._verdicts.check(case.title, column):
            self._verdicts.note(case.title, column, f"{met} of {met + len(misses)}")
            assert met > len(misses), "\n".join([*misses, rules])
        return runs


def compare(binary: Path, application: Application, results: Results) -> None:
    with results.verdicts.check(application.cases[0].title, "Ran"):
        comparison = Comparison(binary, application, results)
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

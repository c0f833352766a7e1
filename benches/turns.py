"""Compares contenders on a noisy machine: they take turns, round after round."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import failures
from figures import Figure
from processes import output_of
from wire import TIMEOUT

# Enough for every one of 50 clients to send a pipeline.
FEWEST_REQUESTS = 1000


@dataclass(frozen=True)
class Plan:
    """How much to measure."""

    rounds: int
    # The length of one contender's turn.
    seconds: float
    # The share of the full sizes of data, clients and replies.
    scale: float
    # The contenders to run. With none, all are.
    only: Sequence[str]
    # Another build of herdgate to compare with.
    baseline: Path | None

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def includes(self, contender: str) -> bool:
        return not self.only or contender in self.only

    def builds(self, herdgate: Path) -> dict[str, Path]:
        return {"herdgate": herdgate} | ({"baseline": self.baseline} if self.baseline else {})


@dataclass(frozen=True)
class Sample:
    rate: float
    p50_ms: float = 0
    p99_ms: float = 0
    proxy_ns: float = 0
    redis_ns: float = 0
    peak_mib: float = 0
    # What Redis ran for each request.
    commands: float = 0

    @property
    def cpu_ns(self) -> float:
        """A proxy can save its own time at Redis's cost, so both count."""
        return self.proxy_ns + self.redis_ns


class Samples(dict[str, list[Sample]]):
    """Each contender's sample of every round."""

    def figure(self, name: str, field: str) -> Figure:
        return Figure(getattr(sample, field) for sample in self[name])

    def ratio(self, name: str, to: str | None, field: str) -> Figure | None:
        """None if either contender did not run."""
        if to is None or to not in self or name not in self:
            return None
        return self.figure(name, field) / self.figure(to, field)


# Sends so many requests.
Turn = Callable[[int], Sample]


def redis_benchmark(port: int, requests: int, options: str, command: Sequence[str]) -> Sample:
    """An error reply is a failure."""
    arguments = f"-h 127.0.0.1 -p {port} -n {requests} --csv {options}".split()
    row = next(
        csv.DictReader(output_of("redis-benchmark", *arguments, *command, timeout=TIMEOUT).splitlines())
    )
    return Sample(float(row["rps"]), float(row["p50_latency_ms"]), float(row["p99_latency_ms"]))


def warm_up(turn: Turn, seconds: float) -> int:
    """Returns the number of requests that take about so many seconds."""
    requests = FEWEST_REQUESTS
    while requests / (rate := turn(requests).rate) < seconds / 8:
        requests *= 4
    return max(FEWEST_REQUESTS, round(rate * seconds))


def take_turns(title: str, turns: Mapping[str, Turn], rounds: int, seconds: float) -> Samples:
    """Each round starts with another contender, so that none is always first. One that fails drops out."""
    requests: dict[str, int] = {}
    for name, turn in turns.items():
        with failures.surviving(f"{title}: {name}"):
            requests[name] = warm_up(turn, seconds)
    samples = Samples({name: [] for name in requests})
    for number in range(rounds):
        names = list(samples)
        first = number % max(1, len(names))
        for name in names[first:] + names[:first]:
            with failures.surviving(f"{title}: {name}"):
                samples[name].append(turns[name](requests[name]))
            if len(samples[name]) == number:
                del samples[name]
    return samples

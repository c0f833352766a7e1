"""Compares contenders on a noisy machine: they take turns, and each figure is a median."""

import csv
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import median

from processes import output_of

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

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def includes(self, contender: str) -> bool:
        return not self.only or contender in self.only


@dataclass(frozen=True)
class Sample:
    rate: float
    p50_ms: float = 0
    p99_ms: float = 0
    proxy_ns: float = 0
    redis_ns: float = 0
    peak_mib: float = 0
    # GETs that Redis ran, for each request.
    reads: float = 0


# Sends so many requests.
Turn = Callable[[int], Sample]


def redis_benchmark(port: int, requests: int, options: str, command: Sequence[str]) -> Sample:
    """An error reply ends the benchmark."""
    arguments = f"-h 127.0.0.1 -p {port} -n {requests} --csv {options}".split()
    row = next(csv.DictReader(output_of("redis-benchmark", *arguments, *command).splitlines()))
    return Sample(float(row["rps"]), float(row["p50_latency_ms"]), float(row["p99_latency_ms"]))


def warm_up(turn: Turn, seconds: float) -> int:
    """Returns the number of requests that take about so many seconds."""
    requests = FEWEST_REQUESTS
    while requests / (rate := turn(requests).rate) < seconds / 8:
        requests *= 4
    return max(FEWEST_REQUESTS, round(rate * seconds))


def take_turns(turns: Mapping[str, Turn], rounds: int, seconds: float) -> dict[str, Sample]:
    """Each round starts with another contender, so that none is always first."""
    names = list(turns)
    requests = {name: warm_up(turn, seconds) for name, turn in turns.items()}
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for number in range(rounds if names else 0):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(turns[name](requests[name]))
    for name, taken in samples.items():
        print(f"  {name}:", *(f"{sample.rate:,.0f}" for sample in taken), file=sys.stderr)
    return {
        name: Sample(*map(median, zip(*map(astuple, taken), strict=True))) for name, taken in samples.items()
    }

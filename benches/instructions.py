"""The instructions that herdgate runs for a request that it passes on, counted by callgrind.

One client sends a request, or a pipeline, and waits for the replies. So the proxy's batches are the same in every run.
"""

import re
import sys
from collections.abc import Iterable

import failures
from figures import Figure
from processes import Lab, Server, open_lab, output_of
from tables import Report, table
from throughput import MAIN, RULES, SMALL, with_keys
from turns import Plan
from wire import Connection

ROUND_TRIPS = 500
PIPELINES = (1, 16)
# Counts vary so little that more rounds would add nothing.
MOST_ROUNDS = 3
# Each case's command, with the number of its key left open. Only `key:` matches the rule.
CASES = {
    "GET, no rule": ("GET", "plain:{:012}"),
    "SET, no rule": ("SET", "plain:{:012}", SMALL),
    "GET, a client-filled rule": ("GET", "key:{:012}"),
    "SET, a client-filled rule": ("SET", "key:w{:012}", SMALL),
}


class Callgrind:
    """A proxy that runs under callgrind."""

    def __init__(self, lab: Lab, redis: Server) -> None:
        self.folder, self.pipes = lab.folder, f"--vgdb-prefix={lab.folder}/vgdb"
        runner = ("valgrind", "--tool=callgrind", f"--callgrind-out-file={lab.folder}/counts", self.pipes)
        self.proxy = lab.herdgate(redis, RULES[MAIN], runner=runner)

    def take_count(self) -> int:
        """The instructions of all threads since the last call."""
        output_of("vgdb", self.pipes, f"--pid={self.proxy.pid}", "dump")
        (dump,) = self.folder.glob("counts.*")
        (total,) = re.findall(r"^totals: (\d+)", dump.read_text(), re.MULTILINE)
        dump.unlink()
        return int(total)


def send(client: Connection, command: Iterable[str], round_trips: int, pipeline: int) -> None:
    name, key, *value = command
    for first in range(0, round_trips * pipeline, pipeline):
        client.call_all((name, key.format(number), *value) for number in range(first, first + pipeline))


def count(lab: Lab, plan: Plan) -> str:
    redis, round_trips = with_keys(lab.redis()), plan.scaled(ROUND_TRIPS)
    callgrind, rows = Callgrind(lab, redis), []
    with Connection(callgrind.proxy.port) as client:
        send(client, CASES["SET, no rule"], round_trips, max(PIPELINES))
        for title, command in CASES.items():
            cells = []
            for pipeline in PIPELINES:
                counts = []
                for _ in range(1 + min(plan.rounds, MOST_ROUNDS)):
                    send(client, command, round_trips, pipeline)
                    counts.append(callgrind.take_count() / (round_trips * pipeline))
                # The first round is the warm-up.
                cells.append(f"{Figure(counts[1:]):,.0f}")
            rows.append((title, *cells))
    return table("Instructions a request | Alone | In a pipeline of 16", rows)


def measure(lab: Lab, plan: Plan) -> Report:
    report = Report()
    for name, binary in plan.builds(lab.binary).items():
        print(f"Instructions: {name}", file=sys.stderr)
        section = "instructions" if name == "herdgate" else f"instructions, {name}"
        with failures.surviving(section), open_lab(binary) as own:
            report.sections[section] = count(own, plan)
    return report

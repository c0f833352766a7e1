"""The commands that Redis runs for a client's request under a client-filled rule, those inside scripts included."""

import selectors
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import failures
from figures import Figure, Target
from processes import Lab, Server, open_lab
from tables import Report, table
from throughput import MAIN, RULES, SMALL
from turns import Plan
from wire import NIL, Connection

# A proxy may serve requests that come together with fewer commands, so a lone client is counted too.
CROWDS = {50: "50 clients", 1: "1 client"}
KEYS = 500
BATCH = 100
READS_OF_A_KEY = 10
# Counts vary so little that more rounds would add nothing.
MOST_ROUNDS = 3
# Time for the commands that the proxy sends after it has answered.
AFTERMATH_SECONDS = 0.1
AWAITED_KEYS = 7600
# Commands a second for each key. A proxy that stays below this cannot be polling each, even every five seconds.
POLLING_RATE = 0.2
WAIT_SECONDS = 1.0

# Each case's title and target.
CASES = {
    "hit": ("A hit", 1.1),
    "write": ("A write that answers no miss", 3),
    "delete": ("A delete", 4),
    "fill": ("A miss with its fill", 10),
}

# A command without its key, and the reply that it must get.
Step = tuple[tuple[str, ...], bytes]
# Commands by name.
Counts = dict[str, float]


class Crowd:
    """Clients that each send a request at the same time."""

    def __init__(self, opened: ExitStack, proxy: Server, size: int) -> None:
        self.clients = [opened.enter_context(Connection(proxy.port)) for _ in range(size)]
        # A proxy moves a client to a shared connection only after its first data command.
        self.run(["other"] * size, (("EXISTS",), b"0"))

    def run(self, keys: list[str], *steps: Step) -> int:
        """Takes each key through the steps, and returns the number of keys."""
        for first in range(0, len(keys), len(self.clients)):
            shares = list(zip(self.clients, keys[first:], strict=False))
            for (name, *arguments), expected in steps:
                for client, key in shares:
                    client.send(name, key, *arguments)
                if any(client.read() != expected for client, _ in shares):
                    raise SystemExit(f"{name} got another reply than Redis would give")
        return len(keys)


def title(case: str, clients: int) -> str:
    return f"{CASES[case][0]}, {CROWDS[clients]}"


def batches(total: int) -> list[range]:
    return [range(total)[first : first + BATCH] for first in range(0, total, BATCH)]


def counted(observer: Connection, act: Callable[[], float]) -> Counts:
    """The commands by name, divided by the number of requests or seconds that `act` returns."""
    before = observer.commands()
    units = act()
    return {name: calls / units for name, calls in (observer.commands() - before).most_common()}


def for_requests(clients: int, lab: Lab, plan: Plan) -> dict[str, Figure]:
    redis = lab.redis()
    observer = lab.cleanup.enter_context(Connection(redis.port))
    crowd = Crowd(lab.cleanup, lab.herdgate(redis, RULES[MAIN]), clients)
    miss, hit = (("GET",), NIL), (("GET",), SMALL.encode())
    write, delete = (("SET", SMALL, "EX", "3600"), b"OK"), (("DEL",), b"1")

    def act(keys: list[str], *steps: Step) -> int:
        requests = crowd.run(keys, *steps)
        time.sleep(AFTERMATH_SECONDS)
        return requests

    # The first use of a script sends its text.
    act([f"key:first-{number}" for number in range(clients)], miss, write, hit, write, delete)
    rounds: dict[str, list[Counts]] = {case: [] for case in CASES}
    for number in range(min(plan.rounds, MOST_ROUNDS)):
        filled, written = ([f"key:{kind}{number}-{n}" for n in range(plan.scaled(KEYS))] for kind in "fw")
        rounds["fill"].append(counted(observer, partial(act, filled, miss, write)))
        rounds["hit"].append(counted(observer, partial(act, filled * READS_OF_A_KEY, hit)))
        rounds["write"].append(counted(observer, partial(act, written, write)))
        rounds["delete"].append(counted(observer, partial(act, filled, delete)))
    return {title(case, clients): summed(title(case, clients), taken) for case, taken in rounds.items()}


def while_waiting(lab: Lab, plan: Plan) -> dict[str, Figure]:
    """One client is handed every key's build and writes nothing. Each key has one other client waiting for it."""
    redis = lab.redis()
    # The default time-out would let the first readers go before the last have come.
    proxy = lab.herdgate(redis, RULES[MAIN] + 'fill_timeout = "30s"\n')

    def wait() -> float:
        start = time.monotonic()
        time.sleep(WAIT_SECONDS)
        return time.monotonic() - start

    with ExitStack() as opened:
        observer, builder = (opened.enter_context(Connection(server.port)) for server in (redis, proxy))
        answered = opened.enter_context(selectors.DefaultSelector())
        readers: list[Connection] = []
        for batch in batches(plan.scaled(AWAITED_KEYS)):
            readers += Crowd(opened, proxy, len(batch)).clients
        for batch in batches(len(readers)):
            builder.call_all(("GET", f"key:{number}") for number in batch)
            for number in batch:
                readers[number].send("GET", f"key:{number}")
                answered.register(readers[number].socket, selectors.EVENT_READ)
        wait()
        rounds = [counted(observer, wait) for _ in range(min(plan.rounds, MOST_ROUNDS))]
        # A few that did not wait change the figure by less than its spread.
        if (early := len(answered.select(0))) > len(readers) // 100:
            raise SystemExit(f"{early:,} of {len(readers):,} readers did not wait")
    return {"waiting": summed("waiting", rounds)}


def summed(case: str, rounds: list[Counts]) -> Figure:
    names = ", ".join(f"{name} {calls:.2f}" for name, calls in rounds[-1].items() if calls >= 0.005)
    print(f"  {case}: {names}", file=sys.stderr)
    return Figure(sum(counts.values()) for counts in rounds)


def measure(lab: Lab, plan: Plan) -> Report:
    counts: list[Callable[[Lab, Plan], dict[str, Figure]]] = [partial(for_requests, size) for size in CROWDS]
    counts.append(while_waiting)
    builds: dict[str, dict[str, Figure]] = {}
    for name, binary in plan.builds(lab.binary).items():
        print(f"Redis commands: {name}", file=sys.stderr)
        builds[name] = {}
        for count in counts:
            with failures.surviving(f"commands: {name}"), open_lab(binary) as own:
                builds[name] |= count(own, plan)
    ours, keys = builds["herdgate"], plan.scaled(AWAITED_KEYS)
    limits = {title(case, clients): limit for clients in CROWDS for case, (_, limit) in CASES.items()}
    targets = [Target(case, ours.get(case), limit) for case, limit in limits.items()]
    waiting = f"A second while {keys:,} keys are waited for"
    targets.append(Target(waiting, ours.get("waiting"), keys * POLLING_RATE, spec=",.0f"))
    report = Report()
    report.judge("commands", "Redis commands under a client-filled rule", targets)
    if theirs := builds.get("baseline"):
        rows = [(case, f"{figure:,.2f}") for case, figure in theirs.items()]
        report.sections["commands, baseline"] = table("Case | Redis commands", rows)
    return report

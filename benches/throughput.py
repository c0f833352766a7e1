"""CPU, throughput and latency under redis-benchmark, for Redis itself, other proxies and herdgate's set-ups."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import failures
import web
from processes import Lab, Server
from turns import FEWEST_REQUESTS, Plan, Sample, Samples, Turn, redis_benchmark, take_turns, warm_up
from wire import Connection

KEYS = 10_000
LARGE_KEYS = 100
SMALL, LARGE = "x" * 256, "x" * 65536
PEERS = ("HAProxy", "twemproxy", "predixy")
# Begins the name of a set-up that runs on the binary to compare with.
BASELINE = "baseline"
# The set-up that most users run: a client-filled rule with default settings.
MAIN = "client-filled"

MUTEX = 'ttl = "1h"\n'
STALE = MUTEX + 'stale_for = "1h"\n'
LOGICAL = STALE + 'strategy = "logical"\n'
keys_rule = partial(web.rule, "keys", "key:<id>")
# The rules of each set-up in which every key matches one.
RULES = {
    MAIN: '[[rules]]\nname = "keys"\npattern = "key:<id>"\nfilled_by = "client"\n',
    "mutex": keys_rule(MUTEX),
    "mutex-stale": keys_rule(STALE),
    "logical": keys_rule(LOGICAL),
    "100-rules": "".join(web.rule(f"r{n}", f"key{n}:<id>", LOGICAL) for n in range(99)) + keys_rule(LOGICAL),
    "near-cache": keys_rule(LOGICAL + 'near_ttl = "1h"'),
}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    options: str
    command: tuple[str, ...]
    # The set-ups that it is run with, beside herdgate with no rules.
    setups: tuple[str, ...] = ()
    # Targets are set for it. Other cases get half as many rounds.
    is_main: bool = False


GET, SET = ("GET", "key:__rand_int__"), ("SET", "key:w__rand_int__", SMALL)
ONE, MANY, PIPELINED = f"-c 1 -r {KEYS}", f"-c 50 -r {KEYS}", f"-c 50 -P 16 -r {KEYS}"
BOTH_RULES = (MAIN, "mutex")
CASES = (
    Case("get", "GET, 50 clients", MANY, GET, BOTH_RULES, is_main=True),
    Case(
        "get-pipelined",
        "GET, 50 clients, pipeline 16",
        PIPELINED,
        GET,
        (*RULES, "2-workers", "cluster", "baseline-near-cache"),
        is_main=True,
    ),
    Case("set", "SET, 50 clients", MANY, SET, BOTH_RULES, is_main=True),
    Case("get-alone", "GET, 1 client", ONE, GET, (MAIN,)),
    Case("set-pipelined", "SET, 50 clients, pipeline 16", PIPELINED, SET, BOTH_RULES),
    Case("set-alone", "SET, 1 client", ONE, SET, BOTH_RULES),
    Case("get-large", "GET of 64 KiB, 50 clients", f"-c 50 -r {LARGE_KEYS}", ("GET", "large:__rand_int__")),
    Case(
        "set-large",
        "SET of 64 KiB, 50 clients",
        f"-c 50 -r {LARGE_KEYS}",
        ("SET", "large:__rand_int__", LARGE),
    ),
    Case("get-hot", "GET of one key, 50 clients", "-c 50", ("GET", "key:000000000001"), (MAIN,)),
)

Results = dict[Case, Samples]


@dataclass(frozen=True)
class Contender:
    port: int
    proxy: Server | None
    nodes: list[Server]

    def counters(self) -> tuple[int, int, int]:
        """The proxy's CPU time, Redis's, and the commands that Redis has run."""
        commands = 0
        for node in self.nodes:
            with Connection(node.port) as connection:
                commands += connection.commands().total()
        return self.proxy.cpu_ns() if self.proxy else 0, sum(node.cpu_ns() for node in self.nodes), commands

    def turn(self, case: Case, requests: int) -> Sample:
        # A herdgate that has been idle takes a moment to find that it is busy, which is not part of the turn.
        redis_benchmark(self.port, max(FEWEST_REQUESTS, requests // 4), case.options, case.command)
        if self.proxy:
            self.proxy.forget_peak()
        before = self.counters()
        sample = redis_benchmark(self.port, requests, case.options, case.command)
        proxy_ns, redis_ns, commands = (
            (new - old) / requests for new, old in zip(self.counters(), before, strict=True)
        )
        peak = self.proxy.memory_kib("VmHWM") / 1024 if self.proxy else 0
        return replace(sample, proxy_ns=proxy_ns, redis_ns=redis_ns, peak_mib=peak, commands=commands)


class Contenders:
    """Starts each contender when a case first needs it.

    Each has a Redis of its own. A shared one would also be charged for its messages to the other proxies.
    """

    def __init__(self, lab: Lab, baseline: Path | None) -> None:
        self.lab, self.baseline, self.predixy = lab, baseline, os.environ.get("PREDIXY")
        # Every read is a hit. A load would fail, and so would its case.
        self.origin = lab.cleanup.enter_context(web.serve(None)).toml()
        self.started: dict[str, Contender] = {}

    def has(self, name: str) -> bool:
        return bool(self.baseline) if name.startswith(BASELINE) else name != "predixy" or bool(self.predixy)

    def turn(self, name: str, case: Case, requests: int) -> Sample:
        return self[name].turn(case, requests)

    def __getitem__(self, name: str) -> Contender:
        if name not in self.started:
            self.started[name] = self.start(name)
        return self.started[name]

    def start(self, name: str) -> Contender:
        lab = self.lab
        if name == "cluster":
            nodes = lab.cluster()
            proxy = with_keys(lab.herdgate(nodes[0]))
            return Contender(proxy.port, proxy, nodes)
        redis = with_keys(lab.redis())
        match name:
            case "direct":
                return Contender(redis.port, None, [redis])
            case "HAProxy":
                proxy = lab.haproxy(redis)
            case "twemproxy":
                proxy = lab.twemproxy(redis)
            case "predixy" if self.predixy:
                proxy = lab.predixy(redis, self.predixy)
            case "2-workers":
                proxy = lab.herdgate(redis, workers=2)
            case _:
                rules = RULES.get(name.removeprefix(f"{BASELINE}-"))
                binary = self.baseline if name.startswith(BASELINE) else None
                proxy = lab.herdgate(redis, self.origin + rules if rules else "", binary=binary)
        return Contender(proxy.port, proxy, [redis])


def with_keys(server: Server) -> Server:
    with Connection(server.port) as connection:
        connection.call_all(("SET", f"key:{number:012}", SMALL, "EX", "7200") for number in range(KEYS))
        connection.call_all(("SET", f"large:{number:012}", LARGE) for number in range(LARGE_KEYS))
    return server


def policy_during(turn: Turn, proxy: Server, seconds: float) -> int:
    """SCHED_BATCH if herdgate uses it at any time in such a turn, and else the default."""
    seen: set[int] = set()
    requests = warm_up(turn, seconds)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(turn, requests)
        while not running.done():
            seen |= proxy.policies()
            time.sleep(0.02)
        running.result()
    return os.SCHED_BATCH if os.SCHED_BATCH in seen else os.SCHED_OTHER


def level_scheduling(case: Case, contenders: Contenders, peers: list[str], seconds: float) -> None:
    """A busy herdgate switches to SCHED_BATCH, which helps any proxy on shared cores, so its peers follow it."""
    ours = contenders["herdgate"]
    assert ours.proxy
    policy = policy_during(partial(ours.turn, case), ours.proxy, seconds)
    print("  peers run as", "SCHED_BATCH" if policy == os.SCHED_BATCH else "SCHED_OTHER", file=sys.stderr)
    for name in peers:
        with failures.surviving(f"{case.title}: scheduling {name}"):
            if peer := contenders[name].proxy:
                peer.set_policy(policy)


def measure(lab: Lab, plan: Plan, cases: list[Case]) -> Results:
    contenders = Contenders(lab, plan.baseline)
    results: Results = {}
    for case in cases:
        print(case.title, file=sys.stderr)
        wanted = ("direct", *PEERS, "herdgate", BASELINE, *case.setups)
        names = [name for name in wanted if contenders.has(name) and plan.includes(name)]
        with failures.surviving(case.title):
            if peers := [name for name in names if name in PEERS]:
                level_scheduling(case, contenders, peers, plan.seconds)
            turns = {name: partial(contenders.turn, name, case) for name in names}
            rounds = plan.rounds if case.is_main else (plan.rounds + 1) // 2
            results[case] = take_turns(case.title, turns, rounds, plan.seconds)
    return results

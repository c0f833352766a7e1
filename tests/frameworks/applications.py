"""The applications, and a fleet of one of them in front of a Redis of its own.

An application reads lines of `TAG CASE ID`, serves each as a concurrent request, and prints `TAG VALUE`. CASE
names a way to cache. To build a value, it fetches ORIGIN_URL/ID, so that the origin counts the builds. It
keeps the value for TTL seconds in the Redis at REDIS_PORT.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from harness.origin import Origin
from harness.processes import JAVA, Command, Process
from harness.proxy import proxy
from harness.report import expect
from harness.servers import Server

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
# Both in seconds.
BUILD_TIME = 0.3
TTL = 5


class Route(Enum):
    DIRECT = "directly"
    PROXY = "through the proxy"
    REFRESH_AHEAD = "with refresh_ahead"


@dataclass
class Application:
    name: str
    # The heading in docs/frameworks.md under which its rules stand.
    recipe: str
    command: Command
    processes: int
    # Concurrent requests to each process in a herd.
    threads: int
    # By CASE, the most builds that a herd may cost.
    cases: Mapping[str, int]
    # If set, the application is also measured under steady load, and this says what makes that hard.
    handicap: str | None = None
    # Cases that are requested beside the reads under steady load.
    other_traffic: list[str] = field(default_factory=list)


def spring(built: Path, main_class: str) -> Command:
    return [*JAVA, "-cp", f"{built}/spring/target/classes:{built}/spring/target/dependency/*", main_class]


def applications(built: Path) -> list[Application]:
    boot = spring(built, "cached.CachedApplication")
    cacheable = {"@Cacheable": 1, "@Cacheable(sync=true)": 1}
    rails: Command = ["ruby", HERE / "rails.rb"]
    return [
        Application(
            "Spring Boot, Lettuce",
            "Spring Boot",
            [*boot, "--spring.data.redis.client-type=lettuce"],
            processes=3,
            threads=16,
            cases=cacheable,
            handicap="one connection, with other traffic",
            other_traffic=["visit"],
        ),
        Application(
            "Spring Boot, Jedis",
            "Spring Boot",
            [*boot, "--spring.data.redis.client-type=jedis"],
            processes=3,
            threads=8,
            cases=cacheable,
            handicap="more readers than its pool of 8",
        ),
        Application(
            "Django",
            "Django",
            [sys.executable, HERE / "django_site.py"],
            processes=4,
            threads=12,
            cases={"get_or_set": 1, "cache_page": 2},
        ),
        Application("Rails, pool of 5", "Rails", [*rails, "5"], processes=4, threads=5, cases={"fetch": 1}),
        Application(
            "Rails, no pool",
            "Rails",
            rails,
            processes=4,
            threads=1,
            cases={"fetch": 1},
            handicap="threads take turns on one connection",
        ),
        Application(
            "Laravel", "Laravel", ["php", HERE / "laravel.php"], processes=8, threads=1, cases={"remember": 1}
        ),
        Application(
            "cache-manager",
            "cache-manager",
            ["node", built / "node/cache-manager.js"],
            processes=4,
            threads=12,
            cases={"wrap": 1},
        ),
    ]


def recipe(heading: str) -> str:
    """The first TOML block under this heading of the manual, so that what it prints is what is tested."""
    manual = (ROOT / "docs/frameworks.md").read_text()
    section = manual.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    block = re.search(r"```toml\n(.*?)```", section, re.DOTALL)
    if not block:
        raise LookupError(f"docs/frameworks.md has no TOML under the heading {heading}")
    return block[1]


@dataclass
class Fleet:
    processes: list[Process]
    origin: Origin

    def request(self, case: str, shop: object, threads: int) -> None:
        for process in self.processes:
            process.send("\n".join([f"- {case} {shop}"] * threads))

    def expect_answers(self, shop: object, threads: int) -> None:
        for process in self.processes:
            expect([process.receive() for _ in range(threads)], [f"- café {shop}"] * threads)


@contextmanager
def fleet(application: Application, route: Route, binary: Path) -> Iterator[Fleet]:
    """The processes are spread over two proxies, which have to agree through Redis on who builds."""
    with Server() as redis, Origin(delay=BUILD_TIME) as origin, ExitStack() as stack:
        ports = [redis.port]
        if route is not Route.DIRECT:
            rules = recipe(application.recipe)
            if route is Route.REFRESH_AHEAD:
                rules = rules.replace("[[rules]]", "[[rules]]\nrefresh_ahead = true")
            ports = [stack.enter_context(proxy(binary, redis.port, rules)).port for _ in range(2)]
        processes = []
        for index in range(application.processes):
            env = {"REDIS_PORT": str(ports[index % len(ports)]), "ORIGIN_URL": origin.url, "TTL": str(TTL)}
            processes.append(stack.enter_context(Process(application.command, env)))
        # A first request loads code and connects, which can take longer than any reader waits. Each has a key
        # of its own, so that nobody waits for it.
        for number, case in enumerate(application.cases):
            for index, process in enumerate(processes):
                process.send(f"- {case} first{number}{index}")
            for index, process in enumerate(processes):
                expect(process.receive(), f"- café first{number}{index}")
        yield Fleet(processes, origin)

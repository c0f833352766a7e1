"""The applications, and what the proxy must do for each.

An application reads lines of `TAG CASE ID`, serves each as a concurrent request, and prints `TAG ANSWER`.
Every request first reads a session from the Redis at REDIS_PORT. A request that fails is answered with
`failed:` and the reason.

CASE names a way to cache a shop. To build one, the application fetches ORIGIN_URL/ID, so that the origin
counts the builds. If the origin has no such shop, it stores nothing and answers `none`. It keeps a shop for
ten minutes, or for 3 s if the ID is below 1000. With `delete-` before it, CASE deletes the shop's key.

Spring, Django and Rails have two more cases, which use the SQLite file at DATABASE. `row` caches a shop's
name, and `rename` changes it in a transaction that deletes the key before it commits.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.processes import JAVA, Command

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SHORT_TTL = 3
PROXIES = 3

# The most builds that a herd may cost, by how its readers are connected.
OWN_CONNECTIONS = 1
POOLED = 2
SHARED = POOLED + 2 * PROXIES


@dataclass(frozen=True)
class Case:
    title: str
    name: str
    # The most builds that a herd may cost. None stands for a pool that cannot hold the herd.
    herd_builds: int | None
    # The builds with which a hot key is renewed while nobody waits. A hash has None, since it is not renewed
    # early: its expiry is a herd like any other.
    renewal_builds: int | None = 1
    # What one delete of a hot key costs in all is measured too. That takes long, and depends only on the kind
    # of connection and of rule, so one case of each kind is enough.
    has_aftermath: bool = False


@dataclass(frozen=True)
class Application:
    # The heading in docs/frameworks.md under which its rules stand.
    recipe: str
    command: Command
    cases: list[Case]
    processes: int = PROXIES
    herd: int = 200
    # The seconds over which a herd arrives if the machine can keep up, and those that a build takes.
    arrival: float = 0.1
    build_time: float = 0.3
    # Waiting readers can take every connection of its pool, so that the builder cannot write.
    starves_builder: bool = False
    # Its recipe has the proxy load the values.
    has_loader: bool = False
    # It leaves the cores nearly idle, so that others of its kind can be measured at the same time.
    light: bool = False


def spring(built: Path, main_class: str) -> Command:
    return [*JAVA, "-cp", f"{built}/spring/target/classes:{built}/spring/target/dependency/*", main_class]


def php(recipe: str, script: str, *cases: Case) -> Application:
    """A PHP process serves one request at a time, so some are left over for the other traffic."""
    return Application(recipe, ["php", HERE / script], list(cases), processes=24, herd=16, light=True)


def applications(built: Path) -> list[Application]:
    boot = spring(built, "cached.CachedApplication")
    asyncio: Command = [sys.executable, HERE / "asyncio_shop.py"]
    return [
        Application(
            "Spring Boot",
            boot,
            [
                Case("Spring, Lettuce", "find", SHARED, has_aftermath=True),
                Case("Spring, `sync = true`", "sync", SHARED),
            ],
        ),
        Application(
            "Spring Boot",
            [*boot, "--time-to-idle=true"],
            # Every read renews the key.
            [Case("Spring, time-to-idle", "find", SHARED, renewal_builds=0)],
        ),
        Application(
            "Spring Boot",
            [*boot, "--spring.data.redis.client-type=jedis"],
            [Case("Spring, Jedis's pools of 8", "find", None)],
            starves_builder=True,
        ),
        Application(
            "Spring Boot with a loader",
            [*boot, "--text=true"],
            [Case("Spring, Lettuce, with a loader", "find", herd_builds=1, has_aftermath=True)],
            has_loader=True,
        ),
        Application(
            "Django",
            [sys.executable, HERE / "django_site.py"],
            [
                Case("Django, `get_or_set`", "value", OWN_CONNECTIONS),
                # A page is two keys: its list of headers, and itself.
                Case("Django, `cache_page`", "page", 2 * OWN_CONNECTIONS, renewal_builds=2),
            ],
        ),
        Application("Rails", ["ruby", HERE / "rails.rb"], [Case("Rails, pools of 100", "fetch", POOLED)]),
        php("Laravel", "laravel.php", Case("Laravel", "remember", OWN_CONNECTIONS, has_aftermath=True)),
        Application(
            "redis-py", asyncio, [Case("redis.asyncio", "get", POOLED, has_aftermath=True)], herd=120
        ),
        Application(
            "redis-py",
            asyncio,
            [Case("redis.asyncio, one pool of 100", "get", None)],
            processes=1,
            arrival=1,
            build_time=0.7,
        ),
        Application(
            "cache-manager",
            ["node", built / "node/cache-manager.js"],
            [Case("cache-manager", "wrap", SHARED)],
        ),
        Application(
            "apicache",
            ["node", built / "node/apicache.js"],
            [Case("apicache", "page", SHARED, renewal_builds=None)],
        ),
        Application(
            "ASP.NET, HybridCache and FusionCache",
            ["node", built / "node/replayed-aspnet.js"],
            [Case("ASP.NET (replayed)", "get", SHARED, renewal_builds=None)],
        ),
        php(
            "Drupal",
            "replayed.php",
            Case("Drupal (replayed)", "drupal", OWN_CONNECTIONS, None, has_aftermath=True),
        ),
        php(
            "Magento",
            "replayed.php",
            Case("Magento (replayed)", "magento", OWN_CONNECTIONS, None),
            Case("Magento, `use_lua` (replayed)", "magento_lua", OWN_CONNECTIONS, None),
        ),
        php("WordPress", "replayed.php", Case("WordPress (replayed)", "wordpress", OWN_CONNECTIONS)),
    ]


def recipe(heading: str) -> str:
    """The first TOML block under this heading of the manual, so that what it prints is what is tested."""
    manual = (ROOT / "docs/frameworks.md").read_text()
    section = manual.partition(f"\n### {heading}\n")[2].partition("\n#")[0]
    block = re.search(r"```toml\n(.*?)```", section, re.DOTALL)
    if not block:
        raise LookupError(f"docs/frameworks.md has no TOML under the heading {heading}")
    return block[1]

"""Counts the old values that updates leave in the cache, directly and through the proxy.

Arguments: the proxy, the folder of built programs, and optionally a part of the titles of the rows to run.
"""

import random
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from applications import Application, applications, recipe
from fleet import Fleet, fleet
from harness.processes import PATIENCE
from harness.report import Report, expect
from scenarios import paced

SHOPS = range(1000, 1150)
READ_RATE = 150
# Readers choose among the shops that are at most so far from the one that is being renamed.
NEARBY = 3
# Seconds. The proxy promises that an old value is gone 2 s after the delete, or 1 s after it was stored.
SETTLE = 2.1

TITLES = {
    "Spring Boot": "Spring, `@CacheEvict` inside `@Transactional`",
    "Spring Boot with a loader": "Spring, the same with a loader",
    "Django": "Django, `cache.delete` inside `atomic`",
    "Rails": "Rails, `cache.delete` in `after_save`",
}

# The recipe's loader asks an HTTP service, which knows nothing of updates.
LOADER = """
    [origins.shops]
    url = "sqlite://${DATABASE}"

    [[rules]]
    name = "shops"
    pattern = "shops::<id:int>"
    origin = "shops"
    query = "SELECT name FROM shops WHERE id = ?"
    shape = "value"
    ttl = "10m"
"""


@contextmanager
def database() -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/shops.db")) as connection,
    ):
        # In this mode readers see the last commit while a transaction is open, as on a database server.
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE shops (id INTEGER PRIMARY KEY, name TEXT)")
        connection.executemany("INSERT INTO shops VALUES (?, 'old')", [(shop,) for shop in SHOPS])
        connection.commit()
        yield f"{folder}/shops.db"


def read_all(running: Fleet) -> list[str]:
    return [running.ask("row", shop) for shop in SHOPS]


def rename_under_readers(running: Fleet) -> None:
    """One editor renames each shop in turn."""
    choices = random.Random(0)
    with ThreadPoolExecutor(1) as editor:
        renames = {shop: editor.submit(running.ask, "rename", shop) for shop in SHOPS}

        def nearby_shops() -> Iterator[int]:
            for shop, rename in renames.items():
                while not rename.done():
                    yield choices.choice([other for other in SHOPS if abs(other - shop) <= NEARBY])

        reads = [running.request("row", shop) for shop in paced(nearby_shops(), READ_RATE)]
    expect({rename.result() for rename in renames.values()}, {"renamed"})
    expect({read.result(PATIENCE).text for read in reads}, {"old", "new"})


def old_values_left(application: Application, binary: Path, rules: str | None) -> int:
    with database() as file, fleet(application, binary, rules, DATABASE=file) as running:
        expect(set(read_all(running)), {"old"})
        rename_under_readers(running)
        time.sleep(SETTLE)
        # The shops that were renamed last are read first, while the promise is at its tightest.
        names = [running.ask("row", shop) for shop in reversed(SHOPS)]
    expect(set(names) - {"old", "new"}, set())
    return names.count("old")


def main(binary: Path, built: Path, only: str = "") -> int:
    report = Report()
    for heading, title in TITLES.items():
        if only not in title:
            continue
        application = next(each for each in applications(built) if each.recipe == heading)
        with report.check(title, "Directly"):
            left = old_values_left(application, binary, None)
            report.note(title, "Directly", left)
            assert left, "no reader raced an update, so this proves nothing"
        with report.check(title, "Through the proxy"):
            left = old_values_left(application, binary, LOADER if application.has_loader else recipe(heading))
            report.note(title, "Through the proxy", left)
            expect(left, 0)
    report.print_table(f"Old values left by {len(SHOPS)} updates")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))

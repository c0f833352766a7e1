"""What happens to one key, while the application serves unrelated requests."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from applications import SHORT_TTL, Application, Case
from fleet import Answer, Fleet
from harness.processes import PATIENCE
from harness.report import expect

# Requests a second: for shops that are stored, for shops that do not exist, and for a key that is to expire.
STORED_RATE = 50
MISSING_RATE = 5
HOT_RATE = 100
# Seconds. Spring stores and deletes in the background, just after it has answered.
PAUSE = 0.15
# The seconds for which a stuck origin answers nothing.
STUCK_TIME = 4
# The seconds for which a hot key is read after its delete. That is time for three rebuilds of doubted values.
AFTERMATH = 4

_short_lived = itertools.count(100)
_long_lived = itertools.count(10_000)
_missing = itertools.count(404_000_000)


@dataclass(frozen=True)
class Run:
    builds: int
    # The answers for the key itself, for shops that were stored already, and for shops that do not exist.
    herd: list[Answer]
    stored: list[Answer]
    missing: list[Answer]

    def failures(self) -> list[str]:
        return [answer.text for answer in (*self.herd, *self.stored, *self.missing) if answer.failed]


def paced(shops: Iterable[int], rate: float) -> Iterator[int]:
    """Yields so many a second, whether or not earlier requests have been answered."""
    start = time.monotonic()
    for place, shop in enumerate(shops):
        time.sleep(max(0, start + place / rate - time.monotonic()))
        yield shop


class Scenarios:
    """Creating it brings the application to its running state, with stored shops and open connections."""

    def __init__(self, running: Fleet, application: Application, case: Case) -> None:
        self._fleet = running
        self._application = application
        self._case = case
        self._stored = list(itertools.islice(_long_lived, 12))
        self._read(self._stored, STORED_RATE)
        time.sleep(PAUSE)
        for _ in range(2):
            self.serving_time()
        # The seconds over which a herd arrives.
        self.arrival = application.arrival

    def serving_time(self) -> float:
        """The seconds that the application needs for as many requests as a herd has, if all are hits."""
        start = time.monotonic()
        self._read([self._stored[0]] * self._application.herd, math.inf)
        return time.monotonic() - start

    def cold_key(self) -> Run:
        shop = next(_long_lived)
        return self._beside_other_traffic(shop, lambda: self._herd(shop))

    def deleted_key(self) -> Run:
        shop = self._deleted_shop()
        return self._beside_other_traffic(shop, lambda: self._herd(shop))

    def deleted_hot_key(self) -> Run:
        shop = self._deleted_shop()
        return self._beside_other_traffic(shop, lambda: self._read([shop] * AFTERMATH * HOT_RATE, HOT_RATE))

    def expiry(self) -> Run:
        shop = next(_short_lived)
        self._read([shop], 1)
        # With the pause before them, the reads go on for 0.4 s after the first value's end.
        reads = round((SHORT_TTL + 0.4 - PAUSE) * HOT_RATE)
        return self._beside_other_traffic(shop, lambda: self._read([shop] * reads, HOT_RATE))

    def stuck_origin(self) -> Run:
        """Its herd is readers of different cold keys."""
        shops = list(itertools.islice(_long_lived, STUCK_TIME * MISSING_RATE))

        def reads() -> list[Answer]:
            with self._fleet.origin.held():
                requests = self._begin(shops, MISSING_RATE)
            return self._finish(requests)

        return self._beside_other_traffic(shops[0], reads)

    def _deleted_shop(self) -> int:
        shop = next(_long_lived)
        self._read([shop], 1)
        time.sleep(PAUSE)
        expect(self._fleet.ask(f"delete-{self._case.name}", shop), "deleted")
        return shop

    def _herd(self, shop: int) -> list[Answer]:
        size = self._application.herd
        return self._read([shop] * size, size / self.arrival)

    def _read(self, shops: Iterable[int], rate: float) -> list[Answer]:
        return self._finish(self._begin(shops, rate))

    def _begin(self, shops: Iterable[int], rate: float) -> list[Future[Answer]]:
        return [self._fleet.request(self._case.name, shop) for shop in paced(shops, rate)]

    def _finish(self, requests: list[Future[Answer]]) -> list[Answer]:
        answers = [request.result(PATIENCE) for request in requests]
        for answer in answers:
            if not answer.failed:
                expect(answer.text, "none" if str(answer.shop).startswith("404") else f"café {answer.shop}")
        return answers

    def _beside_other_traffic(self, shop: int, reads: Callable[[], list[Answer]]) -> Run:
        earlier_builds = self._fleet.origin.count(shop)
        over = threading.Event()
        with ThreadPoolExecutor() as threads:

            def keep_reading(shops: Iterable[int], rate: float) -> Future[list[Answer]]:
                return threads.submit(
                    self._read, itertools.takewhile(lambda _: not over.is_set(), shops), rate
                )

            stored = keep_reading(itertools.cycle(self._stored), STORED_RATE)
            # Whoever finds no shop tries once more.
            missing = keep_reading((each for each in _missing for _ in range(2)), MISSING_RATE)
            try:
                time.sleep(PAUSE)
                herd = reads()
            finally:
                over.set()
        return Run(self._fleet.origin.count(shop) - earlier_builds, herd, stored.result(), missing.result())

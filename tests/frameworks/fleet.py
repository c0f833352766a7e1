"""The processes of one application, behind a load balancer and in front of a Redis of their own."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from applications import PROXIES, Application
from harness.origin import Origin
from harness.processes import PATIENCE, Process
from harness.proxy import Proxy, proxy
from harness.servers import Server


@dataclass(frozen=True)
class Answer:
    shop: int
    text: str
    seconds: float

    @property
    def failed(self) -> bool:
        return self.text.startswith("failed:")


class Instance:
    """One process, which answers its requests in any order."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._tags = itertools.count()
        self._unanswered: dict[str, Future[str]] = {}
        threading.Thread(target=self._deliver, daemon=True).start()

    def load(self) -> int:
        return len(self._unanswered)

    def request(self, case: str, shop: int) -> Future[Answer]:
        tag, sent = str(next(self._tags)), time.monotonic()
        text, answer = Future[str](), Future[Answer]()
        text.add_done_callback(
            lambda _: answer.set_result(Answer(shop, text.result(), time.monotonic() - sent))
        )
        self._unanswered[tag] = text
        self._process.send(f"{tag} {case} {shop}")
        return answer

    def _deliver(self) -> None:
        try:
            while True:
                tag, _, text = self._process.receive().partition(" ")
                self._unanswered.pop(tag).set_result(text)
        except (OSError, KeyError) as error:
            while self._unanswered:
                self._unanswered.popitem()[1].set_result(f"broken: {error!r}")


class Fleet:
    def __init__(
        self, redis: Server, origin: Origin, proxies: list[Proxy], instances: list[Instance]
    ) -> None:
        self.redis = redis
        self.origin = origin
        self._proxies = proxies
        self._instances = deque(instances)
        self._lock = threading.Lock()

    def request(self, case: str, shop: int) -> Future[Answer]:
        """Goes to the least busy process. Those that are equally busy take turns."""
        with self._lock:
            self._instances.rotate()
            return min(self._instances, key=Instance.load).request(case, shop)

    def ask(self, case: str, shop: int) -> str:
        return self.request(case, shop).result(PATIENCE).text

    def pauses(self) -> int:
        """How often a proxy has stopped holding readers, because waiting did not pay."""
        return sum(each.process.log().count("readers do not wait for") for each in self._proxies)


@contextmanager
def fleet(application: Application, binary: Path, rules: str | None, **env: str) -> Iterator[Fleet]:
    """With rules, the processes are spread over several proxies. With None they talk to Redis directly."""
    with Server() as redis, Origin(delay=application.build_time) as origin, ExitStack() as stack:
        env["ORIGIN_URL"] = origin.url
        proxies = []
        if rules is not None:
            proxies = [stack.enter_context(proxy(binary, redis.port, rules, **env)) for _ in range(PROXIES)]
        ports = [each.port for each in proxies] or [redis.port]
        instances = []
        for port in itertools.islice(itertools.cycle(ports), application.processes):
            process = Process(application.command, {**env, "REDIS_PORT": str(port)})
            instances.append(Instance(stack.enter_context(process)))
        # A first request waits for the process to start, load its code and connect.
        for case in application.cases:
            firsts = [each.request(case.name, int(f"404{n}")) for n, each in enumerate(instances)]
            answers = {first.result(PATIENCE).text for first in firsts}
            assert answers == {"none"}, answers
        yield Fleet(redis, origin, proxies, instances)

"""An HTTP origin that records what it is asked, and can be made to wait."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Self

from .processes import HOST


class Fetch(NamedTuple):
    shop: str
    began: float


class _Server(ThreadingHTTPServer):
    # A whole herd connects at once.
    request_queue_size = 1024


class Origin:
    """Answers /ID with `café ID` after `delay` seconds. One that begins with 404 gets that at once."""

    def __init__(self, delay: float = 0) -> None:
        self.fetches: list[Fetch] = []
        self._open = threading.Event()
        self._open.set()
        origin = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                shop = self.path.removeprefix("/")
                origin.fetches.append(Fetch(shop, time.monotonic()))
                origin._open.wait()
                exists = not shop.startswith("404")
                time.sleep(delay if exists else 0)
                # Whoever asked may have been killed meanwhile.
                with suppress(ConnectionError):
                    self.send_response_only(200 if exists else 404)
                    self.end_headers()
                    self.wfile.write(f"café {shop}".encode())

        self._server = _Server((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def count(self, shop: object) -> int:
        return sum(fetch.shop == str(shop) for fetch in self.fetches)

    @contextmanager
    def held(self) -> Iterator[None]:
        """No fetch is answered until the block ends."""
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()

    def rule(self, settings: str = "") -> str:
        """The TOML that makes a proxy load `shop:ID` from here."""
        return f"""
            [origins.shops]
            url = "{self.url}"
            timeout = "1m"

            [[rules]]
            name = "shop"
            pattern = "shop:<id:int>"
            origin = "shops"
            path = "/<id>"
            ttl = "10m"
            {settings}
        """

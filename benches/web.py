"""An HTTP origin that gives one answer to every request, and counts them; and a client."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from wire import TIMEOUT


class Origin(ThreadingHTTPServer):
    # A proxy opens all its connections at once.
    request_queue_size = 128

    def __init__(self, body: bytes | None, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.body, self.seconds, self.requests = body, seconds, 0

    def toml(self, settings: str = "") -> str:
        return f'[origins.api]\nurl = "http://127.0.0.1:{self.server_port}"\n{settings}\n'

    def handle_error(self, *_: object) -> None:
        """A proxy that is stopped resets its connections, which is expected."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Origin

    def do_GET(self) -> None:
        self.server.requests += 1
        time.sleep(self.server.seconds)
        body = self.server.body
        self.send_response(500 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(body: bytes | None, seconds: float = 0) -> Iterator[Origin]:
    """With no body, every request fails."""
    with Origin(body, seconds) as origin:
        threading.Thread(target=origin.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield origin
        finally:
            origin.shutdown()


def get(port: int, path: str) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def rule(name: str, pattern: str, settings: str) -> str:
    """A rule that loads from such an origin."""
    return f'[[rules]]\nname = "{name}"\npattern = "{pattern}"\norigin = "api"\npath = "/<id>"\n{settings}\n'

"""As little of a Redis client as the measurements need."""

import re
import socket
from collections.abc import Iterable
from typing import Self

TIMEOUT = 60.0


def encode(*args: str) -> bytes:
    return (f"*{len(args)}\r\n" + "".join(f"${len(arg)}\r\n{arg}\r\n" for arg in args)).encode()


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()
        self.socket.close()

    def read(self) -> bytes:
        """One reply that is not an array. An error ends the benchmark."""
        line = self.file.readline()
        if not line or line.startswith(b"-"):
            raise SystemExit(f"unexpected reply: {line!r}")
        if line.startswith(b"$") and line != b"$-1\r\n":
            return self.file.read(int(line[1:]) + 2)[:-2]
        return line[1:-2]

    def call(self, *args: str) -> bytes:
        self.socket.sendall(encode(*args))
        return self.read()

    def call_all(self, commands: Iterable[tuple[str, ...]]) -> None:
        requests = [encode(*command) for command in commands]
        self.socket.sendall(b"".join(requests))
        for _ in requests:
            self.read()

    def counter(self, section: str, pattern: str) -> int:
        """The number that follows `pattern` in INFO, or 0 if that is not there yet."""
        found = re.search(pattern + r"(\d+)", self.call("INFO", section).decode())
        return int(found[1]) if found else 0

"""As little of a Redis client as the measurements need."""

import re
import selectors
import socket
from collections import Counter
from collections.abc import Iterable
from typing import Self

TIMEOUT = 30.0
# What `Connection.read` returns for nil.
NIL = b"-1"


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
        """One reply that is not an array. An error ends the measurement."""
        line = self.file.readline()
        if not line or line.startswith(b"-"):
            raise SystemExit(f"unexpected reply: {line!r}")
        if line.startswith(b"$") and line != b"$-1\r\n":
            return self.file.read(int(line[1:]) + 2)[:-2]
        return line[1:-2]

    def skip(self, replies: int) -> None:
        """Reads so many replies that are not arrays, of which any may be an error."""
        for _ in range(replies):
            if self.file.peek(1).startswith(b"-"):
                self.file.readline()
            else:
                self.read()

    def send(self, *args: str) -> None:
        self.socket.sendall(encode(*args))

    def call(self, *args: str) -> bytes:
        self.send(*args)
        return self.read()

    def call_all(self, commands: Iterable[tuple[str, ...]]) -> None:
        requests = [encode(*command) for command in commands]
        self.socket.sendall(b"".join(requests))
        for _ in requests:
            self.read()

    def commands(self) -> Counter[str]:
        """How often Redis has run each command, inside scripts too. The INFO that asks is left out."""
        found = re.findall(r"cmdstat_(\S+):calls=(\d+)", self.call("INFO", "commandstats").decode())
        return Counter({name: int(calls) for name, calls in found if name != "info"})


def discard_replies(connections: list[Connection], size: int) -> None:
    """Reads so many bytes from each connection, from all at once, and keeps none."""
    buffer, left = bytearray(2**18), dict.fromkeys(connections, size)
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        while selector.get_map():
            if not (ready := selector.select(TIMEOUT)):
                raise SystemExit("a reply did not come whole")
            for entry, _ in ready:
                received = entry.data.socket.recv_into(buffer, min(len(buffer), left[entry.data]))
                if not received:
                    raise SystemExit("a connection was closed before its reply had come")
                if left[entry.data] == size and buffer.startswith(b"-"):
                    raise SystemExit(f"unexpected reply: {bytes(buffer[: min(received, 100)])!r}")
                left[entry.data] -= received
                if not left[entry.data]:
                    selector.unregister(entry.fileobj)

"""Child processes, their ports, and waiting for them."""

import itertools
import os
import queue
import random
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import redis

HOST = "127.0.0.1"
# Seconds. Only a failure takes this long, even on a busy machine.
PATIENCE = 120
# Many short-lived JVMs share a few cores, so they are tuned to start quickly and stay small.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx128m", "-Dfile.encoding=UTF-8"]

Command = Sequence[str | Path]

# These lie below the kernel's range for outgoing connections, one of which could otherwise take the port
# of a server that is restarting.
_ports = itertools.count(random.randrange(10_000, 30_000))


def free_port() -> int:
    while True:
        port = next(_ports)
        with suppress(OSError), socket.create_server((HOST, port)):
            return port


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"gave up waiting for {what}")


class Process:
    """A program that is spoken to in lines. Leaving its `with` block ends it and its children."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self._name = " ".join(map(str, command))
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._child = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            encoding="utf-8",
            bufsize=1,
            process_group=0,
        )
        threading.Thread(target=self._collect_lines, daemon=True).start()

    def _collect_lines(self) -> None:
        assert self._child.stdout
        for line in self._child.stdout:
            self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def log(self) -> str:
        """What it has written to standard error."""
        return Path(self._log.name).read_text(errors="replace")

    def send(self, line: str) -> None:
        assert self._child.stdin
        # If the program has exited, `receive` says so, with its log.
        with suppress(BrokenPipeError):
            os.write(self._child.stdin.fileno(), f"{line}\n".encode())

    def receive(self) -> str:
        try:
            line = self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            raise TimeoutError(f"no answer from {self._name}\n{self.log()}") from None
        if line is None:
            self._lines.put(None)
            raise self._exit_error()
        return line

    def ask(self, line: str) -> str:
        self.send(line)
        return self.receive()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        """Gives up at once if the program exits."""
        try:
            wait_until(what, lambda: self.has_exited() or condition())
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.log()}") from None
        if self.has_exited():
            raise self._exit_error()

    def _exit_error(self) -> ChildProcessError:
        return ChildProcessError(f"{self._name} exited with status {self._child.wait()}\n{self.log()}")

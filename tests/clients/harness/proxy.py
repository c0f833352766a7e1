"""The program under test."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .processes import HOST, Process, free_port
from .servers import connect


class Proxy(NamedTuple):
    port: int
    process: Process


@contextmanager
def proxy(binary: Path, redis_port: int, config: str, **env: str) -> Iterator[Proxy]:
    """`config` is TOML that continues the `[redis]` table, and may then begin others."""
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write('listen = "${HERDGATE_LISTEN}"\n[redis]\nurl = "${REDIS_URL}"\n' + config)
        file.flush()
        with proxy_from_file(binary, redis_port, Path(file.name), **env) as started:
            yield started


@contextmanager
def proxy_from_file(binary: Path, redis_port: int, file: Path, **env: str) -> Iterator[Proxy]:
    """The file takes its addresses from the same variables as the examples in config/ do."""
    port = free_port()
    env |= {"HERDGATE_LISTEN": f"{HOST}:{port}", "REDIS_URL": f"redis://{HOST}:{redis_port}"}
    with Process([binary, "run", "--config", file], env) as process:
        with connect(port) as client:
            process.wait_until("the proxy", client.ping)
        yield Proxy(port, process)

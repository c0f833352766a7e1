"""Lets a run go on when one of its measurements fails, and remembers which did."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# One line for each failure so far.
NOTED: list[str] = []


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """A failure skips the rest of the block. An interrupt still ends the run."""
    try:
        yield
    except (SystemExit, Exception) as failure:  # noqa: BLE001
        NOTED.append(f"{what}: {' '.join(str(failure).split()) or type(failure).__name__}")
        print("FAILED:", NOTED[-1], file=sys.stderr)

"""Results, as Markdown tables with a closing count."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r}, got {actual!r}")


class Report:
    def __init__(self, order: Iterable[str] = ()) -> None:
        """The rows named in `order` come first, in that order, whenever their cells are noted."""
        self._rows: dict[str, dict[str, str]] = {row: {} for row in order}
        self._passed = self._failed = 0

    def note(self, row: str, column: str, text: object) -> None:
        self._rows.setdefault(row, {})[column] = str(text)

    @contextmanager
    def check(self, row: str, column: str) -> Iterator[None]:
        """Counts the block as one test. Its cell says `ok`, unless the block notes something else there."""
        self.note(row, column, "ok")
        try:
            yield
        except Exception:  # noqa: BLE001 (one failure must not hide the others)
            print(f"{row} ({column}): {traceback.format_exc()}", file=sys.stderr)
            self.note(row, column, "FAILED")
            self._failed += 1
        else:
            self._passed += 1

    def print_table(self, title: str) -> None:
        """Prints the cells noted since the last table, if there are any."""
        rows = {row: cells for row, cells in self._rows.items() if cells}
        if not rows:
            return
        columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
        lines = [[title, *columns]]
        lines += [[row, *(cells.get(column, "-") for column in columns)] for row, cells in rows.items()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        for line in lines:
            print("|", " | ".join(map(str.ljust, line, widths)), "|")
        print(flush=True)
        self._rows.clear()

    def finish(self) -> int:
        """Prints the count, and returns the exit status."""
        print(f"{self._passed} passed, {self._failed} failed")
        return 1 if self._failed or not self._passed else 0

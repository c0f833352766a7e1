"""A figure that was measured in several rounds, and how it compares with a target."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Self


class Figure:
    def __init__(self, rounds: Iterable[float]) -> None:
        self.rounds = list(rounds)
        self.median = median(self.rounds)
        # The spread is the middle half of the rounds, so one round that was disturbed does not widen it.
        cuts = quantiles(self.rounds, method="inclusive") if len(self.rounds) > 1 else self.rounds
        self.low, self.high = cuts[0], cuts[-1]

    def __truediv__(self, other: Self) -> "Figure":
        """Divides round by round, since a machine's speed changes less within a round than between two."""
        return Figure(ours / theirs for ours, theirs in zip(self.rounds, other.rounds, strict=True))

    def __format__(self, spec: str) -> str:
        middle, low, high = (format(value, spec) for value in (self.median, self.low, self.high))
        return middle if low == high else f"{middle} ({low}–{high})"


@dataclass(frozen=True)
class Target:
    case: str
    # None if it could not be measured.
    figure: Figure | None
    limit: float
    # The limit is the least that the figure may be. Otherwise it is the most.
    is_floor: bool = False
    spec: str = ".2f"

    def allows(self, value: float) -> bool:
        """Judges the value as it is printed."""
        printed = float(format(value, self.spec).replace(",", ""))
        return printed >= self.limit if self.is_floor else printed <= self.limit

    def row(self) -> tuple[str, str, str, str]:
        limit = f"{'≥' if self.is_floor else '≤'} {self.limit:,g}"
        if not self.figure:
            return self.case, "", limit, "NOT MEASURED"
        verdict = "met" if self.allows(self.figure.median) else "MISSED"
        if self.allows(self.figure.low) != self.allows(self.figure.high):
            verdict += ", within the spread"
        return self.case, format(self.figure, self.spec), limit, verdict

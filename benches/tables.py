"""Markdown tables, and their places in the manual."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from figures import Target

# Markdown by name. The manual marks a place for those that it publishes.
Sections = dict[str, str]


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(" | ")
    lines = [names, ["---"] + ["--:"] * (len(names) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


@dataclass
class Report:
    """What one part of the benchmark found."""

    sections: Sections = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    def judge(self, name: str, heading: str, targets: list[Target]) -> None:
        """Adds a section in which each figure stands beside its target."""
        if targets:
            self.sections[name] = verdicts(heading, targets)
            self.targets += [replace(target, case=f"{heading}: {target.case}") for target in targets]


def verdicts(heading: str, targets: list[Target]) -> str:
    return table(f"{heading} | Measured | Target | Verdict", (target.row() for target in targets))


def fill_in(page: str, sections: Sections) -> str:
    """Replaces what lies between `<!-- bench: NAME -->` and `<!-- end -->`, for each section that was measured."""

    def replace(place: re.Match[str]) -> str:
        name = place[1]
        return f"<!-- bench: {name} -->\n\n{sections[name]}\n<!-- end -->" if name in sections else place[0]

    return re.sub(r"<!-- bench: ([\w-]+) -->.*?<!-- end -->", replace, page, flags=re.DOTALL)

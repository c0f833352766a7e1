"""Markdown tables, and their places in the manual."""

import re
from collections.abc import Iterable

# Markdown by name. The manual marks a place for those that it publishes.
Sections = dict[str, str]


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(" | ")
    lines = [names, ["---"] + ["--:"] * (len(names) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def fill_in(page: str, sections: Sections) -> str:
    """Replaces what lies between `<!-- bench: NAME -->` and `<!-- end -->`, for each section that was measured."""

    def replace(place: re.Match[str]) -> str:
        name = place[1]
        return f"<!-- bench: {name} -->\n\n{sections[name]}\n<!-- end -->" if name in sections else place[0]

    return re.sub(r"<!-- bench: ([\w-]+) -->.*?<!-- end -->", replace, page, flags=re.DOTALL)

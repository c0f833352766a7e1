"""Measures herdgate against Redis itself, other proxies and pgbench, and prints Markdown.

PREDIXY may name predixy's binary, and REDIS_SERVER another Redis.
"""

import argparse
import os
import platform
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import changes
import chart
import misses
import pressure
import ratios
import sizing
import stampede
import throughput
from processes import REDIS_SERVER, Lab, open_lab, output_of
from tables import Sections, fill_in
from turns import Plan

# The cases of each part.
PARTS = {
    "throughput": [case.name for case in throughput.CASES],
    "misses": list(misses.CLIENTS),
    "stampede": ["stampede"],
    "sizing": ["resident", "growth"],
    "pressure": list(pressure.CASES),
    "changes": ["changes"],
}
CHARTED_CASES = 3


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {part}: {' '.join(cases)}" for part, cases in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"parts, and their cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="parts or cases to run (default: all)")
    add("--herdgate", type=Path, required=True, metavar="FILE", help="a release build")
    add("--baseline", type=Path, metavar="FILE", help="another build of herdgate to compare with")
    add("--only", default="", metavar="A,B", help="run only these contenders, named as in the tables")
    add("--rounds", type=int, default=5, help="how many to take medians of (default: 5)")
    add("--seconds", type=float, default=0.6, help="the length of a contender's turn (default: 0.6)")
    add("--scale", type=float, default=1, help="shrinks data and crowds, to try the benchmark itself")
    add("--write", type=Path, metavar="PAGE", help="put the tables in this page, and the chart beside it")
    args = parser.parse_intermixed_args()
    if min(args.rounds, args.seconds, args.scale) <= 0:
        parser.error("--rounds, --seconds and --scale must be above 0")
    if unknown := set(args.cases).difference(PARTS, *PARTS.values()):
        parser.error(f"there is no {', '.join(sorted(unknown))}. The parts and their cases are:\n{listing}")
    if args.write and (args.only or args.scale != 1 or not set(args.cases) <= set(PARTS)):
        parser.error(
            "--write publishes whole parts at full size, so it takes no single case, --only or --scale"
        )
    return args


def machine(plan: Plan) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    programs = {
        "Redis": (REDIS_SERVER, "--version"),
        "HAProxy": ("haproxy", "-v"),
        "twemproxy": ("nutcracker", "--version"),
        "PostgreSQL": ("postgres", "--version"),
    }
    if predixy := os.environ.get("PREDIXY"):
        programs["predixy"] = (predixy, "--version")
    versions = (
        name + " " + re.findall(r"\d+(?:\.\d+)+", output_of(*command, errors_too=True))[0]
        for name, command in programs.items()
    )
    return (
        f"- **Machine:** {len(os.sched_getaffinity(0))} cores of {processor[0]}, "
        f"Linux {platform.release().split('-')[0]}.\n"
        f"- **Software:** {', '.join(versions)}.\n"
        f"- **Rounds:** {plan.rounds}, with turns of {plan.seconds} s.\n"
    )


class Run:
    def __init__(self, args: argparse.Namespace) -> None:
        self.plan = Plan(
            args.rounds, args.seconds, args.scale, [name for name in args.only.split(",") if name]
        )
        self.baseline: Path | None = args.baseline and args.baseline.resolve()
        self.page: Path | None = args.write
        # The samples of each case that compares contenders.
        self.compared: dict[str, ratios.Samples] = {}

    def measure(self, part: str, cases: list[str], lab: Lab) -> Sections:
        plan = self.plan
        match part:
            case "throughput":
                chosen = [case for case in throughput.CASES if case.name in cases]
                results = throughput.measure(lab, plan, chosen, self.baseline)
                self.compared |= {case.name: samples for case, samples in results.items()}
                if self.page:
                    self.page.with_suffix(".svg").write_text(chart.draw(results, chosen[:CHARTED_CASES]))
                return ratios.throughput_sections(results)
            case "misses":
                loads = misses.measure(lab, plan, cases, self.baseline)
                self.compared |= loads
                return misses.sections(loads)
            case "stampede":
                return self.with_baseline("stampede", stampede.measure, lab)
            case "sizing":
                sections = self.with_baseline("resident", sizing.resident, lab) if "resident" in cases else {}
                return sections | ({"growth": sizing.growth(lab, plan)} if "growth" in cases else {})
            case "pressure":
                return {"pressure": pressure.measure(lab, plan, cases)}
            case _:
                return {"changes": changes.measure(lab, plan.scale)}

    def with_baseline(self, name: str, measure: Callable[[Lab, Plan], str], lab: Lab) -> Sections:
        sections = {name: measure(lab, self.plan)}
        if self.baseline:
            with open_lab(self.baseline) as other:
                sections[f"{name}, baseline"] = measure(other, self.plan)
        return sections

    def publish(self, sections: Sections) -> None:
        for name, text in sections.items():
            print(f"## {name}\n\n{text}", flush=True)
        if self.page:
            self.page.write_text(fill_in(self.page.read_text(), sections))


def main() -> None:
    args = parse_arguments()
    # Ends the servers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    run, failures = Run(args), []
    run.publish({"machine": machine(run.plan)})
    for part, cases in PARTS.items():
        if chosen := [case for case in cases if not args.cases or {part, case} & set(args.cases)]:
            start = time.monotonic()
            try:
                with open_lab(args.herdgate.resolve()) as lab:
                    run.publish(run.measure(part, chosen, lab))
            except (SystemExit, OSError, subprocess.SubprocessError) as failure:
                failures.append(f"{part} failed: {failure}")
            print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    run.publish(ratios.verdicts(run.compared))
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()

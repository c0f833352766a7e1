"""Measures herdgate against Redis itself, other proxies and pgbench, and prints Markdown.

PREDIXY may name predixy's binary, and REDIS_SERVER another Redis.
"""

import argparse
import os
import platform
import re
import resource
import signal
import sys
import time
from pathlib import Path

import changes
import chart
import commands
import failures
import instructions
import misses
import pressure
import ratios
import sizing
import stampede
import throughput
from figures import Target
from processes import REDIS_SERVER, Lab, open_lab, output_of
from tables import Report, Sections, fill_in, verdicts
from turns import Plan

# The cases of each part.
PARTS = {
    "throughput": [case.name for case in throughput.CASES],
    "commands": ["commands"],
    "instructions": ["instructions"],
    "pressure": list(pressure.CASES),
    "misses": list(misses.CLIENTS),
    "stampede": ["stampede"],
    "sizing": ["resident", "growth"],
    "changes": ["changes"],
}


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
    add("--rounds", type=int, default=9, help="how many to take medians of (default: 9)")
    add("--seconds", type=float, default=0.4, help="the length of a contender's turn (default: 0.4)")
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
        "Valgrind": ("valgrind", "--version"),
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


def measure(part: str, cases: list[str], lab: Lab, plan: Plan, page: Path | None) -> Report:
    match part:
        case "throughput":
            results = throughput.measure(lab, plan, [case for case in throughput.CASES if case.name in cases])
            if page:
                page.with_suffix(".svg").write_text(chart.draw(results))
            return ratios.report_of(results, bool(plan.baseline))
        case "commands":
            return commands.measure(lab, plan)
        case "instructions":
            return instructions.measure(lab, plan)
        case "pressure":
            return pressure.measure(lab, plan, cases)
        case "misses":
            return misses.measure(lab, plan, cases)
        case "stampede":
            return stampede.measure(lab, plan)
        case "sizing":
            return sizing.measure(lab, plan, cases)
        case _:
            return Report({"changes": changes.measure(lab, plan.scale)})


def publish(sections: Sections, page: Path | None) -> None:
    for name, text in sections.items():
        print(f"## {name}\n\n{text}", flush=True)
    if page:
        page.write_text(fill_in(page.read_text(), sections))


def main() -> None:
    args = parse_arguments()
    # Ends the servers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    only = [name for name in args.only.split(",") if name]
    plan = Plan(args.rounds, args.seconds, args.scale, only, args.baseline and args.baseline.resolve())
    targets: list[Target] = []
    publish({"machine": machine(plan)}, args.write)
    for part, cases in PARTS.items():
        if chosen := [case for case in cases if not args.cases or {part, case} & set(args.cases)]:
            start = time.monotonic()
            with failures.surviving(part), open_lab(args.herdgate.resolve()) as lab:
                report = measure(part, chosen, lab, plan, args.write)
                publish(report.sections, args.write)
                targets += report.targets
            print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if targets:
        publish({"targets": verdicts("Every target", targets)}, None)
    if failures.NOTED:
        raise SystemExit("\n".join(["These failed, so their figures are missing or old:", *failures.NOTED]))


if __name__ == "__main__":
    main()

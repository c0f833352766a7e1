"""Measures herdgate against Redis itself and other proxies, and prints Markdown. PREDIXY may name predixy's binary."""

import argparse
import resource
from pathlib import Path

import chart
import footprint
import report
import stampede
import throughput
from processes import open_lab

PARTS = ("throughput", "stampede", "memory")
CHARTED_CASES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--herdgate", type=Path, required=True, help="a release build")
    parser.add_argument("--rounds", type=int, default=7, help="how many to take medians of (default: 7)")
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this; may be repeated")
    parser.add_argument(
        "--case", default="", metavar="TEXT", help="run only throughput cases whose name has TEXT"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the first throughput cases as SVG")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not any(args.case in case.name for case in throughput.CASES):
        parser.error("--case matches none of: " + "; ".join(case.name for case in throughput.CASES))
    parts, binary = args.part or PARTS, args.herdgate.resolve()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    if "throughput" in parts:
        with open_lab(binary) as lab:
            results = throughput.measure(lab, args.rounds, args.case)
        print(report.summary(results), report.details(results), sep="\n")
        if args.chart:
            args.chart.write_text(chart.draw(results, list(results)[:CHARTED_CASES]))
    if "stampede" in parts:
        with open_lab(binary) as lab:
            print(report.herds(stampede.measure(lab, args.rounds)))
    if "memory" in parts:
        with open_lab(binary) as lab:
            print(report.memory(footprint.measure(lab, args.rounds)))


if __name__ == "__main__":
    main()

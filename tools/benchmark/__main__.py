"""Times the decks in inputs/bench/ beside PyTorch, FAISS and torch-harmonics, on the same inputs and cores or GPU.

It checks every result, prints a Markdown table, and draws a chart. The peers are installed once, into the cache
(several GB), unless SHARDOPS_PYTHON names an interpreter to use as it is. Exit 1 means a failed or wrong case.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmark import table
from benchmark.case import BenchError
from benchmark.catalog import DECKS, find_entries
from benchmark.chart import save_chart
from benchmark.measure import Bench
from benchmark.program import Program
from benchmark.report import Report, Row, load_report


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="run only the cases whose names start so")
    parser.add_argument(
        "--program", type=Path, default=DECKS.parents[1] / "build/bin/shardops", help="default: build one for the host"
    )
    parser.add_argument("--chart", type=Path, default=Path("bench.png"), help="default: %(default)s")
    parser.add_argument("--repeat", type=int, help="timed runs of each (default: 5, or 20 on a GPU)")
    parser.add_argument("--no-peers", action="store_true", help="neither install nor run them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure, with each peer's time")
    parser.add_argument("--from-json", type=Path, metavar="FILE", help="run nothing: show what --json saved")
    return parser


def begin(options: argparse.Namespace) -> tuple[Report, Iterable[Row]]:
    """The report fills as the rows are taken."""
    if options.repeat is not None and options.repeat < 1:
        raise BenchError(f"--repeat is {options.repeat}, and must be at least 1")
    for what, path in (("chart", options.chart), ("JSON file", options.json)):
        if path and not path.parent.is_dir():
            raise BenchError(f"the {what}'s folder {path.parent} does not exist")
    if options.from_json:
        report = load_report(options.from_json)
        report.rows = [row for row in report.rows if row.name.startswith(tuple(options.prefixes or [""]))]
        if not report.rows:
            raise BenchError(f"{options.from_json} has no such case")
        return report, report.rows
    program = Program(options.program)
    entries = find_entries(options.prefixes, program.on_gpu)
    bench = Bench(program, options.repeat or (20 if program.on_gpu else 5), not options.no_peers)
    return bench.report, bench.measure(entries)


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    try:
        report, rows = begin(options)
    except BenchError as error:
        parser.error(str(error))

    for number, row in enumerate(rows):
        if number == 0:
            print(table.heading(report))
        print(table.line(report, row), flush=True)
        if options.json:  # after each row, so that a run that is cut short leaves its figures
            report.save(options.json)
    print("\n" + table.footer(report))
    if passed := [row for row in report.rows if not row.failure]:
        save_chart(passed, f"shardops on {report.hardware}", options.chart)
        print(f"wrote {options.chart}", file=sys.stderr)
    return 0 if len(passed) == len(report.rows) else 1


if __name__ == "__main__":
    sys.exit(main())

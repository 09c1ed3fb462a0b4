"""Times the decks in inputs/bench/ beside PyTorch, FAISS and torch-harmonics, on the same inputs and cores.

It checks every result, prints a Markdown table, and draws a chart. The peers are installed once, into the cache
(several GB), unless SHARDOPS_PYTHON names an interpreter to use as it is. Exit 1 means a failed or wrong case.
"""

import argparse
import sys
from pathlib import Path

from benchmark import table
from benchmark.case import DECKS, BenchError, find_decks
from benchmark.chart import save_chart
from benchmark.measure import Bench
from benchmark.program import Program


def main() -> int:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="run only the cases whose names start so")
    parser.add_argument(
        "--program", type=Path, default=DECKS.parents[1] / "build/bin/shardops", help="default: build one for the host"
    )
    parser.add_argument("--chart", type=Path, default=Path("bench.png"), help="default: %(default)s")
    parser.add_argument("--repeat", type=int, default=5, help="timed runs of each (default: %(default)s)")
    parser.add_argument("--no-peers", action="store_true", help="neither install nor run them")
    options = parser.parse_args()
    if options.repeat < 1:
        parser.error(f"--repeat is {options.repeat}, and must be at least 1")
    if not options.chart.parent.is_dir():
        parser.error(f"the chart's folder {options.chart.parent} does not exist")
    try:
        decks = find_decks(options.prefixes)
        bench = Bench(Program(options.program), options.repeat, not options.no_peers)
    except BenchError as error:
        parser.error(str(error))

    print(table.heading(), flush=True)
    rows = []
    for deck in decks:
        rows.append(bench.measure(deck))
        print(table.line(table.cells(rows[-1])), flush=True)
    print("\n" + table.footer(bench, rows))
    if passed := [row for row in rows if not row.failure]:
        save_chart(passed, f"shardops on {table.hardware(bench)}", options.chart)
        print(f"wrote {options.chart}", file=sys.stderr)
    return 0 if len(passed) == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())

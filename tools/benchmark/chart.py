"""The results as a picture."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmark.report import Row
from benchmark.table import duration


def draw_speedups(axes: Axes, rows: list[Row]) -> None:
    """Bars grow from 1, so that a case that loses points the other way."""
    colors = ["tab:blue" if row.speedup >= 1 else "tab:red" for row in rows]
    axes.barh([row.name for row in rows], [row.speedup - 1 for row in rows], left=1, color=colors)
    for place, row in enumerate(rows):
        label = f" {row.speedup:.2f}x {row.best_peer}"
        axes.text(max(row.speedup, 1), place, label, verticalalignment="center", fontsize="small")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.9, *(0.9 * row.speedup for row in rows)), 8 * max(1, *(row.speedup for row in rows)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("the fastest peer's time over that of shardops")


def draw_times(axes: Axes, rows: list[Row]) -> None:
    bars = axes.barh([row.name for row in rows], [row.seconds for row in rows], log=True)
    axes.bar_label(bars, [duration(row.seconds) for row in rows], padding=3, fontsize="small")
    axes.margins(x=0.15)
    axes.set_xlabel("seconds")


def save_chart(rows: list[Row], title: str, path: Path) -> None:
    raced = [row for row in rows if row.peer_seconds]
    figure = Figure(figsize=(8, 1.4 + 0.24 * len(raced or rows)), layout="constrained")
    axes = figure.subplots()
    if raced:
        draw_speedups(axes, raced)
    else:
        draw_times(axes, rows)
    axes.invert_yaxis()
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, fontsize="medium")
    figure.savefig(path, dpi=110)

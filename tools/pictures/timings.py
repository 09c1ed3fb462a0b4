"""How long each step took."""

import numpy as np
from matplotlib.figure import FigureBase

from pictures.step import Step


def draw_timings(figure: FigureBase, steps: list[Step]) -> None:
    axes = figure.subplots()
    for place, step in enumerate(steps):
        runs = 1e3 * np.atleast_1d(step.group.attrs["seconds"])
        (run,) = axes.plot(runs, np.full(len(runs), place), "o", color="tab:blue", alpha=0.6)
        (plan,) = axes.plot(1e3 * step.group.attrs["setup_seconds"], place, "x", color="tab:gray")
    axes.set_yticks(range(len(steps)), [step.name for step in steps])
    axes.set(xscale="log", xlabel="milliseconds", ylim=(len(steps) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend([run, plan], ["a timed run", "building the plan"], loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle("timings")

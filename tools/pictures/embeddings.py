"""Pictures of the two operators on embeddings. A brief picture has one panel."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pictures.step import Step, thinned

MOST_VALUES = 20_000_000


def sample_rows(step: Step, name: str) -> np.ndarray:
    rows, columns = step.group[name].shape
    return step.group[name][thinned(rows, max(1, MOST_VALUES // columns))].astype(np.float64)


def accuracy(axes: Axes, step: Step) -> None:
    votes = np.atleast_1d(step.keys["vote_k"])
    order = np.argsort(votes)
    for name, label in (("top1", "top-1"), ("top5", "top-5")):
        axes.plot(votes[order], 100 * step.group[name][()][order], marker="o", label=label)
    axes.set(title="accuracy of the vote", xlabel="neighbours that vote", ylabel="% of queries")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def scores(axes: Axes, step: Step) -> None:
    low, middle, high = np.percentile(sample_rows(step, "scores"), [10, 50, 90], axis=0)
    places = np.arange(1, len(middle) + 1)
    axes.fill_between(places, low, high, alpha=0.25, label="80% of queries")
    axes.plot(places, middle, marker=".", label="median")
    unit = "squared distance" if step.keys.get("metric") == "l2" else "similarity"
    axes.set(title="scores", xlabel="neighbour", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def gradient_lengths(axes: Axes, step: Step) -> None:
    """The long ones belong to the pairs that the model finds hardest."""
    lengths = {name: np.linalg.norm(sample_rows(step, name), axis=1) for name in ("grad_image", "grad_text")}
    bins = np.histogram_bin_edges(np.concatenate(list(lengths.values())), bins=40)
    styles = ({"fill": True, "alpha": 0.4}, {"linewidth": 1.5})
    for (name, values), style in zip(lengths.items(), styles, strict=True):
        axes.stairs(np.histogram(values, bins)[0], bins, label=name, **style)
    axes.set(title=f"gradients of the loss, {step.group['loss'][()]:.5g}", xlabel="length of a row", ylabel="rows")
    axes.ticklabel_format(axis="x", scilimits=(-2, 3))
    axes.legend()


def rank_losses(axes: Axes, step: Step) -> None:
    losses, loss = step.group["rank_loss"][()], step.group["loss"][()]
    axes.bar(np.arange(len(losses)), losses, alpha=0.6)
    axes.axhline(loss, color="black", linestyle="--")
    axes.set(title=f"each rank's loss, and that of all ({loss:.5g})", xlabel="rank", xlim=(-1, len(losses)))
    axes.set_xticks(range(len(losses))[thinned(len(losses), 8)])


def draw_panels(figure: FigureBase, step: Step, brief: bool, panels: dict[str, Callable[[Axes, Step], None]]) -> None:
    """Each panel goes by the output that it needs."""
    possible = [panel for output, panel in panels.items() if output in step.group][: 1 if brief else None]
    for place, panel in enumerate(possible):
        panel(figure.add_subplot(1, len(possible), place + 1), step)


def draw_knn(figure: FigureBase, step: Step, brief: bool) -> None:
    draw_panels(figure, step, brief, {"top1": accuracy, "scores": scores})


def draw_siglip(figure: FigureBase, step: Step, brief: bool) -> None:
    draw_panels(figure, step, brief, {"grad_image": gradient_lengths, "rank_loss": rank_losses})

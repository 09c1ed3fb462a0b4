"""Draws what each step of an output file made.

OUT.h5 gives OUT-STEP.png for each step, OUT.timings.png, and OUT.png with a small panel of each.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
from matplotlib.figure import Figure, FigureBase

from pictures import embeddings, fields
from pictures.step import Step, steps_of
from pictures.timings import draw_timings

PAINTERS: dict[str, Callable[[FigureBase, Step, bool], None]] = {
    "siglip_loss": embeddings.draw_siglip,
    "knn": embeddings.draw_knn,
    "disco_conv": fields.draw_sphere,
    "conv3d": fields.draw_volume,
    "tiled_decode": fields.draw_video,
}


def has_picture(step: Step) -> bool:
    """A step may have saved nothing, or only empty tensors."""
    return step.op in PAINTERS and any(dataset.size > 0 for dataset in step.group.values())


def draw_step(figure: FigureBase, step: Step, brief: bool) -> None:
    PAINTERS[step.op](figure, step, brief)
    figure.suptitle(step.op if step.name == step.op else f"{step.name}: {step.op}", fontweight="bold")


def overview(steps: list[Step]) -> Figure:
    shown = [step for step in steps if has_picture(step)]
    across = min(3, len(shown) + 1)
    down = len(shown) // across + 1
    figure = Figure(figsize=(4 * across, 3.1 * down), layout="constrained")
    panels = figure.subfigures(down, across, squeeze=False).flatten()
    for panel, step in zip(panels, shown, strict=False):
        draw_step(panel, step, brief=True)
    draw_timings(panels[len(shown)], steps)
    return figure


def pictures(steps: list[Step]) -> Iterator[tuple[str, Figure]]:
    """Each with the end of its file's name."""
    for step in filter(has_picture, steps):
        figure = Figure(figsize=(11, 6), layout="constrained")
        draw_step(figure, step, brief=False)
        yield f"-{step.name}.png", figure
    figure = Figure(figsize=(8, 2 + 0.3 * len(steps)), layout="constrained")
    draw_timings(figure, steps)
    yield ".timings.png", figure
    yield ".png", overview(steps)


def main() -> None:
    parser = argparse.ArgumentParser("tools/plot", description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUT.h5", help="written by shardops run")
    parser.add_argument("--folder", type=Path, help="where the pictures go (default: beside the file)")
    options = parser.parse_args()
    folder = options.folder or options.output.parent
    if not h5py.is_hdf5(options.output):
        parser.error(f"{options.output} {'is not an HDF5 file' if options.output.exists() else 'does not exist'}")
    try:
        with h5py.File(options.output, locking=False) as file:
            steps = steps_of(file) if "deck" in file.attrs else []
            if not steps:
                parser.error(f"{options.output} holds no finished step of a shardops run")
            folder.mkdir(parents=True, exist_ok=True)
            for ending, figure in pictures(steps):
                path = folder / (options.output.stem + ending)
                figure.savefig(path, dpi=90)
                print(f"wrote {path}")
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

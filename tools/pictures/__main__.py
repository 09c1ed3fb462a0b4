"""Draws what each step of an output file made.

OUT.h5 gives OUT-STEP.png for each step, OUT.timings.png, and OUT.png with a small panel of each. With --film it gives
OUT-STEP.mp4 or .gif for each decoded video instead, or OUT-STEP-N for each of several samples.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
from matplotlib.figure import Figure, FigureBase

from pictures import embeddings, fields, film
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


def has_video(step: Step) -> bool:
    return step.op == "tiled_decode" and has_picture(step)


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


def save_pictures(steps: list[Step], start: Path) -> Iterator[Path]:
    for ending, figure in pictures(steps):
        path = start.with_name(start.name + ending)
        figure.savefig(path, dpi=90)
        yield path


def save_films(steps: list[Step], start: Path, kind: str, rate: float) -> Iterator[Path]:
    for step in filter(has_video, steps):
        video = step.group["video"]
        for sample in range(len(video)):
            path = start.with_name(f"{start.name}-{step.name}{f'-{sample}' if len(video) > 1 else ''}.{kind}")
            film.WRITERS[kind](film.frames_of(video, sample), path, rate)
            yield path


def main() -> None:
    parser = argparse.ArgumentParser("tools/plot", description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUT.h5", help="written by shardops run")
    parser.add_argument("--folder", type=Path, help="where the pictures go (default: beside the file)")
    parser.add_argument("--film", choices=film.WRITERS, help="make films of the videos")
    parser.add_argument("--fps", type=float, default=24, help="their frames a second (default: 24)")
    options = parser.parse_args()
    if not 0.1 <= options.fps <= 1000:
        parser.error("--fps must be from 0.1 to 1000")
    folder = options.folder or options.output.parent
    if not h5py.is_hdf5(options.output):
        parser.error(f"{options.output} {'is not an HDF5 file' if options.output.exists() else 'does not exist'}")
    try:
        with h5py.File(options.output, locking=False) as file:
            steps = steps_of(file) if "deck" in file.attrs else []
            if not steps:
                parser.error(f"{options.output} holds no finished step of a shardops run")
            if options.film and not any(map(has_video, steps)):
                parser.error(f"{options.output} holds no decoded video")
            folder.mkdir(parents=True, exist_ok=True)
            start = folder / options.output.stem
            films = save_films(steps, start, options.film, options.fps)
            for path in films if options.film else save_pictures(steps, start):
                print(f"wrote {path}")
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

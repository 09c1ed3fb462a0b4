"""Maps, slices and frames of the first item of a batch. A brief picture has one panel."""

import h5py
import numpy as np
from matplotlib.figure import FigureBase

from pictures.step import Step, spread, thinned

MOST_PIXELS = 1000


def plane(tensor: h5py.Dataset, *leading: int | slice) -> np.ndarray:
    height, width = tensor.shape[-2:]
    return tensor[0, *leading, thinned(height, MOST_PIXELS), thinned(width, MOST_PIXELS)].astype(np.float64)


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """Without the outliers, and without masked cells."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 0)
    return (float(low), float(high)) if low < high else (float(low) - 0.5, float(high) + 0.5)


def colors(values: np.ndarray) -> dict:
    """White is zero where there are both signs."""
    low, high = usual_range(values)
    if low < 0 < high:
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def colatitude_edges(grid: str, height: int) -> np.ndarray:
    """Between the rows. All grids but one are nearly even in angle."""
    even = np.linspace(0, 1, height)
    centers = np.arccos(1 - 2 * even) if grid == "equiangular_trapezoidal" else np.pi * even
    return np.concatenate([[0], (centers[1:] + centers[:-1]) / 2, [np.pi]])


def draw_sphere(figure: FigureBase, step: Step, brief: bool) -> None:
    y = step.group["y"]
    channels = spread(y.shape[1], 1 if brief else 4)
    side = 2 if len(channels) > 1 else 1
    for place, channel in enumerate(channels):
        field = plane(y, channel)
        axes = figure.add_subplot(-(-len(channels) // side), side, place + 1, projection="mollweide")
        latitudes = np.pi / 2 - colatitude_edges(step.keys.get("grid_out", "equiangular"), len(field))
        longitudes = np.linspace(-np.pi, np.pi, field.shape[1] + 1)
        mesh = axes.pcolormesh(longitudes, latitudes, field, **colors(field))
        axes.set(title=f"y, channel {channel}", xticks=[], yticks=[])
        figure.colorbar(mesh, location="bottom", shrink=0.6, aspect=30)


def draw_volume(figure: FigureBase, step: Step, brief: bool) -> None:
    y = step.group["y"]
    channels, times = (spread(size, 1 if brief else 3) for size in y.shape[1:3])
    grid = figure.subplots(len(channels), len(times), squeeze=False)
    for channel, row in zip(channels, grid, strict=True):
        slices = np.stack([plane(y, channel, time) for time in times])
        for time, values, axes in zip(times, slices, row, strict=True):
            image = axes.imshow(values, **colors(slices))
            axes.set(title=f"y, channel {channel}, t = {time}", xticks=[], yticks=[])
        figure.colorbar(image, ax=row, location="bottom" if brief else "right", shrink=0.6, aspect=30 if brief else 12)


def draw_video(figure: FigureBase, step: Step, brief: bool) -> None:
    video = step.group["video"]
    times = spread(video.shape[2], 1 if brief else 6)
    frames = np.stack([plane(video, slice(0, 3 if video.shape[1] >= 3 else 1), time) for time in times])
    frames = np.moveaxis(frames, 1, -1)
    for channel in np.moveaxis(frames, -1, 0):
        low, high = usual_range(channel)
        channel[...] = np.nan_to_num((channel - low) / (high - low)).clip(0, 1)
    across = min(3, len(times))
    for place, (time, frame) in enumerate(zip(times, frames, strict=True)):
        axes = figure.add_subplot(-(-len(times) // across), across, place + 1)
        axes.imshow(frame, cmap="gray", vmin=0, vmax=1)
        axes.set(title=f"video, frame {time}", xticks=[], yticks=[])

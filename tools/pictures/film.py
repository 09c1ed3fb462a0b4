"""A decoded video as a film. Samples from -1 to 1 span black to white, as they do for the models."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
from PIL import Image


def frames_of(video: h5py.Dataset, sample: int) -> Iterator[np.ndarray]:
    """Each is [H, W, 3] in bytes. A video with fewer than three channels is grey."""
    for time in range(video.shape[2]):
        frame = video[sample, : 3 if video.shape[1] >= 3 else 1, time]
        if frame.dtype != np.uint8:
            frame = np.rint(127.5 * (np.nan_to_num(frame, nan=-1).clip(-1, 1) + 1)).astype(np.uint8)
        yield np.broadcast_to(np.moveaxis(frame, 0, -1), (*frame.shape[1:], 3))


def write_gif(frames: Iterator[np.ndarray], path: Path, rate: float) -> None:
    images = map(Image.fromarray, frames)
    next(images).save(path, save_all=True, append_images=images, duration=1000 / rate, loop=0)


def write_mp4(frames: Iterator[np.ndarray], path: Path, rate: float) -> None:
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), options={"crf": "17"})
        stream.pix_fmt = "yuv420p"
        for number, frame in enumerate(frames):
            # Players want colour at half the resolution, which takes even sides.
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if number == 0:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")))
        container.mux(stream.encode())


WRITERS = {"mp4": write_mp4, "gif": write_gif}

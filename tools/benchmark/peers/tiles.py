"""The tiles of a tiled_decode step, along T, H and W."""

from typing import NamedTuple

from benchmark.case import Keys


class Axis(NamedTuple):
    """In latent samples."""

    size: int
    tile: int
    stride: int
    upsample: int

    @property
    def overlap(self) -> int:
        """In output samples."""
        return (self.tile - self.stride) * self.upsample


def axes_of(step: Keys) -> list[Axis]:
    kinds = ("temporal", "spatial", "spatial")
    return [
        Axis(size, tile, int(tile * (1 - step.get(f"{kind}_overlap", 0))), step[f"{kind}_upsample"])
        for size, tile, kind in zip(step["z"].shape[2:], step["tile"], kinds, strict=True)
    ]

"""tiled_decode with the trilinear decoder and the `reference` blend, for overlaps of whole latent samples."""

import itertools

import torch
from torch.nn import functional

from benchmark.case import Keys
from benchmark.peers import Work
from benchmark.peers.tiles import axes_of


def fade_in(tile: torch.Tensor, before: torch.Tensor, dimension: int, overlap: int) -> None:
    """Each product and their sum are rounded to bfloat16."""
    length = min(overlap, tile.shape[dimension], before.shape[dimension])
    if length == 0:
        return
    rising = torch.arange(length, dtype=torch.float64, device=tile.device) / length
    rising = rising.view(length, *[1] * (tile.ndim - 1 - dimension))
    head = tile.narrow(dimension, 0, length)
    tail = before.narrow(dimension, -length, length)
    head.copy_((tail * (1 - rising).float()).bfloat16() + (head * rising.float()).bfloat16())


def decode(step: Keys) -> Work:
    axes = axes_of(step)
    z = step["z"][:, :3]  # the others never reach the video
    factors = [axis.upsample for axis in axes]

    def work() -> dict[str, torch.Tensor]:
        video = z.new_empty(*z.shape[:2], *(axis.size * axis.upsample for axis in axes), dtype=torch.bfloat16)
        decoded = {}
        for corner in itertools.product(*(range(0, axis.size, axis.stride) for axis in axes)):
            latent, place = z, video
            for i, axis in enumerate(axes):
                left = axis.size - corner[i]
                latent = latent.narrow(i + 2, corner[i], min(axis.tile, left))
                place = place.narrow(i + 2, corner[i] * axis.upsample, min(axis.stride, left) * axis.upsample)
            decoded[corner] = functional.interpolate(latent, scale_factor=factors, mode="trilinear").bfloat16()
            tile = decoded[corner].clone()
            for i, axis in enumerate(axes):
                if corner[i] > 0:
                    before = (*corner[:i], corner[i] - axis.stride, *corner[i + 1 :])
                    fade_in(tile, decoded[before], i + 2, axis.overlap)
            place.copy_(tile[tuple(map(slice, place.shape))])
        return {"video": video}

    return work


def replay(step: Keys) -> Work:
    """Without Python between its many small kernels."""
    work, graph = decode(step), torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(graph):
        results = work()

    def replayed() -> dict[str, torch.Tensor]:
        graph.replay()
        return results

    return replayed

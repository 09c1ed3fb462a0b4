"""tiled_decode with a decoder of layers and the `seamless` blend, for overlaps of up to half a tile."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch.nn import functional

from benchmark.case import Keys
from benchmark.peers import Work
from benchmark.peers.tiles import Axis, axes_of

LAYERS: dict[str, Callable[[torch.Tensor, Keys], torch.Tensor]] = {
    "conv3d": lambda x, layer: torch.conv3d(x, layer["weight"], layer.get("bias"), padding=layer.get("padding", 0)),
    "group_norm": lambda x, layer: functional.group_norm(x, layer["groups"], eps=layer.get("eps", 1e-6)),
    "silu": lambda x, _: functional.silu(x, inplace=True),
    "upsample": lambda x, layer: functional.interpolate(x, scale_factor=layer["factor"]),
}


class Tile(NamedTuple):
    latent: tuple[slice, ...]
    place: tuple[slice, ...]
    weights: torch.Tensor


def run_layers(x: torch.Tensor, layers: list[Keys]) -> torch.Tensor:
    kept: dict[str, torch.Tensor] = {}
    for layer in layers:
        x = x.add_(kept[layer["other"]]) if layer["type"] == "add" else LAYERS[layer["type"]](x, layer)
        if "name" in layer:
            kept[layer["name"]] = x.clone()
    return x


def spans(axis: Axis, device: str) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Each tile's latent samples, its output samples, and their weights."""
    ramp = torch.arange(axis.overlap, device=device) / max(axis.overlap, 1)
    for start in itertools.count(0, axis.stride):
        end = min(start + axis.tile, axis.size)
        weights = torch.ones((end - start) * axis.upsample, device=device)
        if start > 0:
            weights[: axis.overlap] = ramp
        if end < axis.size:
            weights[axis.stride * axis.upsample :] = 1 - ramp
        yield slice(start, end), slice(start * axis.upsample, end * axis.upsample), weights
        if end == axis.size:
            return


def plain(step: Keys, layout: torch.memory_format = torch.contiguous_format) -> Work:
    z, axes = step["z"], axes_of(step)
    layers = [
        layer | {"weight": layer["weight"].to(memory_format=layout)} if layer["type"] == "conv3d" else layer
        for layer in step["layer"]
    ]
    channels = [len(layer["weight"]) for layer in layers if layer["type"] == "conv3d"][-1]
    decode = step["compile"](lambda x: run_layers(x, layers))
    batches: dict[object, list[Tile]] = {}
    for number, along in enumerate(itertools.product(*(spans(axis, step["device"]) for axis in axes))):
        latent, place, ramps = zip(*along, strict=True)
        tile = Tile(latent, place, torch.einsum("t,h,w->thw", *ramps))
        # A GPU decodes equal tiles together. On a host one tile stays in the cache.
        batches.setdefault(tile.weights.shape if z.is_cuda else number, []).append(tile)

    def work() -> dict[str, torch.Tensor]:
        video = z.new_zeros(len(z), channels, *(axis.size * axis.upsample for axis in axes), dtype=torch.float32)
        for tiles in batches.values():
            decoded = decode(torch.cat([z[..., *tile.latent] for tile in tiles]).contiguous(memory_format=layout))
            for tile, values in zip(tiles, decoded.split(len(z)), strict=True):
                video[..., *tile.place].addcmul_(values, tile.weights)
        return {"video": video}

    return work


def channels_last(step: Keys) -> Work:
    return plain(step, torch.channels_last_3d)

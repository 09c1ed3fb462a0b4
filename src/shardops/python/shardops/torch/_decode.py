"""Tiled decoding, and trained decoders."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from shardops import _core
from shardops._schemas import choice
from shardops.torch._groups import ALONE, Group, name_of
from shardops.torch._layers import allows_tf32
from shardops.torch._operator import operator
from shardops.torch._plans import Call
from shardops.torch._tensors import array, autocast, operand, require


def reference_options(
    tile: list[int], overlaps: list[float], factors: list[int], first_frame: bool
) -> _core.TiledDecodeOptions:
    return _core.TiledDecodeOptions(tile, overlaps, factors, first_frame, 0, _core.Element.bfloat16)


def warned(plan: _core.Decode) -> _core.Decode:
    for warning in plan.warnings:
        warnings.warn(warning, stacklevel=2)
    return plan


@operator("tiled_decode")
def decode_tiles(
    z: Tensor, tile: list[int], overlaps: list[float], factors: list[int], first_frame: bool, group: str
) -> Tensor:
    def check() -> tuple:
        require("z", z, 5)
        return "tiled", z.shape, z.dtype, *tile, *overlaps, *factors, first_frame

    with Call(z, group) as call:
        call.checked(check)
        latents, options = operand(z), reference_options(tile, overlaps, factors, first_frame)
        plan = call.plan(lambda: warned(_core.trilinear_plan(call.groups[0], array(latents), options)))
        video = z.new_empty(plan.video_shape, dtype=torch.bfloat16)
        plan.run(array(latents), array(video))
    return video


@decode_tiles.register_fake
def _(z: Tensor, tile: list[int], overlaps: list[float], factors: list[int], first_frame: bool, group: str) -> Tensor:
    options = reference_options([int(side) for side in tile], overlaps, [int(each) for each in factors], first_frame)
    return z.new_empty(_core.trilinear_video_shape([int(side) for side in z.shape], options), dtype=torch.bfloat16)


def tiled_decode(
    z: Tensor,
    tile_latent_min_length: int,
    tile_latent_min_height: int,
    tile_latent_min_width: int,
    spatial_tile_overlap_factor: float,
    temporal_tile_overlap_factor: float,
    spatial_upsample: int,
    temporal_upsample: int,
    sr_ratio: int = 1,
    first_frame_as_image: bool = False,
    group: Group = None,
) -> Tensor:
    """Enlarges three channels of z [B, C, T, H, W] in overlapping tiles, and blends them into a bfloat16 video.

    Every rank gives the whole latent and gets the whole video, which has no gradient.
    """
    tile = [tile_latent_min_length, tile_latent_min_height, tile_latent_min_width]
    overlaps = [float(spatial_tile_overlap_factor), float(temporal_tile_overlap_factor)]
    factors = [spatial_upsample, temporal_upsample, sr_ratio]
    return decode_tiles(z.detach(), tile, overlaps, factors, first_frame_as_image, name_of(group))


class Decoded(NamedTuple):
    sample: Tensor


class Decoder(torch.nn.Module):
    """The decoder of a diffusers autoencoder: HunyuanVideo, Wan or AutoencoderKL; or MAGI-1's.

    It reads the weights at the first call and whenever the latent's shape changes. The video has no gradient.
    """

    def __init__(self, folder: str | os.PathLike[str], group: Group = None, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.folder = os.path.abspath(folder)
        self.group = ALONE if group is None else name_of(group)
        # A pipeline asks for these two, and `to` changes them.
        self.marker: Tensor
        self.register_buffer("marker", torch.empty(0, dtype=dtype), persistent=False)
        with Call(self.marker, self.group) as call:
            call.checked(lambda: _core.check_checkpoint(self.folder))
        self.config = SimpleNamespace(**json.loads(Path(self.folder, "config.json").read_bytes()))
        self.kept: tuple[Any, _core.Decode] | None = None
        self.disable_tiling()

    @classmethod
    def from_pretrained(
        cls,
        folder: str | os.PathLike[str],
        group: Group = None,
        *,
        subfolder: str = "",
        torch_dtype: torch.dtype = torch.float32,
    ) -> Self:
        """`folder` has config.json and safetensors. The ranks of `group` share each decode; None is this process alone.

        It computes in bfloat16 for a latent of that type, and else in float32.
        """
        return cls(Path(folder, subfolder), group, torch_dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.marker.dtype

    @property
    def device(self) -> torch.device:
        return self.marker.device

    def enable_tiling(
        self,
        tile: Sequence[int] = (4, 32, 32),
        spatial_overlap: float = 0.25,
        temporal_overlap: float = 0.25,
        blend: str = "diffusers",
    ) -> None:
        """Decodes in tiles of so many latents along T, H and W, with the keys of a deck's tiled_decode."""
        self.tiles = (
            tuple(tile),
            (spatial_overlap, temporal_overlap),
            (1, 1, 1),
            False,
            choice("tiled_decode", "blend", blend),
        )

    def disable_tiling(self) -> None:
        self.enable_tiling((0, 0, 0), 0, 0, "reference")

    @torch.compiler.disable
    def decode(self, z: Tensor, return_dict: bool = True, generator: Any = None) -> Decoded:
        """Every rank gives the whole latent [B, C, T, H, W], or [B, C, H, W] for images, and gets the whole result."""
        given = autocast(z.detach())
        clip = given.unsqueeze(2) if given.dim() == 4 else given
        tf32 = allows_tf32(clip, torch.backends.cudnn.conv)  # type: ignore[attr-defined]

        def check() -> tuple:
            require("z", clip, 5)
            return clip.shape, clip.dtype, self.tiles, tf32

        with Call(clip, self.group) as call:
            call.checked(check)
            latents = operand(clip, torch.bfloat16 if clip.dtype == torch.bfloat16 else torch.float32)
            kept, self.kept = self.kept, None  # one that is interrupted is not used again
            if call.most(kept is None or kept[0] != call.key) or kept is None:
                del kept
                options = _core.TiledDecodeOptions(*self.tiles, _core.Element.float32)
                kept = (
                    call.key,
                    warned(_core.checkpoint_plan(call.groups[0], self.folder, array(latents), options, tf32)),
                )
            video = latents.new_empty(kept[1].video_shape, dtype=torch.float32)
            kept[1].run(array(latents), array(video))
            self.kept = kept
        return Decoded((video.squeeze(2) if z.dim() == 4 else video).to(given.dtype))

    def forward(self, z: Tensor) -> Decoded:
        return self.decode(z)

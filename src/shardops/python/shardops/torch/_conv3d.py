"""conv3d, whose ranks split the input channels, and the module for one rank."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shardops import _core
from shardops.torch._groups import ALONE, Group, name_of
from shardops.torch._layers import allows_tf32, layer_with, register_gradients, require_layer, run_backward, run_forward
from shardops.torch._operator import operator
from shardops.torch._plans import Call
from shardops.torch._tensors import autocast, trains

Sides = int | Sequence[int]


def find_layer(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sides: list[int],
    groups: int,
    replicates: bool,
    gradients: bool,
) -> _core.Layer:
    """`sides` are the strides, the paddings and the dilations."""
    settings = (groups, replicates, allows_tf32(x, torch.backends.cudnn.conv), gradients)  # type: ignore[attr-defined]
    call.checked(lambda: ("conv3d", *require_layer(x, weight, bias, 5, 5), *sides, *settings))
    options = _core.Conv3dOptions(sides[:3], sides[3:6], sides[6:], *settings)
    return layer_with(
        call,
        weight,
        bias,
        lambda weights, biases: _core.conv3d_layer(call.groups[0], x.shape, weights, biases, options),
    )


def output_shape(x: Tensor, weight: Tensor, sides: list[int]) -> list[int]:
    reaches = (sides[6 + axis] * (weight.shape[2 + axis] - 1) + 1 - 2 * sides[3 + axis] for axis in range(3))
    return [
        x.shape[0],
        weight.shape[0],
        *((x.shape[2 + axis] - reach) // sides[axis] + 1 for axis, reach in enumerate(reaches)),
    ]


@operator("conv3d")
def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sides: list[int],
    groups: int,
    replicates: bool,
    gradients: bool,
    group: str,
) -> Tensor:
    with Call(x, group) as call:
        layer = find_layer(call, x, weight, bias, sides, groups, replicates, gradients)
        return run_forward(layer, x, output_shape(x, weight, sides))


@operator("conv3d_backward")
def backward(
    grad_y: Tensor,
    wanted: list[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sides: list[int],
    groups: int,
    replicates: bool,
    gradients: bool,
    group: str,
) -> list[Tensor]:
    with Call(x, group) as call:
        return run_backward(
            find_layer(call, x, weight, bias, sides, groups, replicates, True), x, weight, grad_y, wanted
        )


forward.register_fake(lambda x, weight, bias, sides, *_: x.new_empty(output_shape(x, weight, sides)))
register_gradients(forward, backward, 3)


def triple(name: str, sides: Sides) -> list[int]:
    listed = list(sides) if isinstance(sides, tuple | list) else [sides]
    if len(listed) not in (1, 3):
        raise ValueError(f"{name} = {sides} must be one number or three")
    return listed * (3 // len(listed))  # type: ignore[return-value]


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
    group: Group = None,
) -> Tensor:
    """A 3-D convolution whose input channels are split over `group`. Every rank gets the whole result.

    Args:
        input: this rank's channels of every group, [B, C_rank, T, H, W].
        weight: [O, C_rank / groups, kt, kh, kw].
        bias: [O], the same on every rank.
        group: by default the world, if there is one.

    Every rank sends the same gradient back into the result, and gets the whole gradient of the bias.
    """
    sides = triple("stride", stride) + triple("padding", padding) + triple("dilation", dilation)
    return forward(
        autocast(input), autocast(weight), bias, sides, groups, False, trains(input, weight, bias), name_of(group)
    )


class Conv3d(torch.nn.Conv3d):
    """torch.nn.Conv3d, with its arguments and its state_dict. It stays within one process."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = autocast(input if input.dim() != 4 else input[None])
        ends = self._reversed_padding_repeated_twice
        padding = list(ends[::-2])
        if self.padding_mode not in ("zeros", "replicate") or list(ends[::2]) != list(ends[1::2]):
            x = torch.nn.functional.pad(x, ends, "constant" if self.padding_mode == "zeros" else self.padding_mode)
            padding = [0, 0, 0]
        sides = [*self.stride, *padding, *self.dilation]
        replicates = self.padding_mode == "replicate"
        y = forward(x, autocast(weight), bias, sides, self.groups, replicates, trains(input, weight, bias), ALONE)
        return y if input.dim() != 4 else y[0]

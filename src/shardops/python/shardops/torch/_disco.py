"""The DISCO convolution, with a psi that is given or built."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shardops import _core
from shardops.torch._groups import ALONE, Group, name_of, size_and_rank
from shardops.torch._layers import allows_tf32, layer_with, register_gradients, require_layer, run_backward, run_forward
from shardops.torch._operator import operator
from shardops.torch._plans import Call
from shardops.torch._tensors import array, autocast, operand, real_type, require, trains


def share_of(size: int, group: str) -> int:
    """As torch-harmonics splits: all parts but the last are equal."""
    parts, part = size_and_rank(group)
    each = -(-size // parts)
    if each * (parts - 1) >= size:
        each = size // parts
    return each if part + 1 < parts else size - each * (parts - 1)


def output_shape(x: Tensor, weight: Tensor, sides: list[int], polar: str, azimuth: str) -> list[int]:
    return [x.shape[0], weight.shape[0], share_of(sides[0], polar), share_of(sides[1], azimuth)]


def filter_of(choices: Sequence[int], cutoff: float) -> _core.DiscoFilter:
    """The choices are the basis, the norm, the two grids, and then the kernel's shape."""
    return _core.DiscoFilter(choices[4:], choices[0], choices[1], choices[2], choices[3], cutoff)


def find_layer(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    psi: list[Tensor],
    sides: list[int],
    choices: list[int],
    cutoff: float,
    gradients: bool,
) -> _core.Layer:
    """`sides` are H' and W', the groups, whether it is transposed, and what x's sides and K must be."""
    height, width, groups, transpose, own_height, whole_width, filters = sides
    polar, azimuth = call.names
    settings = (groups, bool(transpose), allows_tf32(x, torch.backends.cuda.matmul), gradients)

    def check() -> tuple:
        known = require_layer(x, weight, bias, 4, 3)
        if min(height, width, whole_width) < 1:
            raise ValueError("the grids' sides must be at least 1")
        if x.shape[2:] != (needed := (own_height, share_of(whole_width, azimuth))):
            raise ValueError(f"the input has the shape {list(x.shape)}, but this rank's grid is {list(needed)}")
        if weight.shape[2] != filters:
            raise ValueError(f"weight has the shape {list(weight.shape)}, but there are {filters} filters")
        if psi:
            require("psi", psi[1], 1, x, is_real=False)
            psi[:] = psi[0].contiguous(), operand(psi[1], real_type(x.dtype))
        # The sum tells most psis of one size apart, so that each keeps its plan.
        return (
            "disco",
            *known,
            *sides,
            *choices,
            cutoff,
            *settings,
            *((len(psi[1]), repr(psi[1].sum().item())) if psi else ()),
        )

    def build(weights: _core.Array, biases: _core.Array | None) -> _core.Layer:
        built = None if psi else filter_of(choices, cutoff)
        y = output_shape(x, weight, sides, polar, azimuth)
        options = _core.DiscoConvOptions(*settings)
        given = [array(each) for each in psi]
        return _core.disco_layer(call.groups[0], call.groups[1], x.shape, y, built, given, weights, biases, options)

    call.checked(check)
    return layer_with(call, weight, bias, build, psi)


def listed(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


@operator("disco_conv")
def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Tensor | None,
    values: Tensor | None,
    sides: list[int],
    choices: list[int],
    cutoff: float,
    gradients: bool,
    polar: str,
    azimuth: str,
) -> Tensor:
    with Call(x, polar, azimuth) as call:
        layer = find_layer(call, x, weight, bias, listed(indices, values), sides, choices, cutoff, gradients)
        return run_forward(layer, x, output_shape(x, weight, sides, polar, azimuth))


@operator("disco_conv_backward")
def backward(
    grad_y: Tensor,
    wanted: list[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Tensor | None,
    values: Tensor | None,
    sides: list[int],
    choices: list[int],
    cutoff: float,
    gradients: bool,
    polar: str,
    azimuth: str,
) -> list[Tensor]:
    with Call(x, polar, azimuth) as call:
        layer = find_layer(call, x, weight, bias, listed(indices, values), sides, choices, cutoff, True)
        return run_backward(layer, x, weight, grad_y, wanted)


forward.register_fake(lambda x, weight, *rest: x.new_empty(output_shape(x, weight, rest[3], *rest[-2:])))
register_gradients(forward, backward, 5)


@torch.compiler.disable
def entries_of(psi: Tensor, width: int) -> tuple[Tensor, Tensor, list[int]]:
    """Its indices and values; and H', the rows of x that it covers, and K."""
    if psi.requires_grad:
        raise ValueError("psi has no gradient here: detach it")
    if psi.dim() != 3:
        raise ValueError(f"psi has the shape {list(psi.shape)}, but must be [K, nlat_out, nlat_in * nlon_in]")
    sparse = psi if psi.layout == torch.sparse_coo else psi.to_sparse()
    rows, rest = divmod(psi.shape[2], max(width, 1))
    return sparse._indices(), sparse._values(), [psi.shape[1], -1 if rest else rows, psi.shape[0]]


def disco_conv(
    x: Tensor,
    psi: Tensor,
    weight: Tensor,
    groups: int,
    nlon_out: int,
    nlon_in: int,
    azimuth_group: Group = None,
    polar_group: Group = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The discrete-continuous convolution on the sphere, with latitudes and longitudes split over two groups.

    Args:
        x: this rank's [B, C, nlat, nlon]. Longitudes, and both sides of the result, are split as in torch-harmonics.
        psi: [K, nlat_out, nlat * nlon_in] for this rank's latitudes of x, sparse or dense.
        weight: [O, C / groups, K], the same on every rank, as is the bias.
        azimuth_group, polar_group: one that is left out is the world, unless the other already has several ranks.
            With neither, the world splits the latitudes.

    Each rank gets its own share of the gradients of the weight and the bias.
    """
    azimuth = ALONE if azimuth_group is None else name_of(azimuth_group)
    polar = name_of(polar_group) if polar_group is not None or azimuth == ALONE else ALONE
    if azimuth_group is None and polar == ALONE:
        azimuth = name_of(None)
    indices, values, (nlat_out, nlat, filters) = entries_of(psi, nlon_in)
    sides = [nlat_out, nlon_out, groups, 0, nlat, nlon_in, filters]
    return forward(
        autocast(x), autocast(weight), bias, indices, values, sides, [], 0.0, trains(x, weight, bias), polar, azimuth
    )

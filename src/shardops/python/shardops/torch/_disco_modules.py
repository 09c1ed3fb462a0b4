"""The two DISCO layers of torch-harmonics 0.9.2, with their arguments, defaults and state_dict."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from shardops._schemas import choice
from shardops.torch._disco import filter_of, forward
from shardops.torch._groups import ALONE
from shardops.torch._tensors import autocast, trains

OLDER_NORM_NAMES = {"individual": "nodal", "area ratio": "geometric"}


class DiscreteContinuousConvS2(torch.nn.Module):
    """A convolution on the sphere, from [B, in_channels, *in_shape] to [B, out_channels, *out_shape].

    It stays within one process. `optimized_kernel` and `fused` are accepted, and change nothing.
    """

    is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        in_shape: Sequence[int],
        out_shape: Sequence[int],
        kernel_shape: int | Sequence[int],
        basis_type: str = "piecewise linear",
        basis_norm_mode: str = "nodal",
        groups: int = 1,
        grid_in: str = "equiangular",
        grid_out: str = "equiangular",
        bias: bool = True,
        theta_cutoff: float | None = None,
        optimized_kernel: bool = True,
        fused: bool = False,
    ) -> None:
        super().__init__()
        self.nlat_in, self.nlon_in = map(int, in_shape)
        self.nlat_out, self.nlon_out = map(int, out_shape)
        self.kernel_shape, self.groups = kernel_shape, groups
        (_, fine), (rows, coarse) = (out_shape, in_shape) if self.is_transposed else (in_shape, out_shape)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups = {groups} does not divide both {in_channels} and {out_channels} channels")
        if coarse < 1 or fine % coarse:
            raise ValueError(f"{fine} longitudes are no whole multiple of {coarse}")
        self.theta_cutoff = math.pi / max(rows - 1, 1) if theta_cutoff is None else float(theta_cutoff)
        if not self.theta_cutoff > 0:
            raise ValueError(f"theta_cutoff = {theta_cutoff} must be above 0")
        norm = OLDER_NORM_NAMES.get(basis_norm_mode, basis_norm_mode)
        named = {"basis": basis_type, "norm": norm, "grid_in": grid_in, "grid_out": grid_out}
        self.choices = [choice("disco_conv", key, value) for key, value in named.items()]
        self.choices += list(kernel_shape) if isinstance(kernel_shape, Sequence) else [kernel_shape]
        self.kernel_size = filter_of(self.choices, self.theta_cutoff).count()
        self.groupsize = in_channels // groups
        noise = torch.randn(out_channels, self.groupsize, self.kernel_size)
        self.weight = torch.nn.Parameter(noise / math.sqrt(self.groupsize * self.kernel_size))
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def extra_repr(self) -> str:
        grids = f"{self.nlat_in, self.nlon_in} to {self.nlat_out, self.nlon_out}"
        return (
            f"{self.groupsize * self.groups} to {len(self.weight)} channels, {grids}, kernel_shape={self.kernel_shape}"
        )

    def forward(self, x: Tensor) -> Tensor:
        sides = [
            self.nlat_out,
            self.nlon_out,
            self.groups,
            int(self.is_transposed),
            self.nlat_in,
            self.nlon_in,
            self.kernel_size,
        ]
        tensors = autocast(x), autocast(self.weight), self.bias, None, None
        return forward(
            *tensors, sides, self.choices, self.theta_cutoff, trains(x, self.weight, self.bias), ALONE, ALONE
        )


class DiscreteContinuousConvTransposeS2(DiscreteContinuousConvS2):
    """The transposed layer, from a coarse grid to a fine one."""

    is_transposed = True

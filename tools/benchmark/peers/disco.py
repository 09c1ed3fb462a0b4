import torch

from benchmark.case import BenchError, Keys
from benchmark.peers import Work
from benchmark.peers.gradients import passes


def harmonics(step: Keys) -> Work:
    from torch_harmonics import DiscreteContinuousConvS2, disco

    x, weight = step["x"], step["weight"]
    if not (disco.cuda_kernels_is_available() if x.is_cuda else disco.optimized_kernels_is_available()):
        raise BenchError("its compiled kernels are missing, and it would be slower than it can be")
    layer = DiscreteContinuousConvS2(
        in_channels=x.shape[1],
        out_channels=weight.shape[0],
        in_shape=x.shape[2:],
        out_shape=tuple(step.get("out_shape", x.shape[2:])),
        kernel_shape=tuple(step["kernel_shape"]),
        basis_type=step["basis"],
        basis_norm_mode=step["norm"],
        groups=step.get("groups", 1),
        theta_cutoff=step["theta_cutoff"],
    ).to(x.device)
    layer.weight.copy_(weight)
    layer.bias.copy_(step["bias"])
    convolve = step["compile"](layer)
    return passes(step, lambda: convolve(x), {"x": x, "weight": layer.weight, "bias": layer.bias})


def given_psi(step: Keys) -> Work:
    """Each entry of psi adds one row of x, turned by its longitude. For one group, and y on the grid of x."""
    x, weight = step["x"], step["weight"]
    height, width = x.shape[2:]
    filters, latitudes, points = step["psi_indices"]

    @step["compile"]
    def convolve(fields: torch.Tensor) -> torch.Tensor:
        turns = torch.cat([fields, fields], dim=-1).unfold(-1, width, 1)
        terms = turns[:, :, points // width, points % width].mul_(step["psi_values"][:, None])
        filtered = fields.new_zeros(*fields.shape[:2], weight.shape[2] * height, width)
        filtered.index_add_(2, filters * height + latitudes, terms)
        return (weight.flatten(1) @ filtered.view(len(fields), -1, height * width)).unflatten(-1, (height, width))

    if x.is_cuda:
        return lambda: {"y": convolve(x)}
    return lambda: {"y": torch.cat([convolve(field) for field in x.split(1)])}  # one fits the cache

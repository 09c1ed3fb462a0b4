import sys

import torch

from benchmark.case import Keys
from benchmark.peers import Work


def harmonics(step: Keys) -> Work:
    from torch_harmonics import DiscreteContinuousConvS2, disco

    if not disco.optimized_kernels_is_available():
        sys.exit("its compiled kernels are missing, and it would be slower than it can be")
    x, weight = step["x"], step["weight"]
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
    return lambda: {"y": layer(x)}


def given_psi(step: Keys) -> Work:
    """Each entry of psi adds one row of x, turned by its longitude. For one group, and y on the grid of x."""
    x, weight = step["x"], step["weight"]
    height, width = x.shape[2:]
    filters, latitudes, points = step["psi_indices"]

    def work() -> dict[str, torch.Tensor]:
        outputs = []
        for field in x:
            turns = torch.cat([field, field], dim=-1).unfold(-1, width, 1)
            terms = turns[:, points // width, points % width].mul_(step["psi_values"][:, None])
            filtered = field.new_zeros(len(field), weight.shape[2] * height, width)
            filtered.index_add_(1, filters * height + latitudes, terms)
            outputs.append(weight.flatten(1) @ filtered.view(-1, height * width))
        return {"y": torch.stack(outputs).unflatten(-1, (height, width))}

    return work

from collections.abc import Callable

import torch

from benchmark.case import Keys, Results
from benchmark.peers import Work


def passes(step: Keys, forward: Callable[[], torch.Tensor], leaves: dict[str, torch.Tensor]) -> Work:
    """The forward pass, and the backward pass too if the step has grad_y."""
    if "grad_y" not in step:
        return lambda: {"y": forward()}
    grad_y = torch.empty_like(forward()).copy_(step["grad_y"])  # in y's own layout
    tensors = [leaf.requires_grad_() for leaf in leaves.values()]

    def both() -> Results:
        with torch.enable_grad():
            y = forward()
            gradients = torch.autograd.grad(y, tensors, grad_y)
        return {"y": y.detach()} | {f"grad_{name}": value for name, value in zip(leaves, gradients, strict=True)}

    return both

"""Operators that torch.compile can trace, and that skip PyTorch's dispatcher when it does not."""

from collections.abc import Callable
from typing import Any

import torch


class Operator:
    """A custom_op. On plain tensors it calls its function directly, which saves half the time of a small call."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.traced = torch.library.custom_op(f"shardops::{name}", function, mutates_args=())
        self.register_fake = self.traced.register_fake
        self.direct = function

    def register_autograd(self, gradients: Callable[..., Any], keep: Callable[..., None]) -> None:
        self.traced.register_autograd(gradients, setup_context=keep)
        function = self.direct

        class Shardops(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Any) -> Any:
                output = function(*inputs)
                keep(ctx, inputs, output)
                return output

            backward: Any = staticmethod(torch.autograd.function.once_differentiable(gradients))

        self.direct = Shardops.apply

    def __call__(self, first: torch.Tensor, *rest: Any) -> Any:
        is_plain = not torch.compiler.is_compiling() and type(first) in (torch.Tensor, torch.nn.Parameter)
        return (self.direct if is_plain else self.traced)(first, *rest)


def operator(name: str) -> Callable[[Callable[..., Any]], Operator]:
    return lambda function: Operator(name, function)

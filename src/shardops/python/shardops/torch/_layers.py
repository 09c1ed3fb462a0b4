"""What the two convolutions share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from shardops import _core
from shardops.torch._operator import Operator
from shardops.torch._plans import Call
from shardops.torch._tensors import array, maybe_array, operand, real_type, require


def allows_tf32(x: Tensor, setting: Any) -> bool:
    """`setting` is PyTorch's own for such an operator."""
    return x.is_cuda and x.dtype == torch.float32 and setting.fp32_precision == "tf32"


def require_layer(x: Tensor, weight: Tensor, bias: Tensor | None, axes: int, weight_axes: int) -> tuple:
    """Returns what a plan needs to know of them."""
    require("the input", x, axes)
    require("weight", weight, weight_axes, x)
    if bias is not None:
        require("bias", bias, 1, x, is_real=False)
    return x.shape, x.dtype, weight.shape, None if bias is None else bias.shape


def layer_with(
    call: Call,
    weight: Tensor,
    bias: Tensor | None,
    build: Callable[[_core.Array, _core.Array | None], _core.Layer],
    built_from: list[Tensor] | None = None,
) -> _core.Layer:
    weight = operand(weight)
    bias = None if bias is None else operand(bias, real_type(weight.dtype))
    return call.plan(
        lambda: build(array(weight), maybe_array(bias)),
        built_from,
        [weight] if bias is None else [weight, bias],
        lambda layer: layer.set_weights(array(weight), maybe_array(bias)),
    )


def run_forward(layer: _core.Layer, x: Tensor, shape: Sequence[int]) -> Tensor:
    given, y = operand(x), x.new_empty(shape, dtype=real_type(x.dtype))
    layer.run(array(given), array(y))
    return y.to(x.dtype)


def empty_gradients(x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    """Of x, the weight and the bias. One that is not wanted has no elements."""
    shapes = (x.shape, weight.shape, weight.shape[:1])
    return [
        x.new_empty(shape if is_wanted else 0, dtype=real_type(x.dtype))
        for shape, is_wanted in zip(shapes, wanted, strict=True)
    ]


def run_backward(layer: _core.Layer, x: Tensor, weight: Tensor, grad_y: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    gradients = empty_gradients(x, weight, wanted)
    x, grad_y = operand(x), operand(grad_y, x.dtype)
    targets = (array(gradient) if is_wanted else None for gradient, is_wanted in zip(gradients, wanted, strict=True))
    layer.backward(array(x), array(grad_y), *targets)
    return gradients


def register_gradients(forward: Operator, backward: Operator, tensors: int) -> None:
    """`forward` takes x, the weight, the bias, perhaps more tensors, and settings.

    `backward` takes y's gradient and which gradients are wanted, and then the same.
    """

    def keep(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensors])
        ctx.settings = inputs[tensors:]

    def gradients(ctx: Any, grad_y: Tensor) -> tuple:
        saved = ctx.saved_tensors
        wanted = [bool(need) for need in ctx.needs_input_grad[:3]]
        found = backward(grad_y, wanted, *saved, *ctx.settings)
        typed = [
            each.to(like.dtype) if is_wanted else None
            for each, like, is_wanted in zip(found, saved, wanted, strict=False)
        ]
        return *typed, *[None] * (tensors + len(ctx.settings) - 3)

    forward.register_autograd(gradients, keep)
    backward.register_fake(lambda grad_y, wanted, x, weight, *_: empty_gradients(x, weight, wanted))

"""The SigLIP loss over a ring of ranks."""

from typing import Any

import torch
from torch import Tensor

from shardops import _core
from shardops.torch._groups import ALONE, Group, name_of
from shardops.torch._operator import operator
from shardops.torch._plans import Call
from shardops.torch._tensors import array, autocast, operand, real_type, require, trains

Results = tuple[Tensor, Tensor, Tensor, Tensor]


def empty_gradients(image: Tensor, gradients: bool) -> list[Tensor]:
    return [image.new_empty(image.shape if gradients else 0, dtype=real_type(image.dtype)) for _ in range(2)]


def evaluate(
    call: Call,
    image: Tensor,
    text: Tensor,
    scale: Tensor,
    bias: Tensor,
    gradients: bool,
    text_weight: float | None = None,
) -> tuple[list[float], list[Tensor]]:
    """The gradients are those of the sum over all pairs, over the rows of all ranks."""

    def check() -> tuple:
        require("image_features", image, 2)
        require("text_features", text, 2, image)
        if text.shape != image.shape:
            raise ValueError(f"text_features has the shape {list(text.shape)}, but image_features {list(image.shape)}")
        if scale.numel() != 1 or bias.numel() != 1:
            raise ValueError("logit_scale and logit_bias must be one number each")
        return "siglip", image.shape, image.dtype, gradients

    call.checked(check)
    images, texts, found = operand(image), operand(text), empty_gradients(image, gradients)
    plan = call.plan(lambda: _core.siglip_plan(call.groups[0], array(images), gradients))
    targets = [array(each) for each in found] if gradients else []
    return plan.run(array(images), array(texts), scale.item(), bias.item(), targets, text_weight), found


@operator("siglip_loss")
def forward(image: Tensor, text: Tensor, scale: Tensor, bias: Tensor, gradients: bool, group: str) -> Results:
    """The loss; the gradients of image and text; and those of scale and bias, with all rows over this rank's."""
    with Call(image, group) as call:
        (loss, grad_scale, grad_bias), found = evaluate(call, image, text, scale, bias, gradients)
        ratio = sum(call.groups[0].all_gather(len(image))) / max(len(image), 1) if gradients else 0
    return found[0].new_full((), loss), found[0], found[1], found[0].new_tensor([grad_scale, grad_bias, ratio])


@operator("siglip_text_gradient")
def text_gradient(
    evenly: Tensor, weight: Tensor, image: Tensor, text: Tensor, scale: Tensor, bias: Tensor, group: str
) -> Tensor:
    """A text's gradient comes from all ranks' losses. If those weigh alike the forward pass has found it."""
    with Call(image, group) as call:
        own = weight.item()
        weights = torch.tensor(call.groups[0].all_gather(own), dtype=torch.float64)
        # A weight that is not finite, as from a loss scaler that has overshot, spoils every text's gradient.
        largest = weights.abs().max().item()
        if not weights.isfinite().all() or (weights == own).all():
            return evenly * weights.mean().item()
        return evaluate(call, image, text, scale, bias, True, own / largest)[1][1].mul_(largest)


@forward.register_fake
def _(image: Tensor, text: Tensor, scale: Tensor, bias: Tensor, gradients: bool, group: str) -> Results:
    found = empty_gradients(image, gradients)
    return found[0].new_empty(()), found[0], found[1], found[0].new_empty(3)


def keep(ctx: Any, inputs: tuple, output: Results) -> None:
    ctx.save_for_backward(*inputs[:4], *output[1:])
    ctx.group = inputs[5]
    ctx.set_materialize_grads(False)


def gradients_of(ctx: Any, grad_loss: Tensor, *_: Tensor) -> tuple:
    *inputs, grad_image, grad_text, shares = ctx.saved_tensors
    weight = grad_loss * shares[2]
    makers = (
        lambda: grad_image * weight,
        lambda: grad_text * weight if ctx.group == ALONE else text_gradient(grad_text, weight, *inputs, ctx.group),
        lambda: shares[0] * weight,
        lambda: shares[1] * weight,
    )
    wanted = zip(makers, inputs, ctx.needs_input_grad, strict=False)
    return *(make().to(like).reshape(like.shape) if is_wanted else None for make, like, is_wanted in wanted), None, None


text_gradient.register_fake(lambda evenly, *_: torch.empty_like(evenly))
forward.register_autograd(gradients_of, keep)


def siglip_loss(
    image_features: Tensor,
    text_features: Tensor,
    logit_scale: float | Tensor,
    logit_bias: float | Tensor = 0.0,
    group: Group = None,
) -> Tensor:
    """The sigmoid loss of this rank's images against the texts of all ranks, over the count of its images.

    Args:
        image_features, text_features: this rank's [rows, D]. Row i of one matches row i of the other.
        logit_scale: the scale itself, and not its logarithm. It and the bias are the same on every rank.
        group: by default the world, if there is one.

    The gradient is that of the sum of all ranks' objectives, so every rank must call `backward`. Each gets its own
    share of the gradients of the scale and the bias.
    """
    image, text = autocast(image_features), autocast(text_features)
    scale, bias = (
        each if isinstance(each, Tensor) else torch.tensor(each, dtype=torch.float64, device="cpu")
        for each in (logit_scale, logit_bias)
    )
    loss = forward(image, text, scale, bias, trains(image, text, scale, bias), name_of(group))[0]
    return loss if torch.is_autocast_enabled(_core.device_type) else loss.to(image.dtype)

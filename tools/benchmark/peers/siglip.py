import torch
from torch.nn import functional

from benchmark.case import Keys
from benchmark.peers import Work


def total(terms: torch.Tensor) -> torch.Tensor:
    """A host would copy bfloat16 terms to sum them into a float32."""
    return terms.sum(dtype=torch.float32) if terms.is_cuda else terms.sum().float()


def whole(step: Keys) -> Work:
    """All logits at once, and autograd: how the loss is usually written."""
    gradients = step.get("gradients", False)
    leaves = [step[name].detach().requires_grad_(gradients) for name in ("image", "text")]

    @step["compile"]
    def loss_of(image: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        logits = (step["logit_scale"] * image) @ text.T + step["logit_bias"]
        # softplus(-z) = softplus(z) - z serves the matching pairs.
        return (total(functional.softplus(logits)) - total(logits.diagonal())) / len(image)

    @torch.enable_grad()
    def work() -> dict[str, torch.Tensor]:
        loss = loss_of(*leaves)
        if not gradients:
            return {"loss": loss}
        grad_image, grad_text = torch.autograd.grad(loss, leaves)
        return {"loss": loss, "grad_image": grad_image, "grad_text": grad_text}

    return work


def in_blocks(step: Keys) -> Work:
    """A block of images at a time, with the gradients written out by hand."""
    image, text, scale = step["image"], step["text"], step["logit_scale"]
    bias, count, gradients = step["logit_bias"], len(image), step.get("gradients", False)
    # Each block rounds grad_text again, which bfloat16 bears only a few times.
    height = 8192 if image.is_cuda else 1024 if image.dtype == torch.bfloat16 else 256
    offset, own = image.new_tensor(bias), torch.arange(count, device=text.device)

    @step["compile"]
    def loss_and_slopes(block: torch.Tensor, matches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        if torch.compiler.is_compiling():  # all that follows the product becomes one kernel
            logits = scale * (block @ text.T) + bias
            matching = torch.arange(count, device=text.device) == matches[:, None]
            terms = functional.softplus(torch.where(matching, -logits, logits))
            return total(terms), logits.sigmoid() - matching.to(logits.dtype) if gradients else None
        logits = torch.addmm(offset, block, text.T, alpha=scale)
        pairs = own[: len(block)], matches
        loss = total(functional.softplus(logits)) - total(logits[pairs])
        return loss, logits.sigmoid_().index_put_(pairs, logits[pairs] - 1) if gradients else None

    def work() -> dict[str, torch.Tensor]:
        results = {"grad_image": torch.empty_like(image), "grad_text": torch.empty_like(text)} if gradients else {}
        losses = []
        for top in range(0, count, height):
            rows = slice(top, top + height)
            loss, slopes = loss_and_slopes(image[rows], own[rows])
            losses.append(loss)
            if gradients:
                results["grad_image"][rows].addmm_(slopes, text, beta=0, alpha=scale / count)
                results["grad_text"].addmm_(slopes.T, image[rows], beta=min(top, 1), alpha=scale / count)
        return results | {"loss": torch.stack(losses).sum() / count}

    return work

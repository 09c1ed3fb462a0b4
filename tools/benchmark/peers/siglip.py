import torch
from torch.nn import functional

from benchmark.case import Keys
from benchmark.peers import Work


def whole(step: Keys) -> Work:
    """All logits at once, and autograd: how the loss is usually written."""
    gradients = step.get("gradients", False)
    leaves = [step[name].requires_grad_(gradients) for name in ("image", "text")]

    @torch.enable_grad()
    def work() -> dict[str, torch.Tensor]:
        image, text = leaves
        logits = (step["logit_scale"] * image) @ text.T + step["logit_bias"]
        # softplus(-z) = softplus(z) - z serves the matching pairs.
        loss = (functional.softplus(logits).sum() - logits.trace()) / len(image)
        if not gradients:
            return {"loss": loss}
        grad_image, grad_text = torch.autograd.grad(loss, leaves)
        return {"loss": loss, "grad_image": grad_image, "grad_text": grad_text}

    return work


def in_blocks(step: Keys) -> Work:
    """A block of images at a time, with the gradients written out by hand."""
    image, text, scale = step["image"], step["text"], step["logit_scale"]
    bias = image.new_tensor(step["logit_bias"])
    height = 4096 if image.is_cuda else 256

    def work() -> dict[str, torch.Tensor]:
        count = len(image)
        results = {"loss": image.new_zeros((), dtype=torch.float64)}
        if step.get("gradients"):
            results |= {"grad_image": torch.empty_like(image), "grad_text": torch.zeros_like(text)}
        for top in range(0, count, height):
            rows = slice(top, top + height)
            logits = torch.addmm(bias, image[rows], text.T, alpha=scale)
            results["loss"] += (functional.softplus(logits).sum() - logits[:, rows].trace()) / count
            if step.get("gradients"):
                slopes = logits.sigmoid_()
                slopes[:, rows].diagonal().sub_(1)
                results["grad_image"][rows].addmm_(slopes, text, beta=0, alpha=scale / count)
                results["grad_text"].addmm_(slopes.T, image[rows], alpha=scale / count)
        return results

    return work

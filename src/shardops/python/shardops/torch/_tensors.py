"""Tensors as the library takes them."""

import torch
from torch import Tensor

from shardops import _core

ELEMENTS = {getattr(torch, element.name): element for element in _core.Element}


def array(tensor: Tensor) -> _core.Array:
    """Of a contiguous tensor, which must outlive it."""
    return _core.Array(tensor.data_ptr(), ELEMENTS[tensor.dtype], tensor.shape)


def maybe_array(tensor: Tensor | None) -> _core.Array | None:
    return None if tensor is None else array(tensor)


def real_type(dtype: torch.dtype) -> torch.dtype:
    """What operands of a type are summed in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def operand(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Contiguous, and in float32 if it was in float16."""
    dtype = dtype or tensor.dtype
    return tensor.to(torch.float32 if dtype == torch.float16 else dtype).contiguous()


def require(name: str, tensor: Tensor, axes: int, like: Tensor | None = None, is_real: bool = True) -> None:
    """`like` is the operand whose type and device it must have."""
    if tensor.device.type != _core.device_type:
        raise ValueError(f"{name} is on {tensor.device}, but this build of shardops takes {_core.device_type} tensors")
    if like is not None and tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, and another tensor on {like.device}")
    if tensor.dim() != axes:
        raise ValueError(
            f"{name} has the shape {list(tensor.shape)}, but needs {axes} {'axis' if axes == 1 else 'axes'}"
        )
    if is_real and tensor.dtype not in (torch.float32, torch.float64, torch.bfloat16, torch.float16):
        raise ValueError(f"{name} holds {tensor.dtype}, but needs float32, float64, bfloat16 or float16")
    if is_real and like is not None and tensor.dtype != like.dtype:
        raise ValueError(f"{name} holds {tensor.dtype}, but the input holds {like.dtype}")


def autocast(tensor: Tensor) -> Tensor:
    """As PyTorch's own products and convolutions get it."""
    device = _core.device_type
    if not torch.is_autocast_enabled(device) or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(device))


def trains(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)

"""What a user would run instead. Each peer is a function that sets up, untimed, and returns the work to time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmark.case import Keys

Work = Callable[[], dict[str, Any]]
"""Its results have the names of the step's outputs."""


@dataclass(frozen=True)
class Peer:
    label: str
    function: str
    """MODULE.FUNCTION within this package. It takes a step whose tensors are arrays."""
    library: str = "torch"


GEMM = [Peer("NumPy", "yardsticks.numpy_gemm", "numpy"), Peer("PyTorch", "yardsticks.torch_gemm")]
COPY = [Peer("NumPy", "yardsticks.numpy_copy", "numpy"), Peer("PyTorch", "yardsticks.torch_copy")]


def peers_of(step: Keys) -> list[Peer]:
    match step:
        case {"op": "siglip_loss"}:
            return [Peer("PyTorch", "siglip.whole"), Peer("PyTorch in blocks", "siglip.in_blocks")]
        case {"op": "knn"}:
            return [Peer("PyTorch", "knn.matmul_topk"), Peer("FAISS", "knn.flat_index", "faiss")]
        case {"op": "disco_conv", "psi_indices": _}:
            return [Peer("PyTorch", "disco.given_psi")]
        case {"op": "disco_conv"}:
            return [Peer("torch-harmonics", "disco.harmonics", "torch_harmonics")]
        case {"op": "conv3d"}:
            return [Peer("PyTorch", "conv3d.plain"), Peer("PyTorch, channels last", "conv3d.channels_last")]
        case {"op": "tiled_decode", "decoder": "layers"}:
            return [Peer("PyTorch", "layers.plain"), Peer("PyTorch, channels last", "layers.channels_last")]
        case {"op": "tiled_decode"}:
            return [Peer("PyTorch, three channels", "trilinear.decode")]
    return []

"""What a user would run instead. Each peer is a function that sets up, untimed, and returns the work to time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.case import Case, Keys, Results

Work = Callable[[], Results]


@dataclass(frozen=True)
class Peer:
    label: str
    function: str
    """MODULE.FUNCTION within this package. It takes a step whose tensors are arrays, with two more keys: `device`,
    and `compile`, to wrap the function that torch.compile should get."""
    library: str = "torch"
    compiled: bool = False
    widened: bool = False
    """Whether it computes a bfloat16 case in float32, on the rounded inputs."""


GEMM = [Peer("NumPy", "yardsticks.numpy_gemm", "numpy"), Peer("PyTorch", "yardsticks.torch_gemm")]
COPY = [Peer("NumPy", "yardsticks.numpy_copy", "numpy"), Peer("PyTorch", "yardsticks.torch_copy")]


def eager_peers(step: Keys) -> list[Peer]:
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
        case {"op": "tiled_decode", "checkpoint": folder} if "ViTVAE" in Path(folder, "config.json").read_text():
            return [Peer("PyTorch", "magi.plain", "safetensors")]
        case {"op": "tiled_decode", "decoder": "checkpoint"}:
            return [
                Peer("diffusers", "checkpoint.plain", "diffusers"),
                Peer("diffusers, channels last", "checkpoint.channels_last", "diffusers"),
            ]
        case {"op": "tiled_decode"}:
            return [Peer("PyTorch, three channels", "trilinear.decode")]
    return []


def host_peers(case: Case) -> list[Peer]:
    peers = eager_peers(case.step)
    if case.arithmetic != "bfloat16":
        return peers
    widened = [replace(peer, label=f"{peer.label}, float32", widened=True) for peer in peers]
    return widened + peers if "bf16" in Path("/proc/cpuinfo").read_text() else widened


def gpu_peers(case: Case) -> list[Peer]:
    peers = eager_peers(case.step)
    match case.step:
        case {"op": "knn"}:  # torch.compile has nothing to fuse, and FAISS's flat index holds no bfloat16
            return [peer for peer in peers if case.arithmetic == "float32" or peer.library == "torch"]
        case {"op": "tiled_decode"} if "decoder" not in case.step:  # torch.compile would drop the blend's roundings
            return [*peers, Peer("PyTorch, CUDA graph", "trilinear.replay")]
    return peers + [replace(peer, label=f"{peer.label}, compiled", compiled=True) for peer in peers]

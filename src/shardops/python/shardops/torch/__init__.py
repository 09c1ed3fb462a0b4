"""The operators for PyTorch, with autograd, on one process or over a torch.distributed group."""

from shardops.torch._conv3d import Conv3d, conv3d
from shardops.torch._decode import Decoder, tiled_decode
from shardops.torch._disco import disco_conv
from shardops.torch._disco_modules import DiscreteContinuousConvS2, DiscreteContinuousConvTransposeS2
from shardops.torch._knn import knn
from shardops.torch._plans import limit_plans
from shardops.torch._siglip import siglip_loss

__all__ = [
    "Conv3d",
    "Decoder",
    "DiscreteContinuousConvS2",
    "DiscreteContinuousConvTransposeS2",
    "conv3d",
    "disco_conv",
    "knn",
    "limit_plans",
    "siglip_loss",
    "tiled_decode",
]

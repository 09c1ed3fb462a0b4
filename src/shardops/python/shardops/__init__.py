"""Five distributed operators, as functions on NumPy arrays. `shardops.torch` has them for PyTorch."""

from shardops import _core
from shardops._arrays import Outputs, function_for

__all__ = ["Outputs", "conv3d", "disco_conv", "knn", "siglip_loss", "tiled_decode"]
__version__ = _core.version

siglip_loss = function_for("siglip_loss")
knn = function_for("knn")
disco_conv = function_for("disco_conv")
conv3d = function_for("conv3d")
tiled_decode = function_for("tiled_decode")

import torch

from benchmark.case import Keys
from benchmark.peers import Work
from benchmark.peers.gradients import passes


def plain(step: Keys) -> Work:
    options = {key: step[key] for key in ("bias", "stride", "padding", "dilation", "groups") if key in step}
    convolve = step["compile"](lambda x, weight: torch.conv3d(x, weight, **options))
    leaves: Keys = {key: step[key] for key in ("x", "weight", "bias") if key in step}
    return passes(step, lambda: convolve(step["x"], step["weight"]), leaves)


def channels_last(step: Keys) -> Work:
    """The change of layout is not timed, as a whole model would keep to one."""
    return plain(step | {key: step[key].to(memory_format=torch.channels_last_3d) for key in ("x", "weight")})

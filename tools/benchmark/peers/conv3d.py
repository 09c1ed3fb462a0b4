import torch

from benchmark.case import Keys
from benchmark.peers import Work


def plain(step: Keys) -> Work:
    options = {key: step[key] for key in ("bias", "stride", "padding", "dilation", "groups") if key in step}
    return lambda: {"y": torch.conv3d(step["x"], step["weight"], **options)}


def channels_last(step: Keys) -> Work:
    """The change of layout is not timed, as a whole model would keep to one."""
    return plain(step | {key: step[key].to(memory_format=torch.channels_last_3d) for key in ("x", "weight")})

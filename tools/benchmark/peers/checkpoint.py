"""A video model's untiled decode in diffusers. Run as a program, it makes a checkpoint with the initial weights."""

import json
import sys
from pathlib import Path

import diffusers
import torch

from benchmark.case import Keys
from benchmark.peers import Work


def plain(step: Keys, use_channels_last: bool = False) -> Work:
    z, folder = step["z"], Path(step["checkpoint"])
    family = getattr(diffusers, json.loads((folder / "config.json").read_text())["_class_name"])
    model = family.from_pretrained(folder, torch_dtype=z.dtype, low_cpu_mem_usage=False).to(z.device)
    model.use_framewise_decoding = False
    for weight in model.parameters():
        if use_channels_last and weight.ndim > 3:
            weight.data = weight.to(memory_format=torch.channels_last_3d if weight.ndim == 5 else torch.channels_last)
    model.decoder = step["compile"](model.decoder)
    return lambda: {"video": model.decode(z).sample}


def channels_last(step: Keys) -> Work:
    return plain(step, use_channels_last=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    # Rounded, so that every precision reads the same weights.
    getattr(diffusers, sys.argv[1])().bfloat16().save_pretrained(sys.argv[2])

"""Trains two towers to match the upper and the lower halves of handwritten digits, with SigLIP's loss.

torchrun --standalone --nproc-per-node 2 train_siglip.py inputs/data/digits.h5
"""

import sys

import h5py
import torch
import torch.distributed as dist
from torch.nn.functional import normalize

from shardops.torch import siglip_loss


class Towers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.upper, self.lower = (
            torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.GELU(), torch.nn.Linear(128, 32)) for _ in range(2)
        )
        self.log_scale = torch.nn.Parameter(torch.tensor(10.0).log())
        self.bias = torch.nn.Parameter(torch.tensor(-10.0))

    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        image, text = normalize(self.upper(digits[:, :32])), normalize(self.lower(digits[:, 32:]))
        return siglip_loss(image, text, self.log_scale.exp(), self.bias)


def train(path: str) -> None:
    with h5py.File(path) as file:
        digits = torch.from_numpy(file["train"][:1024]).float()
    digits = (digits - digits.mean(0)) / digits.std()
    own = digits.chunk(dist.get_world_size())[dist.get_rank()]
    torch.manual_seed(0)
    towers = torch.nn.parallel.DistributedDataParallel(Towers())
    optimizer = torch.optim.Adam(towers.parameters(), 3e-3)
    for step in range(100):
        optimizer.zero_grad()
        loss = towers(own)
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {total / dist.get_world_size():.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(sys.argv[1])
    dist.destroy_process_group()

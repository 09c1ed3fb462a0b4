"""Trains a small DISCO network to give each month's surface winds from those of the month before.

python train_winds.py inputs/data/winds.h5
"""

import sys
from collections.abc import Iterator
from types import ModuleType

import h5py
import torch

import shardops.torch


def read_winds(path: str) -> torch.Tensor:
    """[month, component, latitude, longitude], with unit variance."""
    with h5py.File(path) as file:
        winds = torch.from_numpy(file["wind"][()]).float().transpose(0, 1)
    return winds / winds.std()


def make_network(layers: ModuleType) -> torch.nn.Module:
    """`layers` is shardops.torch, or torch_harmonics."""
    fine, coarse = (73, 144), (37, 72)
    filters = {"kernel_shape": (3, 3), "basis_type": "harmonic", "basis_norm_mode": "mean", "theta_cutoff": 0.15}
    return torch.nn.Sequential(
        layers.DiscreteContinuousConvS2(2, 32, fine, coarse, **filters),
        torch.nn.GELU(),
        layers.DiscreteContinuousConvS2(32, 32, coarse, coarse, **filters),
        torch.nn.GELU(),
        layers.DiscreteContinuousConvTransposeS2(32, 2, coarse, fine, **filters),
    )


def losses(network: torch.nn.Module, winds: torch.Tensor, steps: int) -> Iterator[float]:
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(network(winds), winds.roll(-1, 0))
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    torch.manual_seed(0)
    for step, loss in enumerate(losses(make_network(shardops.torch), read_winds(sys.argv[1]), 40)):
        print(f"step {step}: loss {loss:.4f}")

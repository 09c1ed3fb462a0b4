"""The steps of an output file."""

import tomllib
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np


@dataclass(frozen=True)
class Step:
    name: str
    keys: dict[str, Any]
    """As the deck gave them."""
    group: h5py.Group

    @property
    def op(self) -> str:
        return self.keys["op"]


def steps_of(file: h5py.File) -> list[Step]:
    """Those that finished, in the order in which they ran."""
    steps = tomllib.loads(file.attrs["deck"])["step"]
    named = [(keys.get("name", keys["op"]), keys) for keys in steps]
    return [Step(name, keys, file[name]) for name, keys in named if name in file]


def thinned(size: int, most: int) -> slice:
    """Every n-th index, so that a picture of a huge tensor reads little of it."""
    return slice(0, size, max(1, -(-size // most)))


def spread(size: int, count: int) -> list[int]:
    """Up to `count` indices, evenly from the first to the last."""
    return sorted(set(np.linspace(0, size - 1, count).round().astype(int).tolist()))

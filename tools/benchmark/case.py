"""A benchmark deck, with its inputs saved so that the program and its peers read the same numbers."""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

TENSOR_MARK = ":/"
ARITHMETICS = {"float32": "float32", "tf32": "TF32", "bfloat16": "bfloat16"}
"""With their names in print."""

Keys = dict[str, Any]
Results = dict[str, Any]
"""Arrays of NumPy or tensors of PyTorch, by the names of a step's outputs."""


class BenchError(Exception):
    """Something could not be run, or gave a wrong result."""


@dataclass(frozen=True)
class Case:
    name: str
    step: Keys
    """The deck's one step, in which every tensor is now FILE:/DATASET with an absolute path."""
    arithmetic: str = "float32"
    input_bytes: int = 0


def is_tensor(value: Any) -> bool:
    return isinstance(value, str) and TENSOR_MARK in value


def read_tensor(reference: str) -> np.ndarray:
    path, _, dataset = reference.rpartition(TENSOR_MARK)
    with h5py.File(path) as file:
        return np.asarray(file[dataset][()])

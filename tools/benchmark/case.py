"""A benchmark deck, with its inputs saved so that the program and its peers read the same numbers."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

DECKS = Path(__file__).resolve().parents[2] / "inputs" / "bench"
TENSOR_MARK = ":/"

Keys = dict[str, Any]
Results = dict[str, np.ndarray]


class BenchError(Exception):
    """Something could not be run, or gave a wrong result."""


@dataclass(frozen=True)
class Case:
    deck: Path
    folder: Path
    step: Keys
    """The deck's one step, in which every tensor is now FILE:/DATASET with an absolute path."""
    input_bytes: int


def find_decks(prefixes: list[str]) -> list[Path]:
    decks = sorted(DECKS.glob("*.toml"))
    for prefix in prefixes:
        if not any(deck.stem.startswith(prefix) for deck in decks):
            raise BenchError(f"no case starts with {prefix!r}; there are {', '.join(deck.stem for deck in decks)}")
    return [deck for deck in decks if not prefixes or deck.stem.startswith(tuple(prefixes))]


def is_tensor(value: Any) -> bool:
    return isinstance(value, str) and TENSOR_MARK in value


def read_tensor(reference: str) -> np.ndarray:
    path, _, dataset = reference.rpartition(TENSOR_MARK)
    with h5py.File(path) as file:
        return file[dataset][()]


def draw(form: Keys) -> np.ndarray:
    generator = np.random.default_rng(form.get("seed", 0))
    sample = generator.standard_normal if form["random"] == "normal" else generator.random
    values = sample(tuple(form["shape"]), dtype=np.float32)
    if form.get("normalize"):
        values /= np.sqrt(np.square(values).sum(axis=-1, keepdims=True))
    return values


def prepare(deck: Path, folder: Path) -> Case:
    """Draws the deck's random tensors into a file in `folder`."""
    (step,) = tomllib.loads(deck.read_text())["step"]
    with h5py.File(folder / "inputs.h5", "w") as file:

        def saved(value: Any) -> Any:
            if isinstance(value, list):
                return [saved(item) for item in value]
            if not isinstance(value, dict):
                return f"{deck.parent}/{value}" if is_tensor(value) else value
            if "random" not in value:
                return {key: saved(item) for key, item in value.items()}
            dataset = file.create_dataset(str(len(file)), data=draw(value))
            return f"{file.filename}:{dataset.name}"

        return Case(deck, folder, saved(step), sum(dataset.nbytes for dataset in file.values()))

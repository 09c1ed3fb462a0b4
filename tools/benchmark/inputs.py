"""Draws the random tensors of decks into files, and makes the checkpoints that they name by their class."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmark.case import ARITHMETICS, Case, Keys, is_tensor
from benchmark.catalog import Entry
from benchmark.process import CORES, call


def cluster(rows: np.ndarray, generator: np.random.Generator) -> None:
    """Makes them like real embeddings: classes about a common mean, a falling spectrum, and two outlying features."""
    classes, width = 300, rows.shape[1]
    common = np.random.default_rng(width)  # queries and train have the same classes
    spread = common.permutation(np.arange(1, width + 1, dtype=np.float32) ** -0.4)
    centres = (2 * common.standard_normal((classes, width)) + common.standard_normal(width)) * spread
    centres[:, :2] += 4
    rows *= spread
    rows += centres.astype(np.float32)[generator.integers(classes, size=len(rows))]


def draw(form: Keys, variant: str, is_train: bool) -> np.ndarray:
    generator = np.random.default_rng(form.get("seed", 0))
    sample = generator.standard_normal if form["random"] == "normal" else generator.random
    values = sample(tuple(form["shape"]), dtype=np.float32)
    if variant == "clustered":
        cluster(values, generator)
    if variant == "repeated" and is_train:
        values = values[generator.integers(256, size=len(values))]
    if form.get("normalize"):
        values /= np.sqrt(np.square(values).sum(axis=-1, keepdims=True))
    return values


def save_inputs(entry: Entry, folder: Path) -> tuple[Keys, int]:
    """Returns the step that reads them, and how many values they are."""
    (step,) = tomllib.loads(entry.deck.read_text())["step"]
    if "checkpoint" in step:
        family, step["checkpoint"] = step["checkpoint"], str(folder / entry.name)
        maker = ["benchmark.peers.magi"] if family == "ViTVAE" else ["benchmark.peers.checkpoint", family]
        call([sys.executable, "-m", *maker, step["checkpoint"]], {})
    with h5py.File(folder / f"{entry.name}.inputs.h5", "w") as file:

        def saved(value: Any) -> Any:
            if isinstance(value, list):
                return [saved(item) for item in value]
            if not isinstance(value, dict):
                return f"{entry.deck.parent}/{value}" if is_tensor(value) else value
            if "random" not in value:
                return {key: saved(item) for key, item in value.items()}
            dataset = file.create_dataset(str(len(file)), data=draw(value, entry.variant, value is step.get("train")))
            return f"{file.filename}:{dataset.name}"

        return saved(step), sum(dataset.size for dataset in file.values())


def prepare(entries: list[Entry], folder: Path) -> list[Case]:
    """Entries that differ only in their arithmetic share one file."""
    sources = {entry: Entry(entry.deck) if entry.variant in ARITHMETICS else entry for entry in entries}
    with ThreadPoolExecutor(CORES) as threads:
        drawn = {source: threads.submit(save_inputs, source, folder) for source in set(sources.values())}
    cases = []
    for entry, source in sources.items():
        step, count = drawn[source].result()
        arithmetic = entry.variant if entry.variant in ARITHMETICS else "float32"
        cases.append(Case(entry.name, step, arithmetic, count * (2 if arithmetic == "bfloat16" else 4)))
    return cases

"""Runs shardops on cases."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from benchmark.case import Case, Results
from benchmark.process import call

# Open MPI would refuse root, and would bind ranks to cores that the benchmark was not given.
LAUNCH_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMP_PROC_BIND": "false",
}


class Layout(NamedTuple):
    ranks: int
    threads: int

    def __str__(self) -> str:
        return f"{self.ranks} x {self.threads}"


ONE_CORE = Layout(ranks=1, threads=1)
TWO_RANKS = Layout(ranks=2, threads=1)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    flops: float
    output_bytes: int


def outputs_of(step: h5py.Group) -> dict[str, h5py.Dataset]:
    return {name: dataset for name, dataset in step.items() if name != "rank_loss" and not dataset.is_scale}


def timing_of(step: h5py.Group) -> Timing:
    # Not nbytes, as h5py widens bfloat16.
    stored = sum(dataset.size * dataset.id.get_type().get_size() for dataset in outputs_of(step).values())
    return Timing(
        float(step.attrs["seconds"].min()), int(step.attrs["peak_bytes"]), float(step.attrs["flops"]), int(stored)
    )


def read_results(output: Path, case: Case) -> Results:
    with h5py.File(output) as file:
        return {name: np.asarray(dataset[()]) for name, dataset in outputs_of(file[case.name]).items()}


def inline_toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(inline_toml(item) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {inline_toml(item)}' for key, item in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


class Program:
    def __init__(self, path: Path) -> None:
        self.path = str(path.resolve())
        lines = call([self.path, "info"], LAUNCH_ENVIRONMENT).splitlines()
        self.info = {key: value.strip() for key, _, value in (line.partition(" ") for line in lines)}

    @property
    def on_gpu(self) -> bool:
        return self.info["backend"].lower().startswith(("cuda", "hip"))

    def run(self, cases: list[Case], layout: Layout, repeat: int, output: Path) -> list[Timing]:
        """Runs cases of one arithmetic as one deck. Their results stay in `output`."""
        arithmetic = cases[0].arithmetic
        settings = {"output": str(output), "warmup": 1, "repeat": repeat}
        settings |= {"tf32": True} if arithmetic == "tf32" else {"precision": arithmetic}
        steps = [case.step | {"name": case.name} for case in cases]
        deck = output.with_suffix(".toml")
        deck.write_text(f"run = {inline_toml(settings)}\nstep = {inline_toml(steps)}\n")
        launcher = ["mpirun", "-n", str(layout.ranks)] if layout.ranks > 1 else []
        call([*launcher, self.path, "run", str(deck)], LAUNCH_ENVIRONMENT | {"OMP_NUM_THREADS": str(layout.threads)})
        with h5py.File(output) as file:
            return [timing_of(file[case.name]) for case in cases]

"""Runs shardops on a case."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py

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


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    flops: float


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

    def run(self, case: Case, layout: Layout, repeat: int) -> tuple[Timing, Results]:
        name = case.step.get("name", case.step["op"])
        output = case.folder / "output.h5"
        command = [self.path, "run", str(case.deck), f"run.output={output}", f"run.repeat={repeat}"]
        command += [
            f"{name}.{key}={inline_toml(value)}" for key, value in case.step.items() if key not in ("op", "name")
        ]
        if layout.ranks > 1:
            command = ["mpirun", "-n", str(layout.ranks), *command]
        call(command, LAUNCH_ENVIRONMENT | {"OMP_NUM_THREADS": str(layout.threads)})
        with h5py.File(output) as file:
            step = file[name]
            timing = Timing(
                float(step.attrs["seconds"].min()), int(step.attrs["peak_bytes"]), float(step.attrs["flops"])
            )
            results = {key: dataset[()] for key, dataset in step.items() if key != "rank_loss"}
        output.unlink()
        return timing, results

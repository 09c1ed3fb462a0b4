"""Sets up, times and checks peers. It runs in processes of its own, so that no other library's threads are about."""

import contextlib
import importlib
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.case import BenchError, Case, Results, is_tensor, read_tensor
from benchmark.check import require_agreement
from benchmark.peers import Peer, Work
from benchmark.process import CORES
from benchmark.program import read_results

ENOUGH_SECONDS = {"cpu": 4, "cuda": 0.5}


@dataclass(frozen=True)
class Job:
    case: Case
    peers: list[Peer]
    device: str
    repeat: int
    output: Path | None = None
    """The file with the results of shardops, if there are any to check."""


@dataclass
class Outcome:
    peer: Peer
    seconds: float = 0
    difference: float = 0
    disagreement: str = ""
    excuse: str = ""
    """Why it could not be run."""


def loaded(value: Any, convert: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(value, dict):
        return {key: loaded(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [loaded(item, convert) for item in value]
    return convert(read_tensor(value)) if is_tensor(value) else value


def start_gpu() -> str:
    """Returns its name."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the other cores have workers of their own
    import torch

    if not torch.cuda.is_available():
        raise BenchError("this PyTorch cannot use the GPU")
    importlib.import_module("torch._inductor.compile_fx")
    torch._dynamo.config.recompile_limit = 256
    return torch.cuda.get_device_name()


class Session:
    """One job's tensors and peers."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.on_gpu = job.device != "cpu"
        # On a host FAISS and NumPy run without PyTorch's threads.
        uses_torch = self.on_gpu or any(peer.library not in ("faiss", "numpy") for peer in job.peers)
        self.torch: Any = importlib.import_module("torch") if uses_torch else None
        self.steps: dict[bool, Any] = {}
        self.works: dict[Peer, Work] = {}
        self.ours: Results = {}

    def configure(self, alone: bool) -> None:
        warnings.simplefilter("ignore")
        if torch := self.torch:
            torch.set_num_threads(max(CORES // 4, 1) if self.on_gpu else CORES)  # workers share the cores
            torch.set_grad_enabled(False)
            backends = torch.backends
            backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = self.job.case.arithmetic == "tf32"
            # cuDNN must not choose its algorithms on a busy GPU. PyTorch keeps the deterministic choices apart.
            backends.cudnn.benchmark, backends.cudnn.deterministic = alone, not alone

    def tensor(self, array: np.ndarray) -> Any:
        array = array if array.dtype.kind == "f" else array.astype(np.int64)
        return self.torch.from_numpy(array).to(self.job.device) if self.torch else array

    def work(self, peer: Peer) -> Work:
        def operand(array: np.ndarray) -> Any:
            if self.job.case.arithmetic != "bfloat16":
                return self.tensor(array)
            rounded = self.tensor(array).bfloat16()
            return rounded.float() if peer.widened else rounded

        def compiled(function: Any) -> Any:
            return self.torch.compile(function, dynamic=False) if peer.compiled else function

        if peer.widened not in self.steps:
            self.steps[peer.widened] = loaded(self.job.case.step, operand)
        if peer not in self.works:
            module, function = peer.function.split(".")
            set_up = getattr(importlib.import_module(f"benchmark.peers.{module}"), function)
            self.works[peer] = set_up(self.steps[peer.widened] | {"device": self.job.device, "compile": compiled})
        return self.works[peer]

    def seconds_of(self, work: Work) -> float:
        wait = self.torch.cuda.synchronize if self.on_gpu else lambda: None
        wait()
        start = time.perf_counter()
        work()
        wait()
        return time.perf_counter() - start

    def check(self, theirs: Results, outcome: Outcome) -> None:
        case, output = self.job.case, self.job.output
        if output is None:
            return
        self.ours = self.ours or {name: self.tensor(array) for name, array in read_results(output, case).items()}
        if self.torch:
            theirs = {name: value.float() if value.is_floating_point() else value for name, value in theirs.items()}
        try:
            outcome.difference = require_agreement(case, self.ours, theirs, f"shardops and {outcome.peer.label}")
        except BenchError as error:
            outcome.disagreement = str(error)

    def race(self, peer: Peer) -> Outcome:
        outcome = Outcome(peer)
        try:
            work = self.work(peer)
            self.check(work(), outcome)
            times: list[float] = []
            while len(times) < self.job.repeat and sum(times) < ENOUGH_SECONDS[self.job.device]:
                times.append(self.seconds_of(work))
            outcome.seconds = min(times)
        except Exception as error:  # whatever the peer's library raises
            outcome.excuse = " ".join(str(error).split())[:300] or repr(error)
        return outcome


waiting: dict[str, Session] = {}


def set_up(job: Job) -> None:
    """Does the slow part of a GPU job, while other processes do the same."""
    session = waiting[job.case.name] = Session(job)
    session.configure(alone=False)
    for peer in job.peers:
        with contextlib.suppress(Exception):  # `race` tries again, with the GPU's memory to itself, and reports
            work = session.work(peer)
            if peer.compiled:
                work()
    session.torch.cuda.empty_cache()


def race(job: Job) -> list[Outcome]:
    session = waiting.pop(job.case.name, None) or Session(job)
    session.configure(alone=True)
    outcomes = [session.race(peer) for peer in job.peers]
    if session.on_gpu:
        release = session.torch.cuda.empty_cache
        del session
        release()
    return outcomes

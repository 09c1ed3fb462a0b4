"""What the machine can do at best: a square GEMM of `side`, and a copy of `bytes`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmark.case import Keys
from benchmark.peers import Work
from benchmark.process import CORES


def without_results(action: Callable[[], object]) -> Work:
    def work() -> dict[str, np.ndarray]:
        action()
        return {}

    return work


def numpy_gemm(job: Keys) -> Work:
    a, b, c = np.random.default_rng(0).standard_normal((3, job["side"], job["side"]), dtype=np.float32)
    return without_results(lambda: np.matmul(a, b.T, out=c))


def torch_gemm(job: Keys) -> Work:
    import torch

    a, b, c = torch.randn(3, job["side"], job["side"], device=job["device"], dtype=getattr(torch, job["type"]))
    return without_results(lambda: torch.mm(a, b.T, out=c))


def numpy_copy(job: Keys) -> Work:
    sources, targets = np.ones((2, CORES, job["bytes"] // CORES), dtype=np.uint8)
    threads = ThreadPoolExecutor(CORES)
    return without_results(lambda: list(threads.map(np.copyto, targets, sources)))


def torch_copy(job: Keys) -> Work:
    import torch

    source, target = torch.ones(2, job["bytes"] // 4, device=job["device"])
    return without_results(lambda: target.copy_(source))

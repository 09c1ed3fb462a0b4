"""Times one peer, in a process of its own so that no other library's threads are about."""

import importlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmark.case import Keys, is_tensor, read_tensor
from benchmark.peers import Peer, Work

ENOUGH_SECONDS = 4


def loaded(value: Any, convert: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(value, dict):
        return {key: loaded(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [loaded(item, convert) for item in value]
    return convert(read_tensor(value)) if is_tensor(value) else value


def set_up_torch(device: str) -> Callable[[np.ndarray], Any]:
    import torch

    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("this PyTorch cannot use the GPU")
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    torch.set_grad_enabled(False)
    # shardops never lowers float32 to TF32 either.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return lambda array: torch.from_numpy(array if array.dtype.kind == "f" else array.astype(np.int64)).to(device)


def to_numpy(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    return (value.detach().float() if value.is_floating_point() else value).cpu().numpy()


def seconds_of(work: Work, on_gpu: bool) -> float:
    wait = importlib.import_module("torch").cuda.synchronize if on_gpu else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def time_peer(peer: Peer, step: Keys, device: str, repeat: int, output: str) -> None:
    warnings.simplefilter("ignore")
    convert = set_up_torch(device) if peer.library.startswith("torch") else np.asarray
    module, function = peer.function.split(".")
    set_up = getattr(importlib.import_module(f"benchmark.peers.{module}"), function)
    work = set_up(loaded(step, convert) | {"device": device})
    results: dict[str, Any] = {name: to_numpy(value) for name, value in work().items()}
    times: list[float] = []
    while len(times) < repeat and sum(times) < ENOUGH_SECONDS:
        times.append(seconds_of(work, device != "cpu"))
    np.savez(output, seconds=min(times), **results)


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    time_peer(Peer(**request.pop("peer")), **request)

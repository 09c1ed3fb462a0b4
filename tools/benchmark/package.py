"""tools/bench --package: what a call through shardops.torch adds to the program's time, and a whole training step."""

import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import torch
import torch_harmonics

import shardops.torch as ops
from benchmark.case import Keys
from benchmark.catalog import DECKS, Entry
from benchmark.inputs import prepare
from benchmark.measure import THREADED, host_name
from benchmark.peers.worker import loaded
from benchmark.program import Program, outputs_of

CASES = ("siglip-gradients", "knn-128k", "disco-half-deg", "conv3d-256", "tiled-720p")
ROOT = DECKS.parents[1]


def best_seconds(work: Callable[[], Any], repeat: int = 5, calls: int = 1) -> float:
    times = []
    for _ in range(1 + repeat):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        times.append((time.perf_counter() - start) / calls)
    return min(times[1:])


def call_for(step: Keys) -> Callable[[], Any]:
    match step["op"]:
        case "siglip_loss":
            features = step["image"].requires_grad_(), step["text"].requires_grad_()
            logits = step["logit_scale"], step.get("logit_bias", 0.0)
            return lambda: torch.autograd.grad(ops.siglip_loss(*features, *logits), features)
        case "knn":
            labels = torch.arange(len(step["train"]))
            return lambda: ops.knn(step["queries"], step["train"].T, labels, step["k"])
        case "conv3d":
            return lambda: ops.conv3d(step["x"], step["weight"], step.get("bias"), 1, step.get("padding", 0))
        case "disco_conv":
            x, filters = step["x"], (step["kernel_shape"], step["basis"], step["norm"])
            sides = x.shape[1], len(step["weight"]), x.shape[2:], x.shape[2:]
            layer = ops.DiscreteContinuousConvS2(*sides, *filters, theta_cutoff=step["theta_cutoff"])
            return lambda: layer.requires_grad_(False)(x)
    overlaps = step["spatial_overlap"], step.get("temporal_overlap", 0)
    frames, height, width = step["tile"]
    factors = step["spatial_upsample"], step["temporal_upsample"]
    return lambda: ops.tiled_decode(step["z"], frames, height, width, *overlaps, *factors)


def overhead_row(program: Program, name: str) -> str:
    with tempfile.TemporaryDirectory(prefix="shardops-bench-") as folder:
        (case,), output = prepare([Entry(DECKS / f"{name}.toml")], Path(folder)), Path(folder, "out.h5")
        (timing,) = program.run([case], THREADED, 5, output)
        with h5py.File(output) as file:
            setup = float(file[name].attrs["setup_seconds"]) if case.step["op"] == "knn" else 0
            sizes = [each.size * each.id.get_type().get_size() for each in outputs_of(file[name]).values()]
        ours = best_seconds(call_for(loaded(case.step, torch.from_numpy)))
    allocation = best_seconds(lambda: [torch.zeros(size, dtype=torch.uint8) for size in sizes])
    times = " | ".join(f"{1e3 * seconds:.1f} ms" for seconds in (timing.seconds, allocation + setup, ours))
    return f"| {name} | {times} | {ours / (timing.seconds + allocation + setup):.2f} |"


def tiny_calls() -> dict[str, Callable[[], Any]]:
    image, text = torch.randn(2, 8, 16)
    volume, field, labels = torch.randn(1, 3, 3, 4, 4), torch.randn(1, 2, 5, 8), torch.arange(8)
    conv, disco = ops.Conv3d(3, 2, 3, padding=1), ops.DiscreteContinuousConvS2(2, 2, (5, 8), (5, 8), 3)
    return {
        "siglip_loss": lambda: ops.siglip_loss(image, text, 1.0),
        "knn": lambda: ops.knn(image, text.T, labels, 2),
        "DiscreteContinuousConvS2": lambda: disco(field),
        "Conv3d": lambda: conv(volume),
        "tiled_decode": lambda: ops.tiled_decode(volume, 2, 2, 2, 0, 0, 2, 2),
    }


def training_step_seconds(layers: Any) -> float:
    example = runpy.run_path(str(ROOT / "docs/example/train_winds.py"))
    steps = example["losses"](example["make_network"](layers), example["read_winds"](ROOT / "inputs/data/winds.h5"), 99)
    return best_seconds(lambda: next(steps))


def main() -> None:
    program = Program(Path(sys.argv[1]))
    print("| case | the program | new outputs, and k-NN's plan | through shardops.torch | over their sum |")
    print("| --- | --- | --- | --- | --- |")
    for name in CASES:
        print(overhead_row(program, name), flush=True)
    tiny = (f"{name} {1e6 * best_seconds(work, calls=200):.0f} µs" for name, work in tiny_calls().items())
    print(f"\nTiny calls: {', '.join(tiny)}.")
    ours, theirs = training_step_seconds(ops), training_step_seconds(torch_harmonics)
    print(
        f"A training step: {1e3 * ours:.0f} ms, and {1e3 * theirs:.0f} ms with torch-harmonics ({theirs / ours:.1f}x)."
    )
    print(f"On {host_name()}, {program.info['simd']}; torch {torch.__version__}.")


if __name__ == "__main__":
    main()

"""Holds one implementation's results against another's. Tensors on a GPU are compared there."""

import math
from typing import Any

from benchmark.case import BenchError, Case, Results

BOUNDS = {"float32": 3e-5, "tf32": 2e-3, "bfloat16": 1e-2}
DECODER_BOUNDS = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 3e-2}
"""A decoder's layers add up their errors."""
ROUNDED_VIDEO_BOUND = 5e-4
"""One value in a hundred may round to the next bfloat16."""
SWAPPED_IDS_BOUND = 0.01
"""Rounding swaps neighbours whose scores nearly tie."""


def relative_error(got: Any, want: Any) -> float:
    return math.sqrt(float(((got - want) ** 2).sum() / (want**2).sum()))


def error_and_bound(case: Case, name: str, got: Any, want: Any) -> tuple[float, float]:
    if name == "ids":
        return float((got != want).sum()) / math.prod(want.shape), SWAPPED_IDS_BOUND
    if name == "scores":  # no side rounds anything but the inputs
        return relative_error(got, want), BOUNDS["float32"]
    if name != "video":
        return relative_error(got, want), BOUNDS[case.arithmetic]
    rounded = case.step.get("output_type") != "float32"
    return relative_error(got, want), ROUNDED_VIDEO_BOUND if rounded else DECODER_BOUNDS[case.arithmetic]


def require_agreement(case: Case, got: Results, want: Results, who: str) -> float:
    """Every result in `want` must be matched. Returns the largest relative L2 difference between reals."""
    largest = 0.0
    for name, wanted in want.items():
        if name == "ids" and case.name.endswith("-repeated"):  # the peers leave the order of ties open
            continue
        shapes = tuple(got[name].shape), tuple(wanted.shape)
        if shapes[0] != shapes[1]:
            raise BenchError(f"{who} disagree on the shape of {name}: {shapes[0]} and {shapes[1]}")
        error, bound = error_and_bound(case, name, got[name], wanted)
        if not error <= bound:
            raise BenchError(f"{who} disagree on {name}: by {error:.2g}, where {bound:g} is allowed")
        if name != "ids":
            largest = max(largest, error)
    return largest

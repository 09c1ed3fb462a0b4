"""Holds one implementation's results against another's."""

import numpy as np

from benchmark.case import BenchError, Keys, Results


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    difference = np.square(got - want, dtype=np.float64).sum()
    return float(np.sqrt(difference / np.square(want, dtype=np.float64).sum()))


def error_and_bound(step: Keys, name: str, got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    if name == "ids":
        return float(np.mean(got != want)), 0.01  # rounding swaps neighbours whose scores nearly tie
    if name != "video":
        return relative_error(got, want), 3e-5
    if step.get("output_type") == "float32":
        return relative_error(got, want), 1e-4  # a decoder's layers add up their errors
    return relative_error(got, want), 5e-4  # one value in a hundred may round to the next bfloat16


def require_agreement(step: Keys, got: Results, want: Results, who: str) -> None:
    """Every result in `want` must be matched."""
    for name, wanted in want.items():
        if got[name].shape != wanted.shape:
            raise BenchError(f"{who} disagree on the shape of {name}: {got[name].shape} and {wanted.shape}")
        error, bound = error_and_bound(step, name, got[name], wanted)
        if not error <= bound:
            raise BenchError(f"{who} disagree on {name}: by {error:.2g}, where {bound:g} is allowed")

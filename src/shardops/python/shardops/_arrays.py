"""A deck's step as a function on NumPy arrays."""

import inspect
import json
import os
import re
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from shardops import _core
from shardops._calls import agree, checksum, turn
from shardops._schemas import OPERATORS, RUN_KEYS, docstring_of, parameters_of


class Outputs(SimpleNamespace):
    """A step's outputs as NumPy arrays, and `algorithm`, which says what ran."""


def to_bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """To the nearest, with ties to even."""
    wide = np.asarray(values, np.float32, order="C")
    bits = wide.view(np.uint32)
    return np.where(np.isnan(wide), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def converted(name: str, array: np.ndarray, element: _core.Element) -> np.ndarray:
    """The array itself, if it is contiguous and of that type."""
    if element == _core.Element.bfloat16:
        return to_bfloat16_bits(array)
    with np.errstate(invalid="ignore"):
        result = np.require(array, element.name, ["C", "A"])
    if element == _core.Element.int64 and result.dtype != array.dtype and not np.array_equal(result, array):
        raise ValueError(f"{name} must hold whole numbers that fit 64 bits")
    return result


class Deck:
    """The text of a step, and the arrays that it names."""

    def __init__(self, schema: _core.Schema, keys: dict[str, Any]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.names: dict[str, str] = {}
        run = {name: keys.pop(name, None) for name in RUN_KEYS}
        step = self.table({"op": schema.name, **keys}, schema.keys, "")
        first = next(iter(self.arrays.values()), None)
        if run["precision"] is None and first is not None and first.dtype.name in ("float64", "bfloat16"):
            run["precision"] = first.dtype.name if keys.get("checkpoint") is None else None
        self.text = f"run = {self.table(run, [], '')}\nstep = [{step}]\n"

    def table(self, values: Mapping[str, Any], keys: list[_core.Key], prefix: str) -> str:
        known = {key.name: key for key in keys}
        # In the schema's order, so that the first array is the step's main input.
        order = [*(name for name in known if name in values), *(name for name in values if name not in known)]
        given = [name for name in order if values[name] is not None]
        items = (f"{json.dumps(name)} = {self.value(values[name], known.get(name), prefix + name)}" for name in given)
        return "{" + ", ".join(items) + "}"

    def value(self, value: Any, key: _core.Key | None, path: str) -> str:
        if key and key.type == _core.Type.tensor:
            return self.array(value, path)
        if key and key.type == _core.Type.tables:
            if not all(isinstance(table, Mapping) for table in value):
                raise ValueError(f"{path} must be a list of dicts")
            keys = [each for kind in key.kinds for each in kind.keys]
            return "[" + ", ".join(self.table(table, keys, f"{path}[{i}].") for i, table in enumerate(value)) + "]"
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | range):
            return "[" + ", ".join(self.value(item, None, path) for item in value) + "]"
        if isinstance(value, bool | str | os.PathLike):
            return json.dumps(os.fspath(value) if isinstance(value, os.PathLike) else value, ensure_ascii=False)
        if not isinstance(value, int | float):
            raise ValueError(f"{path} cannot be a {type(value).__name__}")
        return repr(value)

    def array(self, value: Any, path: str) -> str:
        if np.ma.is_masked(value):
            value = value.astype(np.result_type(value.dtype, np.float32)).filled(np.nan)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise ValueError(f"{path} must be an array of real numbers, and not of {array.dtype}")
        name = f"a{len(self.arrays)}"
        self.arrays[name], self.names[name] = array, path
        return f'"@arrays/{name}"'


def thread_count(comm: Any) -> int:
    """Ranks that nobody has given a count may share their cores, and take one each."""
    if given := re.match(r"[1-9]\d*", os.environ.get("OMP_NUM_THREADS", "")):
        return int(given[0])
    return 1 if comm is not None and comm.size > 1 else len(os.sched_getaffinity(0))


def run_step(schema: _core.Schema, comm: Any, keys: dict[str, Any]) -> Outputs:
    if comm is not None and not (hasattr(comm, "py2f") and comm):
        raise ValueError(f"comm must be an mpi4py communicator, and not {comm!r}")
    _core.enter(thread_count(comm), -1, 0)
    ranks = _core.Ranks() if comm is None else _core.Ranks(comm.py2f())
    fault, call = None, 0
    try:
        deck = Deck(schema, keys)
        shapes = {name: array.shape for name, array in deck.arrays.items()}
        step = _core.Step(ranks, deck.text, shapes)
        inputs = [converted(deck.names[name], deck.arrays[name], element) for name, element, _ in step.inputs]
        outputs = [np.empty(shape, element.name.replace("bfloat16", "uint16")) for _, element, shape in step.outputs]
        call = checksum((deck.text, shapes))
    except (ValueError, TypeError, MemoryError) as error:
        fault = ValueError(re.sub(r"^call:\d+: ", "", str(error)))
    if len(set(agree([ranks], fault, call))) > 1:
        raise ValueError("the ranks of comm differ in their keys or shapes: each must give the whole arrays")
    for warning in step.warnings if ranks.rank == 0 else ():
        warnings.warn(warning, stacklevel=3)
    algorithm = step.run([array.ctypes.data for array in inputs], [array.ctypes.data for array in outputs])
    # NumPy has no bfloat16, and float32 holds every one.
    widened = [
        (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array for array in outputs
    ]
    return Outputs(
        **{name: array for (name, _, _), array in zip(step.outputs, widened, strict=True)}, algorithm=algorithm
    )


def function_for(operator: str) -> Callable[..., Outputs]:
    schema = OPERATORS[operator]

    def function(*, comm: Any = None, **keys: Any) -> Outputs:
        with turn:
            return run_step(schema, comm, keys)

    function.__name__ = function.__qualname__ = operator
    function.__module__ = "shardops"
    function.__doc__ = docstring_of(schema)
    function.__dict__["__signature__"] = inspect.Signature(list(parameters_of(schema)), return_annotation=Outputs)
    return function

"""Signatures, docstrings and type stubs, from the schemas of the decks."""

import inspect
import json
import textwrap
from collections.abc import Iterator

from shardops import _core

*_operators, _run = _core.schemas()
OPERATORS = {schema.name: schema for schema in _operators}
RUN_KEYS = {key.name: key for key in _run.keys if key.name in ("precision", "kernel", "tf32", "workspace")}

ANNOTATIONS = {
    _core.Type.flag: "bool",
    _core.Type.integer: "int",
    _core.Type.real: "float",
    _core.Type.folder: "str | PathLike[str]",
    _core.Type.integers: "Sequence[int]",
    _core.Type.size: "str | int",
    _core.Type.tensor: "ArrayLike",
    _core.Type.tables: "Sequence[Mapping[str, Any]]",
}
PRECISION_DEFAULT = "float64 if the first array is, and else float32"


def choice(operator: str, name: str, value: str) -> int:
    """The place of a value among the choices of a key, in any spelling that a deck takes."""
    (choices,) = (key.choices for key in OPERATORS[operator].keys if key.name == name)
    spelled = value.lower().replace(" ", "_").replace("-", "_")
    if spelled not in choices:
        raise ValueError(f"{name} = {value!r} is not one of {', '.join(choices)}")
    return choices.index(spelled)


def parameters_of(schema: _core.Schema) -> Iterator[inspect.Parameter]:
    for key in [*schema.keys, *RUN_KEYS.values()]:
        annotation = ("int | " if key.takes_single else "") + ANNOTATIONS.get(key.type, "str")
        default = json.loads(key.fallback) if key.fallback and key.name != "precision" else None
        if key.default_in_words == "required":
            default = inspect.Parameter.empty
        elif default is None:
            annotation += " | None"
        yield inspect.Parameter(key.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    yield inspect.Parameter("comm", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="Any")


def docstring_of(schema: _core.Schema) -> str:
    def entry(name: str, text: str) -> str:
        return textwrap.fill(f"{name}: {text}", 110, initial_indent="    ", subsequent_indent="        ")

    lines = [textwrap.fill(schema.meaning[0].upper() + schema.meaning[1:].rstrip(".") + ".", 110), "", "Args:"]
    for key in [*schema.keys, *RUN_KEYS.values()]:
        default = PRECISION_DEFAULT if key.name == "precision" else key.default_in_words
        lines.append(entry(key.name, f"{key.meaning} ({key.type_in_words}; {default})"))
    lines.append(
        entry("comm", "an mpi4py communicator, whose ranks all give the whole arrays and get the whole outputs")
    )
    return "\n".join([*lines, "", "Raises:", entry("ValueError", "for bad input, on every rank")])


def stub() -> str:
    lines = [
        "# Made by: python -c 'import shardops; print(shardops._schemas.stub())'",
        "",
        "from collections.abc import Mapping, Sequence",
        "from os import PathLike",
        "from typing import Any",
        "",
        "from numpy.typing import ArrayLike",
        "",
        "from shardops._arrays import Outputs as Outputs",
        "",
        "__version__: str",
    ]
    for name, schema in OPERATORS.items():
        lines += ["", f"def {name}(", "    *,"]
        for parameter in parameters_of(schema):
            default = "" if parameter.default is parameter.empty else " = ..."
            lines.append(f"    {parameter.name}: {parameter.annotation}{default},")
        lines += [") -> Outputs:", textwrap.indent(f'"""{docstring_of(schema)}\n"""', "    ")]
    return "\n".join(lines)

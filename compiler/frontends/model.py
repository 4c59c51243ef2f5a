"""What a front end hands to compile().

A front end is a module with one function, `open_model(source, example_inputs, constants,
dynamic_shapes)`. It takes a framework's object or a `Source`, and the three options as the user
gave them, and returns a `Model`. Opening is cheap. The costly work is in `Model.lower`, which is
not called if the cache knows the model's identity.

One that needs the options to write IR has them read by `read_arguments` and `read_dims` in
`options`. `Dim.declare` then gives a size for a type.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import CompileError
from ...isolation import isolated
from ..executable import Seeding
from ..strides import Strides

if TYPE_CHECKING:
    from .source import Source


@dataclass(frozen=True)
class Imported:
    """A model as MLIR. Past `weights`, positions count only the arguments that the user sees."""

    source: Source
    weights: Mapping[int, Any] = field(default_factory=dict)
    """Arrays for some of the function's arguments, which become constants and are then gone."""
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    input_layouts: Mapping[int, Sequence[int] | Strides] = field(default_factory=dict)
    output_layouts: Mapping[int, Sequence[int] | Strides] = field(default_factory=dict)
    """The user's options prevail over these layouts, and these over the examples'."""
    size_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """What the model calls each size of an argument, such as "2*b", or "" if it has no name."""
    donate: Sequence[int] = ()
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Its own custom calls, registered while they live. A model that has any is not cached."""
    is_sized: bool = False
    """Whether the arguments' types already say which sizes are fixed and which are symbolic, so
    that neither the examples' shapes nor `dynamic_shapes` are applied to them again."""
    seeding: Seeding | None = None
    """If it is random: its last argument, which has no name here, is then an i64 seed."""


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int | None, ...]
    """None stands for a dynamic size."""
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        sizes = "x".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {sizes or 'scalar'} {self.dtype}"


@dataclass(frozen=True)
class Signature:
    arguments: list[Argument]
    result_names: list[str]

    @property
    def argument_names(self) -> list[str]:
        return [argument.name for argument in self.arguments]


@dataclass(frozen=True)
class Model:
    lower: Callable[[], Imported]
    identity: object = None
    """All that `lower` depends on besides ongrain's code and compile()'s options, such as a file's
    bytes and a framework's version: strings, numbers, bytes and arrays, in tuples, lists and
    dictionaries. With None, the model is lowered first and the cache is keyed by the result.
    Of the example inputs, only shapes, types, strides and devices are in the key."""
    examples: Sequence[Any] | Mapping[int, Any] | None = None
    """Stands in for the user's example inputs: an item or None for each argument."""
    signature: Signature | Callable[[], Signature] | None = None
    """Spares the commands a lowering, where the names and shapes can be read without one. It may
    be a function that finds them, if that is costly."""


def import_framework(module: str, extra: str) -> ModuleType:
    """Imports a module of an optional dependency, or says how to install it."""
    try:
        return isolated(importlib.import_module, module)
    except ImportError as failure:
        raise CompileError(
            f"this model needs {module.partition('.')[0]}, which cannot be imported: {failure}",
            hint=f"in a clone of ongrain, run: pip install '.[{extra}]'",
        ) from None

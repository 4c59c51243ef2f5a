"""A graph with its inputs and NumPy's results, and the data that cases are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from string import Template
from typing import Any

import ml_dtypes
import numpy as np

from ..arrays import Array

Shape = Sequence[int]

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "i1": np.dtype(bool),
    "ui8": np.dtype(np.uint8),
    "i4": np.dtype(ml_dtypes.int4),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}
_ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
_PERIODS = {1: 127, 2: 32749}
"""Primes, so that no stride brings an index back to the same value."""


@dataclass(frozen=True)
class Case:
    body: str
    """MLIR. `%x` is the argument or result of that name, and `$x` is its type."""
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    ulps: int = 0
    slack: float = 0
    """A result may be off by so many units in its last place, and by this much more."""
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def source(self) -> str:
        arrays = {**self.inputs, **self.expected}
        types = {name: tensor(a.shape, _ELEMENTS[a.dtype]) for name, a in arrays.items()}
        arguments = ", ".join(f"%{name}: ${name}" for name in self.inputs)
        values, results = (", ".join(sigil + name for name in self.expected) for sigil in "%$")
        lines = [*self.body.strip().splitlines(), f"return {values} : {results}"]
        body = "".join(f"  {line.strip()}\n" for line in lines)
        text = f"func.func @main({arguments}) -> ({results}) {{\n{body}}}\n"
        return Template(text).substitute(types)


def tensor(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def indices(shape: Shape, element: str) -> Array:
    """Each element is its own position, or as much of it as fits: a wrong one tells its origin."""
    dtype, size = DTYPES[element], prod(shape)
    return np.resize(np.arange(min(size, _PERIODS.get(dtype.itemsize, size)), dtype=dtype), shape)


def integers(shape: Shape, element: str, low: int, high: int, seed: int = 0) -> Array:
    """Random whole numbers. Their sums are exact in any order, so one wrong term shows."""
    values = np.random.default_rng(seed).integers(low, high, shape, np.int32, endpoint=True)
    return values.astype(DTYPES[element])


def normal(shape: Shape, element: str = "f32", seed: int = 0) -> Array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return values.astype(DTYPES[element], copy=False)

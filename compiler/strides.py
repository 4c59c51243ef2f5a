"""A layout given as strides."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import index
from typing import Any

from ..dialects.algebra.size import is_symbolic
from ..errors import CompileError
from .dims import Dim


@dataclass(frozen=True, init=False)
class Strides:
    """How many elements apart neighbours lie, for each dimension, as `tensor.stride()` in PyTorch.

    `Strides(1, 8)` and `Strides((1, 8))` are the same: a column-major matrix of up to 8 rows.
    A stride may be a `Dim`. One that is in no shape is whatever each call's array has.
    """

    elements: tuple[Any, ...]

    def __init__(self, *strides: int | Dim | Iterable[int | Dim]) -> None:
        is_listed = len(strides) == 1 and isinstance(strides[0], Iterable)
        given: Any = strides[0] if is_listed else strides
        try:
            elements = tuple(n if isinstance(n, Dim) or is_symbolic(n) else index(n) for n in given)
        except TypeError:
            hint = "count elements, one integer for each dimension, as in Strides(1, 8)"
            raise CompileError(f"{given!r} are not strides", hint=hint) from None
        object.__setattr__(self, "elements", elements)

    def __repr__(self) -> str:
        return f"Strides({', '.join(map(str, self.elements))})"

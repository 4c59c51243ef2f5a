"""A layout given as strides."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import index
from typing import Any

from ..errors import CompileError


@dataclass(frozen=True, init=False)
class Strides:
    """How many elements apart neighbours lie, for each dimension, as `tensor.stride()` in PyTorch.

    `Strides(1, 8)` and `Strides((1, 8))` are the same: a column-major matrix of up to 8 rows.
    """

    elements: tuple[int, ...]

    def __init__(self, *strides: int | Iterable[int]) -> None:
        is_listed = len(strides) == 1 and isinstance(strides[0], Iterable)
        given: Any = strides[0] if is_listed else strides
        try:
            elements = tuple(map(index, given))
        except TypeError:
            hint = "count elements, one integer for each dimension, as in Strides(1, 8)"
            raise CompileError(f"{given!r} are not strides", hint=hint) from None
        object.__setattr__(self, "elements", elements)

    def __repr__(self) -> str:
        return f"Strides({', '.join(map(str, self.elements))})"

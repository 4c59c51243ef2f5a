"""Sizes that no formula gives, since they follow from data. The program finds them as it runs.

A rule works out on tensors what its result's extents are, and only those become symbols. So no
symbol stands for a negative start, or for the -1 of a Reshape.
"""

from collections.abc import Iterable

from ....dialects.algebra.size import Size
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols
from ....passes.importing.found_sizes import find_size, places_where
from .tensor import BOOL, Tensor

Amount = Size | Tensor
"""A tensor is an int64 scalar."""


class Finder:
    def __init__(self, main: ir.Block) -> None:
        self.node = ""
        """The outermost that is being converted, as a message names it."""
        self._main = main
        self._places: dict[ir.Value, Tensor] = {}
        self._sources: dict[int, frozenset[str]] = {}

    def size(self, sources: frozenset[str], amount: Amount, what: str, usual: int) -> Size:
        if not isinstance(amount, Tensor):
            return amount
        size = find_size(amount.value, "length", f"{what} of {self.node}", usual)
        self._note(sources)
        return size

    def places(self, sources: frozenset[str], x: Tensor) -> Tensor:
        """Exporters search one mask again for each tensor that it selects from. Once will do."""
        if (places := self._places.get(x.value)) is None:
            mask = (x if x.dtype == BOOL else x.differs(0)).reshape(x.size)
            places = Tensor(places_where(mask.value, f"the count of {self.node}"))
            self._note(sources)
            if ir.InsertionPoint.current.block == self._main:
                self._places[x.value] = places
        return places

    def sources_of(self, names: Iterable[str]) -> list[str]:
        """The inputs on whose data these symbols depend."""
        turns = map(current_symbols().found.get, names)
        return sorted({name for turn in turns for name in self._sources.get(turn or 0, ())})

    def _note(self, sources: frozenset[str]) -> None:
        self._sources.setdefault(max(current_symbols().found.values(), default=-1), sources)


def has_data(*amounts: Amount) -> bool:
    return any(isinstance(amount, Tensor) for amount in amounts)

"""Sizes that no formula gives, since they follow from data. The program finds them as it runs.

A rule works out on tensors what its result's extents are, and only those become symbols. So no
symbol stands for a negative start, or for the -1 of a Reshape.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ....dialects.algebra.size import Size
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols
from ....passes.importing.found_sizes import find_size, places_where
from .tensor import BOOL, INDEX, Tensor

if TYPE_CHECKING:
    from .node import Node, Value

Amount = Size | Tensor
"""A tensor is an int64 scalar."""

_KEEP_ORDER = "Concat", "Reshape", "Squeeze", "Unsqueeze", "Cast"


class Finder:
    def __init__(self, main: ir.Block) -> None:
        self.node = ""
        """The outermost that is being converted, as a message names it."""
        self._main = main
        self._places: dict[ir.Value, Tensor] = {}
        self._sources: dict[int, frozenset[str]] = {}

    def size(self, node: Node, amount: Amount, what: str, usual: int) -> Size:
        if not isinstance(amount, Tensor):
            return amount
        size = find_size(amount.value, "length", f"{what} of {self.node}", usual)
        self._note(node)
        return size

    def places(self, node: Node, x: Tensor) -> Tensor:
        """Exporters search one mask again for each tensor that it selects from. Once will do."""
        if (places := self._places.get(x.value)) is None:
            mask = (x if x.dtype == BOOL else x.differs(0)).reshape(x.size)
            places = Tensor(places_where(mask.value, f"the count of {self.node}"))
            self._note(node)
            if ir.InsertionPoint.current.block == self._main:
                self._places[x.value] = places
        return places

    def sources_of(self, names: Iterable[str]) -> list[str]:
        """The inputs on whose data these symbols depend."""
        turns = map(current_symbols().found.get, names)
        return sorted({name for turn in turns for name in self._sources.get(turn or 0, ())})

    def _note(self, node: Node) -> None:
        """Where other inputs say what to do with the first, they decide the size."""
        first, *others = (value.sources for value in node.values if value)
        sources = frozenset().union(*others) or first
        self._sources.setdefault(max(current_symbols().found.values(), default=-1), sources)


def amounts_in(value: Value) -> list[Amount]:
    """Its elements. Those of a shape that is put together of sizes and of data are told apart."""
    amounts, pending = list[Amount](), [value]
    while pending:
        node, x = (value := pending.pop()).node, value.tensor
        name = node.proto.op_type if node else ""
        if value.has_formulas and (value.is_constant or not x.is_float):
            data = value.evaluate() if x.is_float else value.formulas()
            amounts += data.reshape(-1).tolist()
        elif node and name in _KEEP_ORDER and x.rank < 2 and x.dtype == node[0].dtype == INDEX:
            pending += map(node.value, reversed(range(len(node.values) if name == "Concat" else 1)))
        else:
            amounts += (x.reshape(x.size).at(0, n).astype(INDEX) for n in range(x.size))
    return amounts


def has_data(*amounts: Amount) -> bool:
    return any(isinstance(amount, Tensor) for amount in amounts)

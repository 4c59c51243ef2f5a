"""A program's sizes as straight-line arithmetic, which a call evaluates once.

The table is a list of integers: what the call measured, then some constants, then one value for
each row. A row applies an operation to two earlier values. With `n` measured, `384*n + 1` is:

    0  n      1  384      2  1      3  mul 0 1      4  add 3 2

Each subexpression has one row, so a model's repeated layers add none. c/sizes.c in `export`
evaluates the same rows.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ..dialects.algebra.size import (
    Size,
    Symbol,
    Variable,
    is_symbolic,
    terms_of,
)

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}
"""c/sizes.c numbers them in this order. No divisor is below 1."""


class _Measure(NamedTuple):
    number: int


class _Row(NamedTuple):
    operation: str
    left: int
    right: int


class SizeTable:
    def __init__(
        self, measures: Sequence[Symbol], definitions: Mapping[Symbol, Size], sizes: Iterable[Size]
    ) -> None:
        """Each symbol of the sizes is measured, or defined by those that are."""
        builder = _Builder(measures, definitions)
        nodes = {size: builder.node_of(size) for size in sizes}
        entries = list(builder.nodes)
        kinds = [_Measure, int, _Row]
        order = sorted(range(len(entries)), key=lambda node: kinds.index(type(entries[node])))
        places = {node: place for place, node in enumerate(order)}
        self.positions = {size: places[node] for size, node in nodes.items()}
        self.constants = [entry for entry in entries if isinstance(entry, int)]
        rows = (entry for entry in entries if isinstance(entry, _Row))
        self.rows = [(operation, places[left], places[right]) for operation, left, right in rows]
        self._steps = [(OPERATIONS[name], left, right) for name, left, right in self.rows]
        self.length = len(entries)

    def evaluate(self, measures: Sequence[int]) -> tuple[int, ...]:
        values = [*measures, *self.constants]
        append = values.append
        for operation, left, right in self._steps:
            append(operation(values[left], values[right]))
        return tuple(values)

    def operand(self, size: Size) -> int:
        """For machine code: a number as it is, and a symbolic size as its position's complement."""
        return ~self.positions[size] if is_symbolic(size) else size


class _Builder:
    """Numbers each distinct value as it first comes up."""

    def __init__(self, measures: Sequence[Symbol], definitions: Mapping[Symbol, Size]) -> None:
        self.nodes: dict[_Measure | int | _Row, int] = {}
        self._definitions = definitions
        self._variables: dict[Variable, int] = {
            symbol: self._node(_Measure(number)) for number, symbol in enumerate(measures)
        }

    def node_of(self, size: Size) -> int:
        terms = []
        for monomial, scale in terms_of(size):
            factors = [self._variable(variable) for variable in monomial]
            factors += [self._node(int(scale))] if scale != 1 or not monomial else []
            terms.append(self._folded("*", factors))
        return self._folded("+", terms) if terms else self._node(0)

    def _variable(self, variable: Variable) -> int:
        if variable not in self._variables:
            if isinstance(variable, Symbol):
                node = self.node_of(self._definitions[variable])
            else:
                left, right = map(self.node_of, variable)
                if variable.kind == "//" and is_symbolic(variable.right):
                    right = self._folded("max", [right, self._node(1)])
                node = self._folded(variable.kind, [left, right])
            self._variables[variable] = node
        return self._variables[variable]

    def _folded(self, operation: str, operands: Sequence[int]) -> int:
        return reduce(lambda left, right: self._node(_Row(operation, left, right)), operands)

    def _node(self, entry: _Measure | int | _Row) -> int:
        return self.nodes.setdefault(entry, len(self.nodes))

"""A graph whose extents may be symbolic. At any sizes it is a `Graph`, which knows its results."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from math import prod

import numpy as np

from ongrain.dialects.algebra.size import Polynomial, evaluate, symbols_in
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support import ops as mlir_ops
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.support.sizes import symbols_of
from ongrain.passes.importing.extents import current
from ongrain.passes.importing.tensors import up_to_date
from ongrain.passes.support.signature import update_signature

from . import operations as ops
from .graph import Graph, is_float, tensor_type

TILES, PRIMES = [8, 16, 32, 32, 64, 64, 128, 128, 256, 1024], [3, 5, 7, 13, 37, 101, 211]
MOST_ELEMENTS, MOST_PRODUCTS = 300_000, 5_000_000


@dataclass(frozen=True, eq=False)
class Recipe:
    """An op. Its arguments hold values and sizes, at any depth of lists."""

    reference: Callable
    build: Callable
    arguments: tuple
    products: int = 0
    age: int = field(default_factory=count().__next__)

    @property
    def operands(self):
        found = []
        _resolved(self.arguments, found.append, lambda size: size)
        return tuple(found)


@dataclass(frozen=True, eq=False)
class SymbolicValue:
    dtype: np.dtype
    shape: tuple
    op: Recipe | None = None
    position: int = 0
    data: Callable | None = None
    """For an argument: its array, given the sizes."""

    rank = property(lambda self: len(self.shape))
    size = property(lambda self: prod(self.shape))
    is_float = property(lambda self: is_float(self.dtype))
    type = property(lambda self: (self.shape, self.dtype))

    def array(self):
        return self.data({})


class Sizes:
    """Evaluates values at one size of each symbol. Raises Unsuitable."""

    def __init__(self, values):
        self.values, self.of, self._results = values, cache(self._of), cache(self._results_of)

    def _of(self, x):
        shape = tuple(map(self.size, x.shape))
        ops.require(min(shape, default=0) >= 0)
        value = self._results(x.op)[x.position] if x.op else ops.argument(x.data(self.values))
        ops.require(value.shape == shape)  # NumPy clips a slice that does not fit.
        return value

    def _results_of(self, op):
        with np.errstate(all="ignore"):
            made = op.reference(*_resolved(op.arguments, self.of, self.size))
        return made if isinstance(made, list) else [made]

    def size(self, size):
        return evaluate(size, self.values)


@dataclass(frozen=True)
class SymbolicGraph(Graph):
    number: int = 0
    """It fixes the sizes that are tried."""
    hints: dict = field(default_factory=dict)
    """What the compiler is told in place of the symbols' own, which are small enough to run at."""

    @property
    def symbols(self):
        sizes = [extent for value in self.values() for extent in value.shape]
        for value in self.values():
            _resolved(value.op.arguments if value.op else (), lambda x: x, sizes.append)
        return sorted(symbols_in(sizes), key=str)

    def without_unused_arguments(self):
        """But each symbol needs an extent of its own, for a call to read it from."""
        graph = super().without_unused_arguments()
        given = {extent for each in graph.arguments for extent in each.shape}
        rulers = (_ruler(symbol) for symbol in self.symbols if symbol.size not in given)
        return replace(graph, arguments=(*graph.arguments, *rulers))

    def text(self):
        with mlir_context():
            module = ir.Module.create()
            with symbols_of(module) as symbols, ir.InsertionPoint(module.body):
                for each in self.symbols:
                    symbols.declare(
                        each.name, each.min, each.max, self.hints.get(each.name, each.hint)
                    )
                self._write_function()
            return str(module)

    def _write_function(self):
        type = ir.TypeAttr.get(ir.FunctionType.get([], []))
        function = mlir_ops.create("func.func", regions=1, sym_name="main", function_type=type)
        types = [mlir_ops.tensor_type(x.shape, element_type(x.dtype)) for x in self.arguments]
        block = mlir_ops.add_block(function, types)
        given = dict(zip(self.arguments, block.arguments, strict=True))

        def value_of(x):
            return given[x] if x in given else results_of(x.op)[x.position]

        @cache
        def results_of(op):
            made = op.build(*_resolved(op.arguments, value_of, lambda size: current([size])[0]))
            return made if isinstance(made, list) else [made]

        with ir.InsertionPoint(block):
            mlir_ops.create("func.return", [*map(up_to_date, [*map(value_of, self.results)])])
        update_signature(function)

    def cases(self):
        for values in self._sizes():
            with suppress(ops.Unsuitable):
                yield f"at {values}, ", self.at(values)

    def at(self, values):
        """Raises Unsuitable, if an op is invalid at those sizes or its result is in doubt."""
        of = Sizes(values).of
        groups = self.arguments, self.results, self.constants, self.donate
        arguments, results, constants, donate = (tuple(map(of, group)) for group in groups)
        return Graph(arguments, results, constants=constants, donate=donate)

    def _sizes(self):
        """Each symbol takes 0, 1, a tile's edge and its neighbours, a prime, and a large size."""
        chance, symbols = random.Random(self.number), self.symbols
        columns = []
        for symbol in symbols:
            edge, large = chance.choice(TILES), chance.choice([9, 40]) * symbol.hint + 1
            column = [0, 1, edge - 1, edge, edge + 1, chance.choice(PRIMES), large]
            columns.append([symbol.hint, 0, 1, *chance.sample(column, len(column))])
        rows = (
            tuple(self._within_limits(symbols, row, chance)) for row in zip(*columns, strict=True)
        )
        names = [symbol.name for symbol in symbols]
        return [dict(zip(names, row, strict=True)) for row in dict.fromkeys(rows)] or [{}]

    def _within_limits(self, symbols, row, chance):
        values = {x.name: min(max(n, x.min), x.max) for x, n in zip(symbols, row, strict=True)}
        while not self._is_small(values):
            symbol = chance.choice(symbols)
            if all(values[x.name] <= x.hint for x in symbols):
                break
            values[symbol.name] = max(values[symbol.name] // 2, symbol.min)
        return values.values()

    def _is_small(self, values):
        return all(
            evaluate(x.size, values) <= MOST_ELEMENTS
            and evaluate(x.op.products if x.op else 0, values) <= MOST_PRODUCTS
            for x in self.values()
        )


def element_type(dtype):
    return ir.Type.parse(tensor_type((), dtype)).element_type


def _ruler(symbol):
    return SymbolicValue(
        np.dtype("i1"), (symbol.size,), data=lambda sizes: np.zeros(sizes[symbol.name], "i1")
    )


def _resolved(item, value_of, size_of):
    if isinstance(item, list | tuple):
        return [_resolved(each, value_of, size_of) for each in item]
    if isinstance(item, SymbolicValue):
        return value_of(item)
    return size_of(item) if isinstance(item, Polynomial) else item

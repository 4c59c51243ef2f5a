"""Random graphs with symbolic sizes. Each is compiled once, and run at many.

The moves are those of generator.py. One that must know a symbolic extent is dropped.
"""

from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from ongrain.dialects.algebra.size import (
    LARGEST,
    Symbol,
    Undecided,
    evaluate,
    hint,
    is_symbolic,
    known_divisor,
    smallest,
    variables_of,
)

from . import symbolic_operations
from .generator import (
    EXTENTS,
    MAX_RANK,
    MIB,
    OTHER_MOVES,
    STREAMING_MOVES,
    Generator,
    prime_factors,
)
from .graph import BF16, F32
from .operations import Unsuitable, require
from .symbolic_graph import Sizes, SymbolicGraph, SymbolicValue

HINTS = [2, 3, 7, 16, 32, 33, 64, 64, 64, 100, 128, 200, 512, 1000, 4096]
SIDES = [8, 16, 24, 32, 64, 64, 65, 72, 96, 128, 136]
MOVES = STREAMING_MOVES | OTHER_MOVES | {"window": 0, "dot": 7, "convolve": 7, "normalize": 4}


def symbolic_graph(number):
    return SymbolicGenerator(number).graph()


class SymbolicGenerator(Generator):
    ops = symbolic_operations
    lengths = 1, 1, 2, 2, 3, 4, 5, 7

    def __init__(self, number):
        super().__init__(number, large=False)
        self.number, self.varying = number, set()
        symbols = [self.symbol(name) for name in "abc"[: self.pick([1, 2, 2, 2, 3])]]
        self.usual = Sizes({symbol.name: symbol.hint for symbol in symbols})
        a, *_, b = plain = [symbol.size for symbol in symbols] * 6
        self.sizes = [*plain, a + 1, b + 3, a + b, 2 * a, 8 * b, 16 * a]
        self.extents = EXTENTS + self.sizes

    def symbol(self, name):
        usual = self.pick(HINTS)
        most = self.pick([LARGEST] * 5 + [usual, 2 * usual + 1, 4096])
        return Symbol(name, self.pick([0, 0, 0, 1, min(2, most - 1)]), most, usual)

    def graph(self):
        while not self.pool:
            with suppress(Unsuitable):
                x = self.first_product() if self.chance(0.25) else self.first_argument()
                self.usual.of(x)
                self.pool.append(x)
        self.grow(MOVES, bool(not x.op) + self.pick(self.lengths))
        graph = self.with_options(self.results())
        static = tuple(x for x in graph.constants if x not in self.varying and x.size)
        graph = SymbolicGraph(**vars(graph) | {"constants": static}, number=self.number)
        graph = graph.without_unused_arguments()
        return replace(graph, hints=self.large_hints(graph)) if self.chance(0.4) else graph

    def large_hints(self, graph):
        """Only large kernels get aligned pieces, the largest tiles and split reductions."""
        hints, wanted = dict(self.usual.values), self.pick([1, 2, 8]) * MIB
        for symbol in self.random.choices(graph.symbols, k=20):
            if max(evaluate(value.size, hints) for value in graph.values()) < wanted:
                hints[symbol.name] = min(2 * hints[symbol.name] + self.pick([0, 1]), symbol.max)
        return hints

    def made_by(self, move, x):
        try:
            made = super().made_by(move, x)
        except Undecided:
            raise Unsuitable from None
        for each in made:
            self.usual.of(each)
        return made

    def first_argument(self):
        rank = self.pick([0, 1, 1, 1, 2, 2, 2, 3, 3, 4])
        shape = [self.pick(self.sizes), *(self.pick(self.extents) for _ in range(rank))]
        return self.argument(self.shuffled(shape), self.pick(self.dtypes))

    def first_product(self):
        """One that is large enough for tensor cores, with any of its kinds symbolic."""
        dtype = self.pick([BF16, BF16, np.dtype("f2"), np.dtype("f2"), F32, np.dtype("i1")])
        counts = self.pick([0, 0, 1]), self.pick([1, 1, 2]), 1, self.pick([1, 1, 1, 2])
        labels = iter(range(sum(counts)))
        batch, m, n, k = ([next(labels) for _ in range(count)] for count in counts)
        few = {*batch, *m[:-1], *k[:-1]}
        extents = [
            self.pick(self.sizes if self.chance(0.45) else [2, 3] if label in few else SIDES)
            for label in range(sum(counts))
        ]
        require(is_symbolic(prod(extents)) and hint(prod(extents)) <= 6_000_000)
        orders = [self.shuffled(batch + side + k) for side in (m, n)]
        shapes = ([extents[label] for label in order] for order in orders)
        x, y = (self.drawn(shape, dtype, -2, 3) for shape in shapes)
        wider = self.pick([None, F32]) if x.is_float else np.dtype("i4")
        return self.ops.dot_general(x, y, *orders, batch, k, wider)

    # Choices.

    def fits(self, shape, dtype):
        return hint(prod(shape)) <= 150_000 and len(shape) <= MAX_RANK

    def layout(self, x):
        return tuple(self.shuffled(range(x.rank)))

    def factors(self, extent):
        if not is_symbolic(extent):
            return prime_factors(extent)
        whole = known_divisor(extent)
        symbols = [x.size for x in variables_of(extent) if isinstance(x, Symbol)]
        rest = extent // whole
        return prime_factors(whole) + (symbols if prod(symbols) == rest else [rest])

    def place_in(self, extent):
        if not is_symbolic(extent):
            return super().place_in(extent)
        other = smallest(self.pick([1, 3, 8, *self.sizes[:3]]), extent)
        return self.pick([1, 4, extent // 2, extent // 2, extent - 1, other, extent - other])

    def range_in(self, extent):
        if not is_symbolic(extent):
            return super().range_in(extent)
        cut = self.place_in(extent)
        return *self.pick([(0, cut), (cut, extent), (0, extent)]), self.pick([1, 1, 1, 2, 3])

    def part_of(self, x):
        axes = self.axes(x)
        return [self.place_in(n) if axis in axes else n for axis, n in enumerate(x.shape)]

    # Operands.

    def filled(self, shape, dtype, fill, *sizes):
        """`fill` takes a generator of its own, the shape, and the values of these sizes."""
        require(self.fits(shape, dtype))
        seed = self.random.getrandbits(32)

        def data(values):
            at = Sizes(values).size
            return fill(Generator(seed, False), [*map(at, shape)], *map(at, sizes))

        self.arguments.append(x := SymbolicValue(dtype, tuple(shape), data=data))
        if any(map(is_symbolic, (*shape, *sizes))):
            self.varying.add(x)
        return x

    def argument(self, shape, dtype):
        return self.filled(shape, dtype, lambda source, shape: source.array(shape, dtype))

    def drawn(self, shape, dtype, low, high):
        def fill(source, shape, high):
            return np.asarray(source.data.integers(low, max(high, 1), shape)).astype(dtype)

        return self.filled(shape, dtype, fill, high)

    def indices(self, shape, extent, dtype):
        limits = np.iinfo(dtype)
        return self.drawn(shape, dtype, max(-2, limits.min), smallest(extent + 2, limits.max))

    def splat(self, number, x):
        return self.ops.broadcast(self.ops.number(number, x.dtype), x.shape, [])

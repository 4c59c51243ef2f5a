"""Random graphs, each fixed by a number.

A graph grows by moves. Each takes a value, usually a recent one, and adds an op or a familiar
pattern of them. A move that does not suit the value is dropped, and another is drawn.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from ongrain import Strides
from ongrain.dialects.algebra.size import hint, is_symbolic, sort_key

from . import operations as ops
from .graph import BF16, BOOL, F32, FLOATS, INTEGERS, Graph
from .operations import Unsuitable, require

MIB = 2**20
EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 16, 31, 32, 32, 33, 49, 64, 64, 96, 127, 128, 129]
LONG_EXTENTS = [255, 256, 320, 512, 1000, 1024, 1539, 4096, 4099]
DTYPES = [BOOL, *INTEGERS, *FLOATS, *FLOATS, BF16, F32, F32, F32, np.dtype("i4")]
MAX_RANK = 6
MAX_PRODUCTS = 2_000_000

# How often each move is drawn. A large graph makes only the first kind.
STREAMING_MOVES = {
    "unary": 4,
    "binary": 12,
    "select": 3,
    "convert": 4,
    "transpose": 12,
    "reshape": 9,
    "broadcast": 3,
    "slice": 5,
    "reverse": 3,
    "concat": 9,
    "roll": 2,
    "pad": 4,
    "reduce": 7,
    "argmax": 2,
    "center": 2,
    "softmax": 3,
    "normalize": 3,
}
OTHER_MOVES = {"dot": 4, "convolve": 4, "pool_windows": 2, "gather": 3, "window": 2, "update": 2}
MEMORY_MOVES = {
    **{"concat": 8, "pad": 5, "slice": 5, "window": 3, "update": 3, "append": 9, "overwrite": 5},
    **{"transpose": 2, "reshape": 2, "reverse": 2, "roll": 2, "binary": 3, "reduce": 1},
}


def random_graph(number, large=False, memory=False):
    """A large one has tensors of 1 to 16 MiB, and is for looking at counters.

    With `memory` it mostly cuts, joins and updates tensors, and donates its arguments.
    """
    return (MemoryGenerator if memory else Generator)(number, large).graph()


class Generator:
    ops = ops
    dtypes, extents = DTYPES, EXTENTS
    lengths = 1, 2, 3, 4, 5, 6, 8, 10, 14

    def __init__(self, number, large):
        self.random, self.data = random.Random(number), np.random.default_rng(number)
        self.large = large
        self.arguments, self.pool = [], []

    @np.errstate(all="ignore")
    def graph(self):
        dtype = self.pick(self.dtypes)
        self.pool.append(self.argument(self.first_shape(dtype), dtype))
        length = 1 + self.pick([1, 2, 3, 4, 6] if self.large else self.lengths)
        self.grow(self.moves(), length)
        return self.with_options(self.results())

    def grow(self, moves, length):
        while len(self.pool) < length:
            (move,) = self.random.choices(list(moves), list(moves.values()))
            x = self.pool[-1] if self.chance(0.7) else self.pick(self.pool)
            with suppress(Unsuitable):
                require(not self.large or x.size * x.dtype.itemsize >= MIB)
                made = self.made_by(move, x)
                self.pool += made

    def made_by(self, move, x):
        made = getattr(self, move)(x)
        made = made if isinstance(made, list) else [made]
        require(all(self.fits(each.shape, each.dtype) for each in made))
        return made

    def moves(self):
        return STREAMING_MOVES if self.large else STREAMING_MOVES | OTHER_MOVES

    def results(self):
        used = Graph(tuple(self.arguments), (self.pool[-1],)).values()
        unused = [each for each in self.pool[1:] if each not in used]
        results = [self.pool[-1], *unused[-3:]]
        while self.chance(0.25):
            results.append(self.pick(self.pool))
        return tuple(self.shuffled(results))

    def with_options(self, results):
        arguments = Graph(tuple(self.arguments), results).without_unused_arguments().arguments
        if not self.large and self.chance(0.05):
            arguments += (self.argument([3], F32),)
        passed = [each for each in arguments if self.large or self.chance(0.9)]
        laid_out = self.pick([0, 0.3, 0.8])
        outputs = {each: self.layout(each) for each in results if self.chance(laid_out)}
        outputs |= {each: "auto" for each in results if self.chance(laid_out / 3)}
        types = [each.type for each in results]
        return Graph(
            arguments,
            results,
            "tiled" if self.large else self.pick(["tiled"] * 4 + ["block", "blind", "off"]),
            input_layouts={each: self.layout(each) for each in passed if self.chance(laid_out)},
            output_layouts=outputs,
            constants=tuple(each for each in arguments if each not in passed),
            donate=tuple(
                each for each in passed if self.chance(0.4 if each.type in types else 0.03)
            ),
        )

    def layout(self, x):
        order = self.shuffled(range(x.rank))
        if self.chance(0.9 if self.large else 0.65):
            return tuple(order)
        strides, step = [0] * x.rank, 1 if self.large else self.pick([1, 1, 1, 2])
        for axis in order:
            strides[axis] = step
            step = step * max(x.shape[axis], 1)
            step += self.pick([0, 0, 1, 3, -step % 16]) * (not self.large or step >= 64)
        return Strides(strides)

    # Choices.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        require(len(choices))
        return self.random.choice(choices)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def axis(self, x):
        return x.rank - 1 if x.rank and self.chance(0.25) else self.pick(range(x.rank))

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(self.pick([1, 1, 1, 2, 2, 3, 9]))})

    def factors(self, extent):
        return prime_factors(extent)

    def place_in(self, extent):
        return self.pick(range(1, extent))

    def range_in(self, n):
        start = self.pick([0, 0, min(1, n // 2), n // 2, self.pick(range(n or 1))])
        stop = self.pick([n, n, min(start + 1, n), (start + n + 1) // 2])
        return start, start if self.chance(0.02) else stop, self.pick([1, 1, 1, 2, 3])

    def fits(self, shape, dtype):
        size = prod(shape)
        is_small = size * dtype.itemsize <= 16 * MIB if self.large else size <= 400_000
        return is_small and len(shape) <= MAX_RANK

    def first_shape(self, dtype):
        if self.large:
            least = self.pick([1, 1, 1, 2, 4]) * MIB // dtype.itemsize
            most = 2 * least
        elif self.chance(0.12):
            return [self.pick([0, 1, 1, 2, 2, 3, 3, 5, 7]) for _ in range(self.pick(range(5)))]
        else:
            least, most = self.pick(
                [(200, 4000), (2000, 30_000), (2000, 30_000), (20_000, 200_000)]
            )
        while True:
            rank = self.pick([1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6])
            shape = [self.pick(LONG_EXTENTS if self.chance(0.1) else EXTENTS) for _ in range(rank)]
            if least <= prod(shape) <= most:
                return shape

    # Operands.

    def array(self, shape, dtype):
        size = prod(shape)
        if dtype == BOOL:
            return self.data.random(shape) < self.pick([0.02, 0.5, 0.5, 0.98])
        if dtype in INTEGERS and self.chance(0.3):
            return np.frombuffer(self.data.bytes(size * dtype.itemsize), dtype).reshape(shape)
        if self.chance(0.4):  # Indices, modulo a prime that the type can hold.
            prime = 251 if dtype.itemsize <= 2 else 1_000_003
            numbers = (np.arange(size).reshape(shape) + self.pick(range(100))) % prime
        else:
            numbers = self.data.integers(0 if dtype.kind == "u" else -7, 8, shape)
        return np.asarray(numbers).astype(dtype)

    def passed(self, array):
        self.arguments.append(self.ops.argument(array))
        return self.arguments[-1]

    def argument(self, shape, dtype):
        require(self.fits(shape, dtype))
        return self.passed(self.array(shape, dtype))

    def splat(self, number, x):
        return self.ops.broadcast(self.ops.constant(np.array(number, x.dtype)), x.shape, [])

    def like(self, shape, dtype, avoid=None):
        """Any value of this type: an old one, a view of one, or something new."""
        shape, rank = tuple(shape), len(shape)
        require(self.fits(shape, dtype))
        peers = [each for each in self.pool if each.size == prod(shape) and each is not avoid]
        if peers and self.chance(0.6):
            x = self.pick(peers)
            if x.shape != shape and Counter(x.shape) == Counter(shape):
                order = np.array(_by_extent(x.shape))[np.argsort(_by_extent(shape))]
                x = self.ops.transpose(x, order.tolist())
            x = x if x.shape == shape else self.ops.reshape(x, shape)
            return x if x.dtype == dtype else self.ops.convert(x, dtype)
        kind = self.pick(["argument"] * 3 + ["transposed", "broadcast"] * 2 + ["iota", "constant"])
        if kind == "transposed" and rank > 1:
            order = self.shuffled(range(rank))
            source = self.argument([shape[order.index(axis)] for axis in range(rank)], dtype)
            return self.ops.transpose(source, order)
        if kind == "broadcast" and rank:
            axes = [axis for axis in range(rank) if self.chance(0.5)]
            return self.ops.broadcast(self.like([shape[axis] for axis in axes], dtype), shape, axes)
        if kind == "iota" and rank:
            return self.ops.iota(shape, dtype, self.pick(range(rank)))
        if kind == "constant" and not any(map(is_symbolic, shape)) and prod(shape) <= 256:
            return self.ops.constant(np.asarray(self.array(shape, dtype)))
        return self.argument(shape, dtype)

    def partner(self, x):
        return self.like(x.shape, x.dtype, avoid=None if self.chance(0.1) else x)

    def indices(self, shape, extent, dtype):
        """A few are out of range, to be clamped."""
        limits = np.iinfo(dtype)
        low, high = max(-2, limits.min), min(extent + 2, limits.max)
        array = np.asarray(self.data.integers(low, high, shape)).astype(dtype)
        return (
            self.ops.constant(array)
            if array.size <= 64 and self.chance(0.2)
            else self.passed(array)
        )

    def corner(self, x, sizes):
        dtype = self.pick(INTEGERS)
        return [self.indices((), n - size, dtype) for n, size in zip(x.shape, sizes, strict=True)]

    def combiner(self, x):
        if x.dtype == BOOL:
            return self.pick(["and", "or"])
        return self.pick(["add", "add", "add", "maximum", "minimum"] + ["or"] * (not x.is_float))

    def spread_back(self, name, x, axes):
        kept = [axis for axis in range(x.rank) if axis not in axes]
        return self.ops.broadcast(self.ops.reduce(name, x, axes), x.shape, kept)

    def sliding(self, extent):
        """A window's size, stride, dilation and padding."""
        size = self.pick([1, 2, 3, 3, 5] if hint(extent) > 4 else [1, 2])
        padding = [self.pick([0, size // 2]) for _ in range(2)]
        return size, self.pick([1, 1, 2, 3]), self.pick([1, 1, 1, 2]), padding

    # Moves.

    def unary(self, x):
        if x.is_float:
            return self.ops.elementwise(self.pick(["negate", "abs", *ops.STEPS, *ops.MONOTONIC]), x)
        signed = ["negate", "abs", "sign"] * (x.dtype.kind == "i")
        return self.ops.elementwise(self.pick(["not", *signed]), x)

    def binary(self, x):
        names = ["maximum", "minimum"] + ["and", "or", "xor"] * (not x.is_float)
        if x.dtype != BOOL:
            names += ["add", "subtract"] * 3 + ["multiply", "multiply", "divide"]
        names += ["remainder"] * (x.dtype in INTEGERS)
        return self.ops.elementwise(self.pick(names), *self.shuffled([x, self.partner(x)]))

    def select(self, x):
        if x.dtype == BOOL:
            dtype = self.pick(self.dtypes)
            return self.ops.select(x, self.like(x.shape, dtype), self.like(x.shape, dtype))
        condition = self.ops.compare(self.pick(list(ops.COMPARISONS)), x, self.partner(x))
        return condition if self.chance(0.25) else self.ops.select(condition, x, self.partner(x))

    def convert(self, x):
        return self.ops.convert(x, self.pick(self.dtypes))

    def transpose(self, x):
        order = self.shuffled(range(x.rank))
        require(order != sorted(order))
        return self.ops.transpose(x, order)

    def reshape(self, x):
        """Deals the prime factors of some neighbouring extents out again, in order or not."""
        first = self.pick(range(x.rank or 1))
        stop = first + self.pick([1, 1, 2, 2, 3, MAX_RANK])
        factors = [each for extent in x.shape[first:stop] for each in self.factors(extent)]
        factors = self.shuffled(factors) if self.chance(0.4) else factors
        cuts = sorted(self.pick(range(len(factors) + 1)) for _ in range(self.pick([0, 1, 1, 2])))
        dealt = [prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        shape = (*x.shape[:first], *dealt, *x.shape[stop:])
        require(shape != x.shape)
        return self.ops.reshape(x, shape)

    def broadcast(self, x):
        shape = [self.pick(self.extents) if n == 1 and self.chance(0.5) else n for n in x.shape]
        new = self.pick(range(x.rank + 1))
        shape.insert(new, self.pick(self.extents))
        require(self.fits(shape, x.dtype))
        result = list(range(x.rank + 1))
        result = self.shuffled(result) if self.chance(0.2) else result
        axes = [result.index(axis) for axis in range(x.rank + 1) if axis != new]
        return self.ops.broadcast(x, [shape[axis] for axis in result], axes)

    def slice(self, x):
        ranges = [(0, extent, 1) for extent in x.shape]
        for axis in self.axes(x):
            ranges[axis] = self.range_in(x.shape[axis])
        return self.ops.slice_of(x, ranges)

    def reverse(self, x):
        return self.ops.reverse(x, self.axes(x))

    def concat(self, x, axis=None):
        if axis is None and self.chance(0.2):  # A stack: pieces as thin as can be.
            axis = self.pick([x.rank, *range(x.rank + 1)])
            x = self.ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        axis = self.axis(x) if axis is None else axis
        pieces, extents = [x], self.pick([[x.shape[axis]], [0, 1, 1, 2, 3], self.extents])
        for _ in range(self.pick([1, 1, 1, 2, 2, 3, 5, 17])):
            shape = (*x.shape[:axis], self.pick(extents), *x.shape[axis + 1 :])
            require(self.fits([sum(each.size for each in pieces) + prod(shape)], x.dtype))
            piece = self.pick(pieces) if self.chance(0.1) else self.like(shape, x.dtype, avoid=x)
            if self.chance(0.3):
                piece = self.binary(piece)
            elif self.chance(0.1):
                piece = self.concat(piece, axis)
            pieces.append(piece)
        whole = self.ops.concatenate(self.shuffled(pieces), axis)
        self.pool += [each for each in pieces[1:] if each.size != 0 and self.chance(0.1)]
        return whole

    def roll(self, x):
        for axis in self.axes(x)[:2]:
            cut = self.place_in(x.shape[axis])
            whole = [(0, extent, 1) for extent in x.shape]
            parts = (cut, x.shape[axis], 1), (0, cut, 1)
            pieces = [
                self.ops.slice_of(x, [*whole[:axis], part, *whole[axis + 1 :]]) for part in parts
            ]
            x = self.ops.concatenate(pieces, axis)
        return x

    def pad(self, x):
        low, high, interior = ([0] * x.rank for _ in range(3))
        for axis in self.axes(x)[:3]:
            low[axis], high[axis] = (self.pick([0, 0, 1, 1, 2, 3, 8, -1, -2]) for _ in range(2))
            interior[axis] = self.pick([0, 0, 0, 0, 1, 2])
        return self.ops.pad(x, self.like((), x.dtype), low, high, interior)

    def reduce(self, x):
        return self.ops.reduce(self.combiner(x), x, self.axes(x))

    def argmax(self, x):
        return self.ops.argmax(x, self.axis(x))

    def center(self, x):
        name = "xor" if x.dtype == BOOL else "subtract"
        return self.ops.elementwise(name, x, self.spread_back(self.combiner(x), x, self.axes(x)))

    def softmax(self, x):
        require(x.is_float)
        axes = self.axes(x)
        shifted = self.ops.elementwise("subtract", x, self.spread_back("maximum", x, axes))
        powers = self.ops.elementwise("exponential", shifted)
        return self.ops.elementwise("divide", powers, self.spread_back("add", powers, axes))

    def normalize(self, x):
        require(x.is_float and x.size != 0)
        axes = self.axes(x)
        kept = [axis for axis in range(x.rank) if axis not in axes]

        def mean(y):
            total = self.ops.reduce("add", y, axes)
            return self.ops.elementwise("divide", total, self.splat(x.size // total.size, total))

        if self.chance(0.6):
            x = self.ops.elementwise("subtract", x, self.ops.broadcast(mean(x), x.shape, kept))
        variance = mean(self.ops.elementwise("multiply", x, x))
        scale = self.ops.elementwise(
            "rsqrt", self.ops.elementwise("add", variance, self.splat(1, variance))
        )
        return self.ops.elementwise("multiply", x, self.ops.broadcast(scale, x.shape, kept))

    def dot(self, x):
        left = list(range(x.rank))
        contracted = self.shuffled(self.axes(x)[:2])
        batch = self.shuffled([n for n in left if n not in contracted and self.chance(0.3)])
        extents = [*x.shape, *(self.pick(self.extents) for _ in range(self.pick([0, 1, 1, 1, 2])))]
        require(hint(prod(extents)) <= MAX_PRODUCTS)
        right = self.shuffled([*batch, *contracted, *range(x.rank, len(extents))])
        y = self.like([extents[label] for label in right], x.dtype)
        (x, left), (y, right) = self.shuffled([(x, left), (y, right)])
        return self.ops.dot_general(x, y, left, right, batch, contracted)

    def convolve(self, x):
        require(3 <= x.rank <= 5 and x.size != 0)
        spatial = "012"[: x.rank - 2]
        labels = ["".join(self.shuffled(each + spatial)) for each in ("bf", "io", "bf")]
        extents = dict(zip(labels[0], x.shape, strict=True))
        groups = self.pick([1, 1, extents["f"], *prime_factors(extents["f"])[:1]])
        slides = [self.sliding(extents[each]) for each in spatial]
        sizes, *geometry = map(list, zip(*slides, strict=True))
        filters = dict(zip(spatial, sizes, strict=True))
        filters |= {"i": extents["f"] // groups, "o": groups * self.pick([1, 2, 3, 8, 16])}
        require(hint(x.size // extents["f"] * prod(filters.values())) <= MAX_PRODUCTS)
        weights = self.like([filters[each] for each in labels[1]], x.dtype)
        return self.ops.convolution(x, weights, labels, groups, *geometry)

    def pool_windows(self, x):
        axes = self.axes(x)[:2]
        slides = [
            self.sliding(n) if a in axes else (1, 1, 1, [0, 0]) for a, n in enumerate(x.shape)
        ]
        return self.ops.reduce_window(self.combiner(x), x, *map(list, zip(*slides, strict=True)))

    def gather(self, x):
        axis = self.pick([0, self.axis(x)])
        shape = [self.pick(self.extents) for _ in range(self.pick([0, 1, 1, 1, 2]))]
        require(self.fits([*x.shape[:axis], *shape, *x.shape[axis + 1 :]], x.dtype))
        computed = [each for each in self.pool if each.dtype in INTEGERS and hint(each.size) <= 64]
        if computed and self.chance(0.5):
            return self.ops.gather(x, self.pick(computed), axis)
        return self.ops.gather(x, self.indices(shape, x.shape[axis], self.pick(INTEGERS)), axis)

    def part_of(self, x):
        axes = self.axes(x)
        return [self.pick(range(1, n + 1)) if a in axes else n for a, n in enumerate(x.shape)]

    def window(self, x):
        sizes = self.part_of(x)
        return self.ops.dynamic_slice(x, self.corner(x, sizes), sizes)

    def update(self, x):
        sizes = self.part_of(x)
        return self.ops.dynamic_update_slice(x, self.like(sizes, x.dtype), self.corner(x, sizes))


class MemoryGenerator(Generator):
    """Every element is its own index as far as its type allows, and every result is exact."""

    def __init__(self, number, large):
        super().__init__(number, large)
        self.indices_given = 0
        self.homes = {}
        """For each value that is meant to take an argument's memory, that argument."""

    def moves(self):
        return MEMORY_MOVES

    def fits(self, shape, dtype):
        return super().fits(shape, dtype) and (self.large or prod(shape) <= 200_000)

    def array(self, shape, dtype):
        if dtype == BOOL:
            return self.data.random(shape) < 0.5
        prime = {1: 127, 2: 251 if dtype == BF16 else 2039}.get(dtype.itemsize, 1_000_003)
        first, self.indices_given = self.indices_given, self.indices_given + prod(shape)
        return np.asarray(np.arange(first, self.indices_given).reshape(shape) % prime).astype(dtype)

    def binary(self, x):
        return _exact(super().binary(x))

    def reduce(self, x):
        return _exact(super().reduce(x))

    def like(self, shape, dtype, avoid=None):
        return _exact(super().like(shape, dtype, avoid))

    def results(self):
        results = super().results()
        kept = [each for each in self.homes if each not in results and self.chance(0.9)]
        return tuple(self.shuffled([*results, *kept]))

    def with_options(self, results):
        graph = super().with_options(results)
        inputs, outputs = graph.input_layouts, dict(graph.output_layouts)
        for result, home in self.homes.items():
            if self.chance(0.85):
                outputs[result] = "auto" if self.chance(0.3) else inputs.get(home)
        passed = (each for each in graph.arguments if each not in graph.constants)
        donate = tuple(each for each in passed if self.chance(0.9))
        return replace(graph, output_layouts=outputs, donate=donate)

    def append(self, x):
        """Writes `x` into one or two new caches, and perhaps more after it."""
        axes, caches = self.axes(x)[: self.pick([1, 1, 1, 2])], []
        room = [self.pick([1, 3, 8, 15, 64]) * (axis in axes) for axis in range(x.rank)]
        shape = [extent + more for extent, more in zip(x.shape, room, strict=True)]
        corner = self.position(shape, x.shape)
        for piece in [x, self.partner(x)][: self.pick([1, 1, 2])]:
            home = self.argument(shape, x.dtype)
            cache = self.ops.dynamic_update_slice(home, piece, corner)
            while self.chance(0.3):
                self.pool += [cache] * self.chance(0.15)  # Someone may look at this version.
                sizes = self.part_of(cache)
                part = self.like(sizes, x.dtype)
                cache = self.ops.dynamic_update_slice(cache, part, self.position(shape, sizes))
            self.homes[cache] = home
            caches.append(cache)
        return caches

    def position(self, shape, sizes):
        """Starts that are all known, or all given, or some of each."""
        dtype, known = self.pick(INTEGERS), self.pick([0, 0.5, 1])
        starts = [self.indices((), n - size, dtype) for n, size in zip(shape, sizes, strict=True)]
        return [self.ops.constant(each.array()) if self.chance(known) else each for each in starts]

    def overwrite(self, x):
        """A result of an argument's own type, which reads it in place or out of place."""
        home = y = self.argument(x.shape, x.dtype)
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            y = self.pick([self.reverse, self.roll, self.transpose, self.shift, self.center])(y)
        y = y if y.shape == x.shape else self.ops.reshape(y, x.shape)
        y = _exact(self.ops.elementwise("maximum" if x.is_float else "xor", y, x))
        self.homes[y] = home
        return y

    def shift(self, x):
        low, axis = [0] * x.rank, self.axis(x)
        low[axis] = self.pick([-4, -1, 1, 4])
        return self.ops.pad(x, self.like((), x.dtype), low, [-n for n in low], [0] * x.rank)


def _by_extent(shape):
    return sorted(range(len(shape)), key=lambda axis: sort_key(shape[axis]))


def _exact(value):
    require(value.error is None)
    return value


def prime_factors(number):
    factors, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return factors if number == 1 else [*factors, number]

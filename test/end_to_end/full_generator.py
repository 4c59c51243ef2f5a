"""Random graphs over every kind of op, on the sizes and the values that break compilers.

They are small, so that thousands can be run, but for the products, which reach past a tile.
"""

import re
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import interpreted
from . import operations as ops
from .generator import DTYPES, MEMORY_MOVES, OTHER_MOVES, STREAMING_MOVES, Generator, prime_factors
from .graph import BF16, BOOL, F32, F64, FLOATS, FP8S, INT4S, INTEGERS, Graph, is_float
from .graph_interpreter import can_interpret
from .interpreted import I32
from .operations import require

EDGES = [1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 257]
MAX_PRODUCTS = 1_200_000
WIDER = {np.dtype("f2"): F32, BF16: F32, np.dtype("i1"): I32, np.dtype("u1"): I32} | dict.fromkeys(
    FP8S, BF16
)
MOVES = {
    **STREAMING_MOVES,
    **OTHER_MOVES,
    **{"dot": 3, "product": 9, "convolve": 2, "any_convolution": 8, "scan": 4, "sort": 4},
    **{"any_gather": 5, "scatter": 7, "unpool": 1, "loop": 5, "branch": 3},
    **{"bits": 4, "rare_float": 3, "clamp": 1, "bitcast": 2, "nibbles": 1},
}
BODY_MOVES = {name: count for name, count in MEMORY_MOVES.items() if hasattr(Generator, name)} | {
    **{"binary": 10, "select": 3, "center": 3, "scan": 1, "sort": 1, "loop": 1, "branch": 2},
    "at_counter": 8,
}
ROUNDS_OR_TRAPS = re.compile(r"stablehlo\.(add|subtract|multiply|divide|remainder|convert|sort)")


class Windows(NamedTuple):
    """How indices pick windows of a tensor, for a gather or a scatter."""

    sizes: list
    indexed: list
    collapsed: list
    batched: list
    batched_in_indices: list
    vector_axis: int
    window_axes: list
    shape: list
    """Of all the windows together."""


def full_graph(number):
    return FullGenerator(number, large=False).graph()


class FullGenerator(Generator):
    dtypes = (*DTYPES, *FLOATS, F32, *FP8S)
    lengths = 1, 1, 1, 2, 2, 2, 3, 3, 4, 6

    def __init__(self, number, large):
        super().__init__(number, large)
        self.has_specials = self.chance(0.4)
        self.counters, self.bodies = [], 0

    def moves(self):
        return MOVES

    def fits(self, shape, dtype):
        return super().fits(shape, dtype) and prod(shape) <= 40_000

    def first_shape(self, dtype):
        if self.chance(0.25):
            return [self.pick([0, 1, 1, 1, 2, 2, 3, 5]) for _ in range(self.pick(range(5)))]
        return self.shape(
            self.pick([1, 2, 2, 2, 3, 3, 4, 4, 5]), self.pick([300, 3000, 3000, 20_000])
        )

    def shape(self, rank, most):
        extents = []
        for _ in range(rank):
            extents.append(self.pick([n for n in EDGES if n * prod(extents) <= most]))
        return self.shuffled(extents)

    def array(self, shape, dtype):
        array = super().array(shape, dtype)
        if not (is_float(dtype) and self.has_specials and self.chance(0.6)):
            return array
        tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        specials = self.pick(
            [[np.nan], [np.inf, -np.inf], [-0.0, 0.0], [tiny, -3 * tiny], [0.5, -2.5]]
        )
        specials = [*specials, *[np.nan, np.inf, -0.0, tiny] * self.chance(0.3)]
        places = self.data.random(shape) < self.pick([2 / max(array.size, 1), 0.05, 0.6])
        return np.where(places, self.data.choice(specials, shape).astype(dtype), array)

    # Products.

    def product(self, x):
        """Often a new operand, whose extents are on either side of a tile's."""
        if self.chance(0.6):
            dtype = self.pick([*WIDER, *FLOATS, F32, F32, I32])
            x = self.like(self.shape(self.pick([2, 2, 3, 4]), 20_000), dtype)
        left = list(range(x.rank))
        contracted = self.shuffled(self.axes(x)[:2]) if x.rank and self.chance(0.95) else []
        batch = self.shuffled([n for n in left if n not in contracted and self.chance(0.25)])
        extents = [*x.shape, *self.shape(self.pick([0, 1, 1, 1, 2]), MAX_PRODUCTS // (x.size + 1))]
        right = self.shuffled([*batch, *contracted, *range(x.rank, len(extents))])
        y = self.like([extents[label] for label in right], x.dtype)
        (x, left), (y, right) = self.shuffled([(x, left), (y, right)])
        return self.epilogue(ops.dot_general(x, y, left, right, batch, contracted, self.wider(x)))

    def wider(self, x):
        return WIDER.get(x.dtype) if self.chance(0.6) else None

    def any_convolution(self, x):
        if not 3 <= x.rank <= 5 or self.chance(0.5):
            x = self.like(self.shape(self.pick([3, 4, 4, 4, 5]), 8000), x.dtype)
        require(x.size)
        spatial = "012"[: x.rank - 2]
        labels = ["".join(self.shuffled(each + spatial)) for each in ("bf", "io", "bf")]
        if self.chance(0.5):
            usual = self.pick([["b_f", "_io", "b_f"], ["bf_", "oi_", "bf_"]])
            labels = [each.replace("_", spatial) for each in usual]
        extents = dict(zip(labels[0], x.shape, strict=True))
        rare = {"dtype": self.wider(x), "groups_batch": self.chance(0.1)}
        if self.chance(0.25):
            rare["spacing"] = [self.pick([1, 2, 3]) for _ in spatial]
            rare["reversal"] = [self.chance(0.5) for _ in spatial]
        divided = extents["b" if rare["groups_batch"] else "f"]
        groups = self.pick([1, 1, 1, divided, *prime_factors(divided)[:1]])
        slides = [self.sliding(extents[each]) for each in spatial]
        sizes, strides, dilations, padding = map(list, zip(*slides, strict=True))
        if self.chance(0.15):
            padding = [[self.pick([-1, 0, 3]), self.pick([-1, 0, 3])] for _ in spatial]
        filters = dict(zip(spatial, sizes, strict=True))
        filters["i"] = extents["f"] // (1 if rare["groups_batch"] else groups)
        filters["o"] = groups * self.pick(EDGES[: 17 if groups == 1 else 3])
        places = x.size // extents["f"] * prod(rare.get("spacing", []))
        require(places * prod(filters.values()) <= MAX_PRODUCTS)
        weights = self.like([filters[each] for each in labels[1]], x.dtype)
        y = ops.convolution(x, weights, labels, groups, strides, dilations, padding, **rare)
        return self.epilogue(y)

    def epilogue(self, x):
        """Scales and shifts along one axis, as in a batch norm."""
        axis = self.axis(x) if x.rank else None
        for _ in range(self.pick([0, 0, 1, 2, 3]) if x.rank else 0):
            array = np.asarray(self.array([x.shape[axis]], x.dtype))
            along = ops.constant(array) if self.chance(0.7) else self.passed(array)
            name = self.pick(["add", "subtract", "multiply", "maximum"])
            x = ops.elementwise(name, x, ops.broadcast(along, x.shape, [axis]))
            # A scale may move into the weights. The sums must then still be exact.
            require(not x.is_float or not (np.isfinite(x.ideal) & (abs(x.ideal) > 2**20)).any())
        return x

    # Scans, sorts, gathers and scatters.

    def scan(self, x):
        axis, is_reversed = self.axis(x), self.chance(0.3)
        require(x.shape[axis] > 1 and x.size * x.shape[axis] <= MAX_PRODUCTS)
        sizes = [extent if each == axis else 1 for each, extent in enumerate(x.shape)]
        padding = [[0, size - 1] if is_reversed else [size - 1, 0] for size in sizes]
        return ops.reduce_window(self.combiner(x), x, sizes, [1] * x.rank, [1] * x.rank, padding)

    def sort(self, x):
        axis = self.axis(x)
        carried = [self.like(x.shape, self.pick(self.dtypes)) for _ in range(self.pick([0, 0, 1]))]
        carried += [ops.iota(x.shape, I32, axis)] * self.chance(0.5)
        return interpreted.sort([x, *carried], axis, self.pick(["LT", "GT"]))

    def windows(self, x, distinct=False):
        """With the indices. If `distinct`, no two windows overlap."""
        require(x.rank and x.size)
        indexed = self.shuffled(self.axes(x)[:2])
        batched = [axis for axis in range(x.rank) if axis not in indexed and self.chance(0.2)]
        sizes = [n if self.chance(0.7) else self.pick(range(1, n + 1)) for n in x.shape]
        for axis in indexed + batched:
            sizes[axis] = 1 if axis in batched or self.chance(0.7) else min(3, x.shape[axis])
        collapsed = [
            a for a in range(x.rank) if sizes[a] == 1 and a not in batched and self.chance(0.8)
        ]
        free = [(None, self.pick(EDGES[:14])) for _ in range(self.pick([0, 1, 1, 1, 2]))]
        batch = self.shuffled([*free, *((axis, x.shape[axis]) for axis in batched)])
        points = [extent for _, extent in batch]
        kept = [sizes[axis] for axis in range(x.rank) if axis not in collapsed + batched]
        require(self.fits([*points, *kept], x.dtype) and len(points) < 5)

        starts = self.starts(points, [(x.shape[axis], sizes[axis]) for axis in indexed], distinct)
        vector_axis = self.pick(range(len(points) + 1))
        if len(indexed) == 1 and self.chance(0.5):
            vector_axis, starts = len(points), starts[..., 0]
        else:
            starts = np.moveaxis(starts, -1, vector_axis)
        places = [[owner for owner, _ in batch].index(axis) for axis in batched]
        places = [place + (place >= vector_axis) for place in places]
        window_axes = sorted(self.shuffled(range(len(points) + len(kept)))[: len(kept)])
        shape = list(points)
        for axis, size in zip(window_axes, kept, strict=True):
            shape.insert(axis, size)
        indices = (
            ops.constant(starts) if starts.size <= 64 and self.chance(0.2) else self.passed(starts)
        )
        return indices, Windows(
            sizes, indexed, collapsed, batched, places, vector_axis, window_axes, shape
        )

    def starts(self, points, spans, distinct):
        """A vector for each point. Some windows lie partly or wholly outside."""
        if distinct:
            slots = [extent // size + 3 for extent, size in spans]
            require(prod(points) <= prod(slots))
            chosen = self.data.permutation(prod(slots))[: prod(points)].reshape(points)
            starts = (np.stack(np.unravel_index(chosen, slots), -1) - 1) * [s for _, s in spans]
        else:
            limits = [extent + 2 for extent, _ in spans]
            starts = self.data.integers(self.pick([-2, 0]), limits, [*points, len(spans)])
        sizes = [size for size in (1, 2, 4, 4, 4, 8) if starts.max() + 3 < 2 ** (8 * size - 1)]
        return starts.astype(f"{self.pick('iu' if starts.min() >= 0 else 'i')}{self.pick(sizes)}")

    def any_gather(self, x):
        return interpreted.gather(x, *self.windows(x))

    def scatter(self, x):
        name = None if self.chance(0.4) else self.combiner(x)
        indices, windows = self.windows(x, distinct=name is None)
        updates = self.like(windows.shape, x.dtype)
        require(name != "add" or _add_exactly(x, updates))
        return interpreted.scatter(name, x, indices, updates, windows)

    def unpool(self, x):
        require(x.dtype != BOOL and x.size)
        axes = self.axes(x)[:2]
        slides = [
            self.sliding(n) if a in axes else (1, 1, 1, [0, 0]) for a, n in enumerate(x.shape)
        ]
        sizes, strides, _, padding = map(list, zip(*slides, strict=True))
        pooled = ops.reduce_window("maximum", x, sizes, strides, [1] * x.rank, padding)
        source = self.like(pooled.shape, x.dtype)
        require(_add_exactly(source))
        return interpreted.select_and_scatter(x, source, sizes, strides, padding)

    # Loops and branches.

    def body(self, x, counter=()):
        """A graph from a value like `x` to another, and the outside values that it also takes."""
        require(x.size <= 3000 and self.bodies < 4)
        self.bodies += 1
        state, outside = ops.argument(x.array()), (self.pool, self.counters)
        self.pool, self.counters = [state], list(counter)
        try:
            self.grow(BODY_MOVES, 1 + self.pick([1, 1, 2, 3, 4]))
            result = self.pool[-1]
            if result.type != x.type:
                result = self.pick([each for each in self.pool if each.type == x.type][-2:])
        finally:
            self.pool, self.counters = outside
        own = (*counter, state)
        values = Graph((*own, *self.arguments), (result,)).values()
        require(not any(map(_may_round_or_trap, values)))
        captured = [each for each in self.arguments if each in values]
        require(can_interpret(graph := Graph((*own, *captured), (result,))))
        return graph, captured

    def loop(self, x):
        graph, captured = self.body(x, [ops.argument(np.int32(0))])
        trips = np.asarray(self.pick([0, 1, 2, 3, 3, 5]), I32)
        trips = ops.constant(trips) if self.chance(0.5) else self.passed(trips)
        return interpreted.loop(self.symbol(), graph, x, trips, captured)

    def at_counter(self, x):
        """Moves a part of the state to where the counter says."""
        sizes, counter = self.part_of(x), self.pick(self.counters)
        source, target = (
            [counter if self.chance(0.5) else self.indices((), n, I32) for n in x.shape]
            for _ in "st"
        )
        part = ops.dynamic_slice(x if self.chance(0.6) else self.partner(x), source, sizes)
        return ops.dynamic_update_slice(x, part if self.chance(0.5) else self.binary(part), target)

    def branch(self, x):
        count = self.pick([2, 2, 3])
        is_if = count == 2 and self.chance(0.6)
        selector = self.like((), BOOL) if is_if else self.indices((), count, I32)
        cases = [(graph, [x, *captured]) for graph, captured in map(self.body, [x] * count)]
        return interpreted.branch(self.symbol(), selector, cases)

    def symbol(self):
        return f"body_{self.random.getrandbits(32)}"

    # The rest of the elementwise ops.

    def bits(self, x):
        require(x.dtype in INTEGERS)
        if self.chance(0.3):
            return interpreted.elementwise(self.pick(["popcnt", "count_leading_zeros"]), x)
        name = self.pick(["shift_left", "shift_right_logical", "shift_right_arithmetic"])
        return interpreted.elementwise(name, x, self.partner(x))

    def rare_float(self, x):
        require(x.is_float)
        match self.pick(["round_nearest_afz", "is_finite", "remainder", "reduce_precision"]):
            case "is_finite":
                return interpreted.elementwise("is_finite", x, dtype=BOOL)
            case "remainder":
                return interpreted.elementwise("remainder", x, self.partner(x))
            case "reduce_precision":
                require(x.dtype in (F32, F64))
                widths = f"exponent_bits = {self.pick([5, 8])} : i32, mantissa_bits = 2 : i32"
                return interpreted.elementwise("reduce_precision", x, attributes=widths)
        return interpreted.elementwise("round_nearest_afz", x)

    def clamp(self, x):
        return interpreted.elementwise("clamp", self.partner(x), x, self.partner(x))

    def bitcast(self, x):
        """Only to integers: as a float, any bits might be too large to compute on."""
        return interpreted.bitcast(x, self.pick(INTEGERS))

    def nibbles(self, x):
        require(x.dtype in INTEGERS)
        narrow = interpreted.elementwise("convert", x, dtype=self.pick(INT4S))
        narrow = self.pick([self.transpose, self.reverse, self.roll, self.reshape])(narrow)
        return interpreted.elementwise("convert", narrow, dtype=x.dtype)


def _add_exactly(*values):
    """In any order, in their own type."""
    if not values[0].is_float:
        return True
    finite = np.concatenate([each.ideal[np.isfinite(each.ideal)] for each in values])
    most = 2 ** ml_dtypes.finfo(values[0].dtype).nmant
    return (finite == np.rint(finite)).all() and abs(finite).sum() <= most


def _may_round_or_trap(value):
    """On the values of some later trip."""
    if value.op is None or value.op.functions:
        return False
    has_floats = any(each.is_float for each in (value, *value.op.operands))
    found = ROUNDS_OR_TRAPS.search(value.op.text)
    return bool(found) and (has_floats or found[1] in ("divide", "remainder"))

"""Random networks: products and convolutions in turn, mostly with constant weights.

They are large enough for threads, packed panels, split sums and several tiles each way.
"""

from dataclasses import replace
from math import prod

import numpy as np

from . import operations as ops
from .full_generator import EDGES, FullGenerator
from .generator import prime_factors
from .graph import BF16, F32, F64
from .operations import require

WIDTHS = [*EDGES, 6, 12, 24, 48, 49, 96, 100, 192, 256, 384, 513, 1000]
MAX_PRODUCTS = 12_000_000
MOVES = {
    **{"dense": 12, "filter": 12, "attend": 3, "activate": 6, "residual": 3, "branches": 3},
    **{"transpose": 3, "reshape": 2, "slice": 1, "pad": 1, "pool_windows": 2, "reduce": 1},
    **{"normalize": 1, "softmax": 1, "convert": 1},
}


def network(number):
    return NetworkGenerator(number, large=False).graph()


class NetworkGenerator(FullGenerator):
    dtypes = (*[F32] * 6, BF16, np.dtype("f2"), F64, np.dtype("i1"))
    lengths = 1, 2, 3, 3, 4, 5

    def __init__(self, number, large):
        super().__init__(number, large)
        self.has_specials, self.weights_made = self.chance(0.1), []

    def moves(self):
        return MOVES

    def fits(self, shape, dtype):
        return len(shape) <= 5 and prod(shape) <= 300_000

    def first_shape(self, dtype):
        if self.chance(0.5):
            side = [self.pick([3, 7, 8, 13, 14, 17, 28, 33]) for _ in range(2)]
            channels = self.pick(WIDTHS[:20])
            image = self.pick([[channels, *side], [*side, channels]])
            return [self.pick([1, 1, 2, 3]), *image]
        rows = self.pick(
            [[1], [1, 1], [self.pick(WIDTHS)], [self.pick([2, 3, 4]), self.pick(EDGES)]]
        )
        return [*rows, self.pick([n for n in [*WIDTHS, 4099] if n * prod(rows) <= 150_000])]

    def with_options(self, results):
        graph = super().with_options(results)
        frozen = [each for each in self.weights_made if each in graph.arguments] * self.chance(0.8)
        return replace(
            graph,
            constants=(*graph.constants, *frozen),
            input_layouts={x: order for x, order in graph.input_layouts.items() if x not in frozen},
            donate=tuple(each for each in graph.donate if each not in frozen),
        )

    def weights(self, shape, dtype):
        """Mostly zeros, so that the values of deep layers stay exact."""
        require(self.fits(shape, dtype))
        array = self.data.integers(-1, 2, shape) * (self.data.random(shape) < 0.3)
        self.weights_made.append(self.passed(array.astype(dtype)))
        return self.weights_made[-1]

    def width(self, products_each):
        return self.pick([n for n in WIDTHS if n * products_each <= MAX_PRODUCTS])

    def dense(self, x):
        axis = x.rank - 1 if x.rank and self.chance(0.8) else self.axis(x)
        extents = {axis: x.shape[axis], x.rank: self.width(x.size)}
        right = self.shuffled(extents)
        weights = self.weights([extents[label] for label in right], x.dtype)
        return self.epilogue(
            ops.dot_general(x, weights, list(range(x.rank)), right, [], [axis], self.wider(x))
        )

    def filter(self, x):
        require(x.rank == 4 and x.size)
        labels = self.pick([["b01f", "01io", "b01f"], ["bf01", "oi01", "bf01"]])
        channels, size = x.shape[labels[0].index("f")], self.pick([1, 1, 3, 3, 3, 5])
        groups = self.pick([1, 1, 1, 1, channels, *prime_factors(channels)[:1]])
        outputs = groups * (1 if groups == channels > 1 else self.width(x.size * size * size))
        filters = {"0": size, "1": size, "i": channels // groups, "o": outputs}
        require(self.fits([x.size // channels, outputs], x.dtype))
        weights = self.weights([filters[each] for each in labels[1]], x.dtype)
        stride, padding = self.pick([1, 1, 2]), self.pick([0, size // 2, size // 2])
        geometry = [stride] * 2, [1, 1], [[padding] * 2] * 2
        y = ops.convolution(x, weights, labels, groups, *geometry, dtype=self.wider(x))
        return self.epilogue(y)

    def attend(self, x):
        """Rows against rows, in a batch: neither operand is a constant."""
        require(x.rank >= 2 and x.size * x.shape[-2] <= MAX_PRODUCTS)
        *batch, row, depth = range(x.rank)
        left, right = [*batch, row, depth], [*batch, x.rank, depth]
        return ops.dot_general(x, self.partner(x), left, right, batch, [depth])

    def activate(self, x):
        return ops.elementwise(self.pick(["maximum", "minimum"]), x, self.splat(3, x))

    def residual(self, x):
        return ops.elementwise("add", x, self.pick([y for y in self.pool if y.type == x.type]))

    def branches(self, x):
        pieces = [self.activate(self.filter(x) if x.rank == 4 else self.dense(x)) for _ in range(2)]
        first, second = pieces
        require((first.dtype, first.rank) == (second.dtype, second.rank))
        differing = [axis for axis in range(first.rank) if first.shape[axis] != second.shape[axis]]
        return ops.concatenate(pieces, *differing) if len(differing) == 1 else pieces

"""Random graphs around products and convolutions that are large enough for `wgmma`.

Their operands come through arithmetic, and through views that TMA may or may not follow.
"""

from contextlib import suppress
from dataclasses import replace
from math import prod

import ml_dtypes
import numpy as np

from . import operations as ops
from .graph import BF16
from .network_generator import NetworkGenerator
from .operations import Unsuitable, require

SIDES = [[64], [64], [72], [96], [128], [128], [136], [200], [256], [264], [65], [99], [130]]
SIDES += [[2, 64], [3, 32], [5, 24], [2, 128], [9, 8]]
DEPTHS = [*SIDES, [320], [448], [520], [1024], [2, 3, 64], [2056], [4096]]
BATCHES = [[], [], [], [2], [3], [2, 2]]
IMAGES = [
    [2, 3, 64],
    [1, 2, 128],
    [2, 9, 7],
    [3, 8, 8],
    [1, 13, 17],
    [3, 70],
    [1, 150],
    [2, 4, 5, 6],
]
MAX_PRODUCTS = 12_000_000
EIGHT_BIT_FLOATS = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
VIEWS = ["plain"] * 8 + ["sliced", "padded"] * 3 + ["joined", "picked", "turned"]
SOURCES = [*VIEWS, "scaled", "widened"]
AFTERWARDS = {"transpose": 4, "concat": 3, "activate": 3, "binary": 2, "convert": 2, "dense": 2}
AFTERWARDS |= {"pad": 1, "reshape": 1, "slice": 1, "reduce": 1}


def products(number):
    return ProductGenerator(number, large=False).graph()


class ProductGenerator(NetworkGenerator):
    @np.errstate(all="ignore")
    def graph(self):
        dtype = self.pick([BF16, np.dtype("f2")] * 2 + [np.dtype("i1")])
        self.stored = self.pick([None] * 5 + [EIGHT_BIT_FLOATS]) if dtype.itemsize == 2 else None
        while not self.pool:
            with suppress(Unsuitable):
                self.pool += self.pick([self.contraction] * 3 + [self.convolution] * 2)(dtype)
        self.grow(AFTERWARDS, len(self.pool) + self.pick([0, 0, 1, 1, 2]))
        return replace(self.with_options(self.results()), fusion="tiled")

    def fits(self, shape, dtype):
        return len(shape) <= 6 and prod(shape) <= 600_000

    def results(self):
        return (*self.pool[: self.apart], self.pool[-1])

    def contraction(self, dtype):
        """One product; or two, side by side or with one epilogue."""
        kinds = [self.pick(choices) for choices in (BATCHES, SIDES, SIDES, DEPTHS)]
        extents = [extent for kind in kinds for extent in kind]
        require(prod(extents) <= MAX_PRODUCTS)
        labels = iter(range(len(extents)))
        batch, m, n, k = ([next(labels) for _ in kind] for kind in kinds)
        orders = [self.order(batch, side, k) for side in (m, n)]
        x, y = (self.operand([extents[label] for label in order], dtype) for order in orders)
        wider = self.wider(x)
        made = [self.epilogue(ops.dot_general(x, y, *orders, batch, k, wider))]
        self.apart = 0
        if self.chance(0.2):
            other = ops.dot_general(x, self.operand(y.shape, dtype), *orders, batch, k, wider)
            self.apart = int(self.chance(0.4))
            made.append(other if self.apart else ops.elementwise("maximum", made[0], other))
        return made

    def convolution(self, dtype):
        image = self.pick(IMAGES)
        spatial, groups = "012"[: len(image) - 1], self.pick([1, 1, 1, 2])
        channels, filters = self.pick([32, 64, 64, 96, 128]), self.pick([64, 80, 128])
        sizes, strides, dilations = (
            [self.pick(each) for _ in spatial] for each in ([1, 2, 3], [1, 1, 2, 3], [1, 1, 2])
        )
        padding = [[self.pick([0, n // 2, n // 2, 2]) for _ in range(2)] for n in sizes]
        geometry = zip(image[1:], sizes, strides, dilations, padding, strict=True)
        pixels = [(n + sum(pad) - (s - 1) * d - 1) // step + 1 for n, s, step, d, pad in geometry]
        products = image[0] * prod(pixels) * prod(sizes) * channels * filters * groups
        require(min(pixels) > 0 and image[0] * prod(pixels) >= 64 and products <= MAX_PRODUCTS)
        x, self.apart = self.operand([*image, channels * groups], dtype), 0
        shape, order = [*sizes, channels, filters * groups], f"{spatial}io"
        if self.chance(0.5):
            shape, order = [shape[-1], *shape[:-1]], f"o{spatial}i"
        labels, weights = [f"b{spatial}f", order, f"b{spatial}f"], self.weights(shape, dtype)
        rare = {"dtype": self.wider(x), "reversal": [self.chance(0.1) for _ in spatial]}
        return [ops.convolution(x, weights, labels, groups, strides, dilations, padding, **rare)]

    def order(self, *kinds):
        if self.chance(0.15):
            return self.shuffled([label for kind in kinds for label in kind])
        kinds = self.shuffled(kinds) if self.chance(0.3) else [kinds[0], *self.shuffled(kinds[1:])]
        return [label for kind in kinds for label in kind]

    def small(self, shape, dtype):
        require(self.fits(shape, dtype) and min(shape) > 0)
        return self.passed(self.data.integers(-2, 3, shape).astype(dtype))

    def operand(self, shape, dtype):
        if self.stored:
            return ops.convert(self.viewed(shape, self.pick(self.stored), VIEWS), dtype)
        return self.viewed(shape, dtype, SOURCES)

    def viewed(self, shape, dtype, sources):
        source, axis = self.pick(sources), self.pick([len(shape) - 1, *range(len(shape))])
        low, high = ([0] * len(shape) for _ in range(2))
        low[axis], high[axis] = (self.pick([0, 8, 8, 16, 1, 3]) for _ in range(2))

        def grown(sign):
            return [n + sign * (a + b) for n, a, b in zip(shape, low, high, strict=True)]

        if source == "sliced":
            ranges = [(start, start + n, 1) for start, n in zip(low, shape, strict=True)]
            return ops.slice_of(self.small(grown(1), dtype), ranges)
        if source == "padded":
            filler = ops.constant(np.array(self.pick([0, 0, 0, 1]), dtype))
            return ops.pad(self.small(grown(-1), dtype), filler, low, high, [0] * len(shape))
        if source == "joined":
            rest = [*shape[:axis], low[axis] + high[axis], *shape[axis + 1 :]]
            return ops.concatenate([self.small(each, dtype) for each in (grown(-1), rest)], axis)
        if source == "widened":
            return ops.convert(self.small(shape, np.dtype("i1")), dtype)
        x = self.small(shape, dtype)
        if source == "scaled":
            scales = ops.broadcast(self.small([shape[axis]], dtype), shape, [axis])
            return ops.elementwise(self.pick(["multiply", "add"]), x, scales)
        if source == "picked":
            return ops.gather(x, self.indices([shape[axis]], shape[axis], np.dtype("i4")), axis)
        return ops.reverse(x, [axis]) if source == "turned" else x

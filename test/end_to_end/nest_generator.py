"""Random nested reductions: products, work on their results, and reductions along either side.

Attention and its gradients are of this kind, and most of these graphs are neither.
"""

from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from . import operations as ops
from .graph import BF16, F32, F64
from .operations import Unsuitable, require
from .product_generator import ProductGenerator

BATCHES = [[], [2], [2], [3], [2, 2]]
SIDES = [[1], [3], [17], [33], [64], [70], [128], [131], [200], [321], [2, 64], [3, 23], [2, 80]]
WIDTHS = [[2], [7], [8], [16], [16], [24], [32], [2, 4], [3, 5]]
STEPS = {"softmax": 4, "center": 2, "normalize": 1, "masked": 4, "met": 3, "biased": 3}
STEPS |= {"activate": 2, "rounded": 1}
MAX_ELEMENTS = 130_000


def nests(number):
    return NestGenerator(number, large=False).graph()


class NestGenerator(ProductGenerator):
    """Every value of the pool has the axes of the batch, the rows and the middle, in one order."""

    stored = None

    @np.errstate(all="ignore")
    def graph(self):
        self.dtype = self.pick([F32] * 5 + [F64, BF16, np.dtype("f2"), np.dtype("f2")])
        results = []
        while not results:
            with suppress(Unsuitable):
                self.extents_of = []
                kinds = [self.labelled(each) for each in (BATCHES, SIDES, SIDES)]
                require(prod(self.extents_of) <= MAX_ELEMENTS)
                self.batch, self.rows, self.middle = kinds
                self.labels = [label for kind in kinds for label in kind]
                self.pool = [self.first()]
                self.grow(STEPS, self.pick([2, 3, 4, 5, 6]))
                results = [self.last(self.pool[-1], self.middle)]
                results += [self.end() for _ in range(self.pick([0, 0, 1, 2, 3]))]
        return replace(self.with_options(tuple(self.shuffled(results))), fusion="tiled")

    def labelled(self, choices):
        start = len(self.extents_of)
        self.extents_of += self.pick(choices)
        return list(range(start, len(self.extents_of)))

    def over(self, labels, dtype):
        return self.operand([self.extents_of[label] for label in labels], dtype)

    def first(self):
        k = self.labelled(WIDTHS)
        orders = [self.order(self.batch, side, k) for side in (self.rows, self.middle)]
        x, y = (self.over(order, self.dtype) for order in orders)
        wide = F32 if self.dtype.itemsize == 2 else None
        scores = ops.dot_general(x, y, *orders, self.batch, k, wide)
        made = self.batch + [n for order in orders for n in order if n not in self.batch + k]
        scores = ops.transpose(scores, [*map(made.index, self.labels)])
        return ops.elementwise("multiply", scores, self.splat(0.25, scores))

    def last(self, x, side):
        x = ops.convert(x, self.dtype) if x.dtype != self.dtype else x
        order = self.order(self.batch, side, self.labelled(WIDTHS))
        wide = F32 if self.dtype.itemsize == 2 else None
        return ops.dot_general(
            x, self.over(order, x.dtype), self.labels, order, self.batch, side, wide
        )

    def end(self):
        x, side = self.pick(self.pool), self.pick([self.rows, self.middle])
        return self.last(x, side) if self.chance(0.7) else ops.reduce(self.combiner(x), x, side)

    def axes(self, x):
        return self.middle if self.chance(0.9) else self.rows

    def masked(self, x):
        """It leaves each row its first key, so that a softmax has no NaN."""
        row, key = (
            ops.iota(x.shape, np.dtype("i4"), side[-1]) for side in (self.rows, self.middle)
        )
        if self.chance(0.3):
            ends = self.data.integers(0, x.shape[self.middle[-1]], x.shape[: len(self.batch)])
            row = ops.broadcast(self.passed(np.asarray(ends, "i4")), x.shape, self.batch)
        is_softmax = self.chance(0.6)
        x = ops.select(ops.compare("GE", row, key), x, self.splat(-np.inf if is_softmax else 0, x))
        if not is_softmax:
            return x
        peak = self.spread_back("maximum", x, self.middle)
        powers = ops.elementwise("exponential", ops.elementwise("subtract", x, peak))
        return ops.elementwise("divide", powers, self.spread_back("add", powers, self.middle))

    def met(self, x):
        other = self.first() if self.chance(0.7) else self.pick(self.pool)
        return ops.elementwise(self.pick(["multiply", "add", "maximum"]), x, other)

    def biased(self, x):
        axes = [label for label in self.labels if self.chance(0.5)]
        bias = self.small([x.shape[axis] for axis in axes] or [1], x.dtype)
        bias = bias if axes else ops.reshape(bias, [])
        return ops.elementwise("subtract", x, ops.broadcast(bias, x.shape, axes))

    def rounded(self, x):
        return ops.convert(ops.convert(x, BF16), x.dtype)

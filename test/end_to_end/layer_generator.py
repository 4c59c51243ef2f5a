"""Random layers of a network at their real sizes, for looking at counters.

Each reads or writes a few MiB, in windows, in groups or by columns, with a little work around it.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from . import operations as ops
from .generator import MIB, Generator
from .graph import BF16, F32
from .operations import Unsuitable, require

CHANNELS = [1, 3, 3, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256]
SIDES = [7, 14, 19, 28, 32, 55, 56, 64, 112, 224]
COLUMNS = [2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 32, 40, 64, 65, 85, 96, 128]
MAX_PRODUCTS = 1 << 28
ORDERS = [["b01f", "01io", "b01f"], ["bf01", "oi01", "bf01"], ["b01f", "oi01", "b01f"]]


def layer(number):
    return LayerGenerator(number, large=True).graph()


class LayerGenerator(Generator):
    dtypes = F32, F32, np.dtype("f2"), BF16

    @np.errstate(all="ignore")
    def graph(self):
        while not self.pool:
            self.arguments.clear()
            self.dtype, self.labels = self.pick(self.dtypes), self.pick(ORDERS)
            with suppress(Unsuitable):
                move = self.pick(
                    [*[self.filter] * 4, self.pooling, self.dense, *[self.columns] * 2]
                )
                self.pool.append(move())
        result = self.pool[-1]
        if self.chance(0.5):
            result = ops.elementwise("maximum", result, self.splat(0, result))
        graph = self.with_options((result,))
        frozen = tuple(graph.arguments[1:]) * self.chance(0.5)
        return replace(graph, constants=frozen, input_layouts={}, output_layouts={}, donate=())

    def count_for(self, shape):
        """How many of these make 1 to 4 MiB."""
        return -(-self.pick([1, 2, 4]) * MIB // (prod(shape) * self.dtype.itemsize))

    def image(self):
        extents = {"f": self.pick(CHANNELS), "0": (side := self.pick(SIDES)), "1": side}
        extents["b"] = self.count_for(extents.values())
        return self.argument([extents[each] for each in self.labels[0]], self.dtype)

    def filter(self):
        x, size = self.image(), self.pick([1, 1, 3, 3, 3, 5, 7])
        channels = x.shape[self.labels[0].index("f")]
        groups = self.pick([1, 1, 1, 1, channels, self.pick([2, 4, 8, 32])])
        filters = groups * self.pick([1, 1, 2]) if groups == channels > 1 else self.pick(CHANNELS)
        require(channels % groups == filters % groups == 0)
        extents = {"0": size, "1": size, "i": channels // groups, "o": filters}
        stride, padding = self.pick([1, 1, 2]), self.pick([0, size // 2, size // 2])
        pixels = x.size // channels // stride**2
        require(pixels * prod(extents.values()) <= MAX_PRODUCTS)
        require(self.fits([pixels, filters], x.dtype))
        weights = self.argument([extents[each] for each in self.labels[1]], x.dtype)
        geometry = [stride] * 2, [1, 1], [[padding] * 2] * 2
        return ops.convolution(x, weights, self.labels, groups, *geometry)

    def pooling(self):
        size, stride, padding = self.pick([(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0), (5, 1, 2)])
        slides = [
            (size, stride, 1, [padding] * 2) if label.isdigit() else (1, 1, 1, [0, 0])
            for label in self.labels[0]
        ]
        geometry = map(list, zip(*slides, strict=True))
        return ops.reduce_window(self.pick(["add", "maximum"]), self.image(), *geometry)

    def dense(self):
        depth, width = (self.pick([*COLUMNS, 384, 768, 1000]) for _ in range(2))
        extents = [self.count_for([max(depth, width)]), depth, width]
        require(prod(extents) <= MAX_PRODUCTS)
        left, right = self.shuffled([0, 1]), self.shuffled([1, 2])
        x, y = (self.argument([extents[n] for n in each], self.dtype) for each in (left, right))
        return ops.dot_general(x, y, left, right, [], [1])

    def columns(self):
        """Runs of a table's columns, which are joined in another order or added up."""
        width, self.dtype = self.pick(COLUMNS), self.pick([self.dtype] * 3 + [np.dtype("u1")])
        x = self.argument([rows := self.count_for([width]), width], self.dtype)
        cuts = {0, width, *(self.pick(range(width)) for _ in range(self.pick([1, 2, 4])))}
        if is_sum := self.chance(0.3):
            cuts = range(0, width + 1, self.pick([n for n in (1, 2, 4, 8) if width % n == 0]))
        pieces = [ops.slice_of(x, [(0, rows, 1), (*run, 1)]) for run in pairwise(sorted(cuts))]
        first, *others = self.shuffled(pieces)
        if not is_sum:
            others = self.pick([others, others, others[1:], [*others, self.pick(pieces)]])
            others += [self.argument([rows, self.pick([1, 2, 5])], x.dtype)] * self.chance(0.2)
            first = self.pick([first, first, ops.reverse(first, [1])])
            return ops.concatenate([first, *(self.pick([y, self.unary(y)]) for y in others)], 1)
        for piece in others:
            first = ops.elementwise(self.pick(["add", "subtract"]), first, piece)
        return first

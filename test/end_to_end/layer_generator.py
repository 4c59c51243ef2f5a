"""Random layers of a network at their real sizes, for looking at counters.

Each reads or writes a few MiB: in windows, in groups, by columns, along a scan or in another order,
with a little work around it. Elements have 1 to 8 bytes, and half of the extents are odd.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from math import prod

import numpy as np

from . import operations as ops
from .generator import MIB, Generator
from .graph import BF16, F32, F64
from .operations import Unsuitable, require

CHANNELS = [1, 3, 3, 4, 5, 8, 12, 16, 21, 24, 32, 48, 64, 96, 128, 256]
SIDES = [7, 13, 14, 19, 27, 28, 32, 55, 56, 64, 112, 149, 224]
COLUMNS = [2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 32, 40, 64, 65, 85, 96, 128, 150, 255]
LENGTHS = [3, 5, 12, 31, 37, 49, 64, 67, 101, 128, 197, 250, 256, 509, 777, 1000, 1024, 1539]
MOVES = {
    **{"filter": 7, "patches": 1, "pooling": 2, "dense": 2, "columns": 3, "runs": 1},
    **{"running_total": 2, "reordered": 3, "rotations": 1, "planes": 1, "crop": 1, "totals": 1},
}
MAX_PRODUCTS = 1 << 28
ORDERS = [["b01f", "01io", "b01f"], ["bf01", "oi01", "bf01"], ["b01f", "oi01", "b01f"]]


def layer(number):
    return LayerGenerator(number, large=True).graph()


class LayerGenerator(Generator):
    dtypes = F32, F32, F32, BF16, F64, *map(np.dtype, ("f2", "f2", "i1", "u1", "u2", "i4", "i8"))

    @np.errstate(all="ignore")
    def graph(self):
        [move] = self.random.choices(list(MOVES), list(MOVES.values()))
        while not self.pool:
            self.arguments.clear()
            self.dtype, self.labels = self.pick(self.dtypes), self.pick(ORDERS)
            with suppress(Unsuitable):
                made = getattr(self, move)()
                self.pool += made if isinstance(made, list) else [made]
        if self.chance(0.5):
            with suppress(Unsuitable):
                self.pool = [ops.elementwise("maximum", x, self.splat(1, x)) for x in self.pool]
        graph = self.with_options(tuple(self.pool))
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

    def patches(self):
        """The first layer of a vision transformer."""
        size, channels = self.pick([2, 4, 7, 8, 14, 16]), self.pick([1, 3, 3, 3, 4])
        extents = {"f": channels, "0": (side := size * self.pick([7, 14, 16, 27])), "1": side}
        extents["b"] = self.count_for(extents.values())
        x = self.argument([extents[each] for each in self.labels[0]], self.dtype)
        extents = {"0": size, "1": size, "i": channels, "o": self.pick([24, 64, 96, 192])}
        require(x.size * extents["o"] <= MAX_PRODUCTS)
        require(self.fits([x.size // channels // size**2, extents["o"]], x.dtype))
        weights = self.argument([extents[each] for each in self.labels[1]], x.dtype)
        return ops.convolution(x, weights, self.labels, 1, [size] * 2, [1, 1], [[0, 0]] * 2)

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

    def runs(self):
        """Many thin runs of columns, which together are the whole of a row or most of it."""
        count, width = self.pick([6, 11, 20, 33, 50]), self.pick([1, 2, 3, 3, 5])
        x = self.argument([rows := self.count_for([count * width]), count * width], self.dtype)
        starts = self.shuffled(range(0, count * width, width))[self.pick([0, 0, 1]) :]
        pieces = [ops.slice_of(x, [(0, rows, 1), (at, at + width, 1)]) for at in starts]
        return ops.concatenate(pieces, 1)

    def tensor(self, rank):
        shape = [self.pick(LENGTHS) for _ in range(rank - 1)]
        return self.argument(self.shuffled([*shape, self.count_for(shape) | 1]), self.dtype)

    def running_total(self):
        x = self.tensor(self.pick([2, 2, 3]))
        require(x.shape[axis := self.axis(x)] > 1)
        return ops.scan(self.pick(["add", "add", "maximum"]), x, axis, self.chance(0.2))

    def reordered(self):
        x = self.tensor(self.pick([2, 2, 3, 3, 4]))
        require((order := self.shuffled(range(x.rank))) != sorted(order))
        return ops.transpose(x, order)

    def rotations(self):
        """Three tensors, each with another of its dimensions fastest."""
        total = x = self.tensor(3)
        for order in [1, 2, 0], [2, 0, 1]:
            other = self.argument([x.shape[order.index(axis)] for axis in range(3)], x.dtype)
            total = ops.elementwise("add", total, ops.transpose(other, order))
        return total

    def planes(self):
        """A mosaic is split into the planes of its colours."""
        step, columns = self.pick([2, 2, 3, 4]), self.pick(LENGTHS[3:])
        shape = [step * self.count_for([step, step, columns]), step * columns]
        x = self.argument(shape, self.dtype)
        corners = product(range(step), repeat=2)
        return [ops.slice_of(x, [(a, shape[0], step), (b, shape[1], step)]) for a, b in corners]

    def crop(self):
        """A border is cut off, or added."""
        x = self.image()
        edges = [self.pick([0, 1, 2, 3]) * label.isdigit() for label in self.labels[0]]
        require(any(edges))
        if self.chance(0.5):
            return ops.pad(x, ops.constant(np.zeros((), x.dtype)), edges, edges, [0] * 4)
        return ops.slice_of(x, [(n, e - n, 1) for n, e in zip(edges, x.shape, strict=True)])

    def totals(self):
        x = self.tensor(self.pick([2, 3]))
        return ops.reduce(self.pick(["add", "maximum"]), x, [self.axis(x)])

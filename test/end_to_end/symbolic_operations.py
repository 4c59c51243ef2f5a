"""The ops of operations.py on symbolic shapes: each one's shape, and how a front end builds it."""

from math import prod

import numpy as np

from ongrain.dialects.algebra.size import ceil_div, is_symbolic, largest
from ongrain.dialects.support.ops import shape_of
from ongrain.passes.importing import tensors
from ongrain.passes.importing.extents import Span

from . import operations as ops
from .graph import BOOL
from .symbolic_graph import Recipe, SymbolicValue, element_type


def _made(dtype, shape, reference, build, *arguments, products=0):
    return SymbolicValue(dtype, tuple(shape), Recipe(reference, build, arguments, products))


def constant(array):
    def build(array):
        return tensors.constant(array, element_type(array.dtype))

    return _made(array.dtype, array.shape, ops.constant, build, array)


def number(size, dtype):
    def build(size):
        return tensors.full(size, (), element_type(dtype))

    return _made(dtype, (), lambda size: ops.constant(np.array(size).astype(dtype)), build, size)


def iota(shape, dtype, axis):
    def build(shape, dtype, axis):
        return tensors.iota(shape, axis, element_type(dtype))

    ops.require(dtype != BOOL)
    return _made(dtype, shape, ops.iota, build, shape, dtype, axis)


def elementwise(name, x, *others):
    return _made(x.dtype, x.shape, ops.elementwise, tensors.apply, name, x, *others)


def compare(direction, x, y):
    return _made(BOOL, x.shape, ops.compare, tensors.compare, direction, x, y)


def convert(x, dtype):
    def build(x, dtype):
        return tensors.convert(x, element_type(dtype))

    return _made(dtype, x.shape, ops.convert, build, x, dtype)


def select(condition, x, y):
    def build(*operands):
        return tensors.apply("select", *operands)

    return _made(x.dtype, x.shape, ops.select, build, condition, x, y)


def transpose(x, order):
    shape = [x.shape[axis] for axis in order]
    return _made(x.dtype, shape, ops.transpose, tensors.transpose, x, order)


def reshape(x, shape):
    return _made(x.dtype, shape, ops.reshape, tensors.reshape, x, shape)


def reverse(x, axes):
    return _made(x.dtype, x.shape, ops.reverse, tensors.reverse, x, axes)


def broadcast(x, shape, axes):
    return _made(x.dtype, shape, ops.broadcast, tensors.broadcast, x, shape, axes)


def slice_of(x, ranges):
    def spans(ranges):
        return [Span(start, ceil_div(stop - start, step), step) for start, stop, step in ranges]

    def reference(x, ranges):
        ops.require(all(0 <= start <= stop for start, stop, _ in ranges))
        return ops.slice_of(x, ranges)

    shape = [span.count for span in spans(ranges)]
    return _made(x.dtype, shape, reference, lambda x, r: tensors.sliced(x, spans(r)), x, ranges)


def concatenate(pieces, axis):
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return _made(pieces[0].dtype, shape, ops.concatenate, tensors.concatenate, pieces, axis)


def pad(x, filler, *amounts):
    def build(x, filler, *amounts):
        return tensors.pad(x, filler, list(zip(*amounts, strict=True)))

    rows = zip(x.shape, *amounts, strict=True)
    shape = [low + largest((n - 1) * (gap + 1) + 1, 0) + high for n, low, high, gap in rows]
    return _made(x.dtype, shape, ops.pad, build, x, filler, *amounts)


def gather(x, indices, axis):
    def build(x, indices, axis):
        return tensors.gather(x, [axis], tensors.reshape(indices, (*shape_of(indices), 1)))

    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    return _made(x.dtype, shape, ops.gather, build, x, indices, axis)


def dynamic_update_slice(x, update, starts):
    def build(x, update, starts):
        return tensors.update_slice(x, update, dict(enumerate(starts)))

    def reference(x, update, starts):
        ops.require(all(np.less_equal(update.shape, x.shape)))
        return ops.dynamic_update_slice(x, update, starts)

    return _made(x.dtype, x.shape, reference, build, x, update, starts)


def _start(name, dtype):
    return tensors.constant(ops.identity(name, dtype).array(), element_type(dtype))


def reduce(name, x, axes):
    def build(name, value, axes):
        return tensors.reduce([value], [_start(name, x.dtype)], axes, tensors.combining(name))

    shape = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    return _made(x.dtype, shape, ops.reduce, build, name, x, axes)


def argmax(x, axis):
    index = np.dtype("i4")

    def body(a, i, b, j):
        tie = tensors.apply("and", tensors.compare("EQ", a, b), tensors.compare("LT", i, j))
        wins = tensors.apply("or", tensors.compare("GT", a, b), tie)
        return [tensors.apply("select", wins, *pair) for pair in ((a, b), (i, j))]

    def build(value, axis):
        places = tensors.iota(shape_of(value), axis, element_type(index))
        starts = _start("maximum", x.dtype), _start("minimum", index)
        return tensors.reduce([value, places], starts, [axis], body)

    op, shape = Recipe(ops.argmax, build, (x, axis)), x.shape[:axis] + x.shape[axis + 1 :]
    return [SymbolicValue(dtype, shape, op, n) for n, dtype in enumerate((x.dtype, index))]


def _slides(sizes, strides, dilations, padding):
    rows = zip(sizes, strides, dilations, padding, strict=True)
    return [tensors.Slide(*row, *edges) for *row, edges in rows]


def reduce_window(name, x, *geometry):
    slides = _slides(*geometry)

    def build(name, value, *_):
        start, body = _start(name, x.dtype), tensors.combining(name)
        return tensors.reduce_window([value], [start], slides, body)

    shape = map(tensors.Slide.count, slides, x.shape)
    return _made(x.dtype, shape, ops.reduce_window, build, name, x, *geometry)


def dot_general(x, y, left, right, batch, contracted, dtype=None):
    dtype = dtype or x.dtype
    extents = dict(zip(left + right, x.shape + y.shape, strict=True))
    free = [label for label in left + right if label not in batch + contracted]

    def build(x, y, *_):
        axes = (
            [[*map(side.index, kind)] for side in (left, right)] for kind in (batch, contracted)
        )
        return tensors.dot(x, y, *axes, element_type(dtype))

    shape, arguments = map(extents.get, batch + free), (x, y, left, right, batch, contracted, dtype)
    return _made(dtype, shape, ops.dot_general, build, *arguments, products=prod(extents.values()))


def convolution(x, weights, labels, groups, *geometry):
    ops.require(not is_symbolic(groups))
    places = "012"[: x.rank - 2]
    image, filters = (
        dict(zip(each, value.shape, strict=True))
        for each, value in zip(labels[:2], (x, weights), strict=True)
    )
    slides = _slides([filters[place] for place in places], *geometry)
    extents = {place: each.count(image[place]) for place, each in zip(places, slides, strict=True)}
    extents |= {"b": image["b"], "f": filters["o"]}

    def turned(value, old, new):
        return tensors.transpose(value, [*map(old.index, new)])

    def build(image, filters, *_):
        operands = (
            turned(image, labels[0], "bf" + places),
            turned(filters, labels[1], "oi" + places),
        )
        result = tensors.convolution(*operands, slides, groups, element_type(x.dtype))
        return turned(result, "bf" + places, labels[2])

    products = prod(extents.values()) * weights.size // filters["o"]
    shape, arguments = map(extents.get, labels[2]), (x, weights, labels, groups, *geometry)
    return _made(x.dtype, shape, ops.convolution, build, *arguments, products=products)

"""Winograd's F(2, 3): two results of a filter of three taps, from four products in place of six.

    m0 = (d0 - d2) * g0                      y0 = m0 + m1 + m2
    m1 = (d1 + d2) * (g0 + g1 + g2) / 2      y1 = m3 + m1 - m2
    m2 = (d1 - d2) * (g1 - g0 - g2) / 2
    m3 = (d1 - d3) * -g2

Along both axes of an image, that is 16 products for 36. Summed over the channels, they are a batch
of 16 matrix products, and the two transforms are elementwise work that fuses like any other.

Larger tiles would save more. But here each result takes in only the elements of its own window, so
a NaN reaches no other; and the constants are halves, so sums of small integers stay exact.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import ClassVar, NamedTuple

import numpy as np

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import IndexMap, dims_of
from ...dialects.algebra.size import ceil_div, hint, is_at_least, is_long, is_symbolic, largest
from ...dialects.support.constants import Array
from ...dialects.support.mlir import ir
from .fold_constants.evaluation import evaluate
from .fold_constants.tables import Table
from .graph.concats import concat
from .graph.generics import (
    accumulate,
    associative_step,
    element_at,
    elementwise,
    over_own_loops,
    read,
)
from .graph.nodes import (
    Constant,
    Node,
    Operation,
    Read,
    Reduced,
    ScalarNode,
    TensorNode,
    View,
    postorder,
    replaced,
)
from .graph.replacing import replace_nodes
from .graph.rewriting import GraphPass
from .graph.scalars import apply, arith
from .graph.views import constant, is_zero, splat, view, zeros

_TAPS, _RESULTS, _PRODUCTS = 3, 2, 4
_OF_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [-0.5, 0.5, -0.5], [0, 0, -1]], np.float32)
_INPUT_SIGNS, _RESULT_SIGNS = (-1, 1, -1, -1), (1, -1)
_LEAST_CHANNELS, _LEAST_TILES, _MOST_PRODUCTS_LEFT = 48, 16, 0.7
"""With fewer channels the transforms cost what is saved; with fewer tiles, the larger weights."""


@dataclass(frozen=True)
class Winograd(GraphPass):
    """Computes f32 convolutions with constant filters of 3 taps by fewer multiplications."""

    name: ClassVar[str] = "winograd"

    def rewrite(self, roots: list[Node]) -> list[Node]:
        found = (
            (node, _convolution(node)) for node in postorder(roots) if isinstance(node, Reduced)
        )
        return replace_nodes(roots, {node: partial(_transformed, x) for node, x in found if x})


class _Window(NamedTuple):
    axis: int
    """Of the image."""
    place: Dim
    tap: Dim


@dataclass(frozen=True)
class _Convolution:
    total: Reduced
    image: TensorNode
    point: tuple[Index, ...]
    weights: Table
    windows: list[_Window]
    filters: list[Dim]
    channels: list[Dim]


def _convolution(total: Reduced) -> _Convolution | None:
    """If it is one that gains."""
    step, start = associative_step(total.reduction.recurrences), total.reduction.recurrences[0].init
    is_sum = step and step[0].name == "arith.addf" and isinstance(total.element, ir.F32Type)
    if not (step and is_sum and is_zero(start)):
        return None
    match step[1]:
        case Operation(name="arith.mulf", operands=[Read() as first, Read() as second]):
            paths = sorted(map(_path, (first, second)), key=lambda x: isinstance(x[-1], Constant))
        case _:
            return None
    (image, point), (stored, at) = map(_source, paths)
    loops, rank = dims_of((*total.shape, *total.reduction.reduced)), len(total.shape)
    of_image, of_weights = (frozenset[Dim]().union(*(x.dims for x in own)) for own in (point, at))
    windows = [x for x in _windows(point, loops[rank:]) if x.place not in of_weights]
    taps = {window.tap for window in windows}
    if not (isinstance(stored, Constant) and windows and taps <= of_weights):
        return None
    filters = [dim for dim in loops[:rank] if dim in of_weights - of_image]
    channels = [dim for dim in loops[rank:] if dim not in taps]
    is_static = not (any(x.sizes for x in at) or any(is_symbolic(x.extent) for x in of_weights))
    if not (is_static and _gains(total, windows, filters, channels)):
        return None
    *_, (_, weights) = evaluate(paths[1][::-1])
    # A filter that mostly picks, as a shift does, must not take in the rounding of its neighbours.
    is_dense = 2 * np.count_nonzero(weights.array) > weights.array.size
    is_moderate = abs(weights.array).max() < np.finfo(np.float32).max / _PRODUCTS ** len(windows)
    found = _Convolution(total, image, point, weights, windows, filters, channels)
    return found if is_dense and is_moderate else None


def _path(scalar: Read) -> list[Node]:
    tensor = scalar.tensor
    return [scalar, tensor, tensor.source] if isinstance(tensor, View) else [scalar, tensor]


def _source(path: Sequence[Node]) -> tuple[TensorNode, tuple[Index, ...]]:
    scalar, tensor, *_ = path
    assert isinstance(scalar, Read)
    if isinstance(tensor, View):
        return tensor.source, tensor.map(scalar.coordinates)
    return scalar.tensor, scalar.coordinates


def _windows(point: Sequence[Index], reduced: Sequence[Dim]) -> list[_Window]:
    """The axes along which three neighbouring taps slide by single steps."""
    windows = []
    for axis, index in enumerate(point):
        match index.terms:
            case [(Dim() as place, 1), (Dim() as tap, 1)] if tap.extent == _TAPS:
                is_alone = all(x.dims.isdisjoint(index.dims) for x in replaced(point, axis))
                if is_alone and tap in reduced and place not in reduced:
                    windows.append(_Window(axis, place, tap))
    return windows


def _gains(
    total: Reduced, windows: Sequence[_Window], filters: Sequence[Dim], channels: Sequence[Dim]
) -> bool:
    widths = [prod(hint(dim.extent) for dim in side) for side in (filters, channels)]
    places = [hint(window.place.extent) for window in windows]
    tiles = [ceil_div(count, _RESULTS) for count in places]
    left = prod(tiles) * _PRODUCTS ** len(windows) / (prod(places) * _TAPS ** len(windows) or 1)
    rows = hint(prod(total.shape)) // widths[0] // _RESULTS ** len(windows)
    return (
        min(widths) >= _LEAST_CHANNELS
        and rows >= _LEAST_TILES * left
        and left <= _MOST_PRODUCTS_LEFT
    )


def _transformed(conv: _Convolution, new: Mapping[Node, Node]) -> Node:
    """The products' loops are the batch, the rows, the filters and the channels, in that order."""
    total, windows, image = conv.total, conv.windows, new[conv.image]
    assert isinstance(image, TensorNode)
    places = [window.place for window in windows]
    rows = [x for x in dims_of(total.shape) if is_long(x.extent) and x not in conv.filters]
    old = *(window.tap for window in windows), *rows, *conv.filters, *conv.channels
    tiled = {x.tap: _PRODUCTS for x in windows} | {x: ceil_div(x.extent, _RESULTS) for x in places}
    loops = dict(zip(old, dims_of(tiled.get(dim, dim.extent) for dim in old), strict=True))
    renamed = {dim: Index.of(loop) for dim, loop in loops.items()}
    shape, rank = tuple(loop.extent for loop in loops.values()), len(old) - len(conv.channels)

    weights = _transformed_weights(conv, [dim for dim in old if dim not in conv.filters])
    term = arith(
        "mulf",
        _transformed_image(conv, image, renamed),
        read(constant(weights.array, total.element), [renamed[dim] for dim in weights.dims]),
    )
    start = splat(shape[:rank], read(total.reduction.recurrences[0].init))
    products = accumulate(shape[rank:], "addf", start, term)

    return _transformed_results(conv, products, [*rows, *conv.filters])


def _transformed_results(conv: _Convolution, products: TensorNode, dims: Sequence[Dim]) -> Node:
    """`dims` are the result's that the products have, after their batch.

    A tile's results lie along loops of their own, so that no loop is divided.
    """
    places, count = [window.place for window in conv.windows], len(conv.windows)
    *outer, inner = products.shape[count:]
    space = IndexMap.identity((*outer, *[_RESULTS] * count, inner))
    tile, digits = [*space.results[: len(outer)], space.results[-1]], space.results[len(outer) : -1]
    body = _results(lambda numbers: element_at(products, [*numbers, *tile]), digits)
    *slower, fastest = (Index.of(dim) // (_RESULTS if dim in places else 1) for dim in dims)
    point = *slower, *(Index.of(place) % _RESULTS for place in places), fastest
    return view(elementwise(space.shape, body), IndexMap(conv.total.shape, point))


def _transformed_weights(conv: _Convolution, order: Sequence[Dim]) -> Table:
    """Under the old loops, though each tap has become four products. The filters are fastest."""
    dims = [dim for dim in (*order, *conv.filters) if dim in conv.weights.dims]
    array: Array = conv.weights.array.transpose([conv.weights.dims.index(dim) for dim in dims])
    for axis in range(len(conv.windows)):
        rest = array.reshape(_PRODUCTS**axis, _TAPS, -1)
        array = (_OF_WEIGHTS @ rest).reshape(replaced(array.shape, axis, _PRODUCTS))
    return Table(tuple(dims), array)


def _transformed_image(
    conv: _Convolution, image: TensorNode, renamed: Mapping[Dim, Index]
) -> ScalarNode:
    for axis, place, _ in conv.windows:  # The last tile of an odd extent reads one element more.
        end = conv.point[axis].constant + ceil_div(place.extent, _RESULTS) * _RESULTS + _TAPS - 1
        if not is_at_least(image.shape[axis], end):
            edge = replaced(image.shape, axis, largest(end - image.shape[axis], 0))
            image = concat(axis, [image, zeros(edge, image.element)])
    used = {dim for index in conv.point for dim in index.dims}
    loops, space = over_own_loops([renamed[dim] for dim in renamed if dim in used])
    own = dict(zip((dim for dim in renamed if dim in used), space.results, strict=True))

    def differences(windows: Sequence[_Window], values: dict[Dim, Index]) -> ScalarNode:
        if not windows:
            return element_at(image, [index.substitute(values) for index in conv.point])
        (_, place, tap), *others = windows
        first, second = (
            differences(others, values | {place: own[place] * _RESULTS, tap: step})
            for step in ((own[tap] + 2) // 3, own[tap] // 3 + 2)  # 0, 1, 1, 1 and 2, 2, 2, 3
        )
        return _signed_sum(first, second, _INPUT_SIGNS, own[tap])

    return read(elementwise(space.shape, differences(conv.windows, own)), [*map(Index.of, loops)])


def _results(
    product: Callable[[Sequence[Index]], ScalarNode],
    digits: Sequence[Index],
    chosen: Sequence[Index] = (),
) -> ScalarNode:
    """`digits` say which result of its tile it is, along the axes that have no product chosen."""
    if not digits:
        return product(chosen)
    numbers = digits[0] * 3, Index.of(1), Index.of(2)
    outer, middle, signed = (_results(product, digits[1:], [*chosen, n]) for n in numbers)
    return _signed_sum(arith("addf", outer, middle), signed, _RESULT_SIGNS, digits[0])


def _signed_sum(
    first: ScalarNode, second: ScalarNode, signs: Sequence[int], at: Index
) -> ScalarNode:
    sign = read(constant(np.array(signs, np.float32), first.type), [at])
    return apply("math.fma", (second, sign, first), (), (first.type,))

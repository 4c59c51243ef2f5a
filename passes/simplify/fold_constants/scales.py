"""Constant scales and shifts after a product with constant weights.

    ((x @ w + bias - mean) * rsqrt_variance) * gamma + beta   becomes   x @ (w * scale) + shift

From a product, the walk follows each value to its only user, through any views, and keeps the
value as `product * scale + shift`. It takes the furthest step at which the weights can absorb the
scale. Weights of 16 bits or fewer are left alone, since rounding them again would cost accuracy.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, Shape, dims_of
from ....dialects.algebra.size import Undecided
from ....dialects.support.constants import Array
from ....dialects.support.elements import dtype_of
from ..graph.generics import associative_step, bare_loop, over_own_loops, read
from ..graph.nodes import (
    Constant,
    Elementwise,
    Literal,
    Node,
    Operation,
    Read,
    Reduced,
    ScalarNode,
    View,
    postorder,
)
from ..graph.replacing import Replacement, rebuilt
from ..graph.scalars import arith, is_tractable
from ..graph.views import constant, view
from .evaluation import evaluate
from .tables import Table

_Users = Mapping[Node, list[Node | None]]
_Point = tuple[Index, ...]

_SHIFTS: dict[str, np.ufunc] = {"arith.addf": np.add, "arith.subf": np.subtract}
_SCALES: dict[str, np.ufunc] = {"arith.mulf": np.multiply, "arith.divf": np.divide}
_MAX_SHIFT = 2.0**20
"""A larger one is there to round the value, as in `x + 2**23 - 2**23`, and must stay."""


@dataclass(frozen=True)
class _Chain:
    """A value that is `product[coordinates] * scale + shift`. The tables hold f64."""

    coordinates: _Point
    scale: Table
    shift: Table
    zero: Table
    """With the sign that it has where it comes to zero."""

    def at(self, point: _Point, shape: Shape) -> "_Chain | None":
        coordinates = IndexMap(shape, self.coordinates)(point)
        chain = _Chain(coordinates, self.scale.at(point), self.shift.at(point), self.zero.at(point))
        return chain if is_tractable(coordinates) else None

    def then(self, op: Operation, position: int) -> "_Chain | None":
        """After an op that has this value as that operand, and a constant as the other."""
        if op.name not in _SHIFTS | _SCALES or (op.name, position) == ("arith.divf", 1):
            return None
        if not (other := _constant_table(op.operands[1 - position])):
            return None
        if not _is_nested(other, self.scale) or not _is_nested(other, self.shift):
            return None
        scale, shift = self.scale, self.shift
        function = (_SHIFTS | _SCALES)[op.name]
        shift = Table.combine(function, *((other, shift) if position else (shift, other)))
        zero = Table.combine(function, *((other, self.zero) if position else (self.zero, other)))
        zero = Table.combine(lambda x: np.where(x, 0.0, x), zero)  # What cancels leaves +0.
        if op.name in _SCALES:
            scale = Table.combine(function, scale, other)
        elif (op.name, position) == ("arith.subf", 1):
            scale = Table.combine(np.negative, scale)
        is_plain = np.isfinite(scale.array).all() and scale.array.all()
        is_plain = is_plain and (abs(shift.array) < _MAX_SHIFT).all()
        return _Chain(self.coordinates, scale, shift, zero) if is_plain else None


def fold_scales(roots: Sequence[Node]) -> dict[Node, Replacement]:
    """For the last op of each chain, what takes its place."""
    order = list(postorder(roots))
    users = _users(order, roots)
    replacements: dict[Node, Replacement] = {}
    for product in order:
        if not (isinstance(product, Reduced) and (path := _path_to_weights(product, users))):
            continue
        with suppress(Undecided):  # A table cannot lie along a symbolic dimension.
            chains = list(_follow(product, users))
            if len(chains) == 1 and chains[0][0].name == "arith.addf":
                continue
            for end, chain in reversed(chains):
                if (weights := _scaled_weights(product, path, chain)) is not None:
                    replacements[end] = partial(_folded, product, path, weights, chain)
                    break
    return replacements


def _users(order: Sequence[Node], roots: Sequence[Node]) -> _Users:
    """None stands for the caller."""
    users = defaultdict[Node, list[Node | None]](list, {root: [None] for root in roots})
    for node in order:
        for each in node.inputs:
            users[each].append(node)
    return users


def _path_to_weights(product: Reduced, users: _Users) -> list[Node] | None:
    """From its combiner to a constant factor. Nothing else uses any node on the way."""
    recurrences = product.reduction.recurrences
    step, start = associative_step(recurrences), recurrences[0].init.uniform
    if not (step and step[0].name == "arith.addf" and isinstance(start, Literal)):
        return None
    update, term = step
    if start.value.value or not (isinstance(term, Operation) and term.name == "arith.mulf"):
        return None
    for factor in term.operands:
        path = [update, term, *_through_views(factor)]
        if isinstance(path[-1], Constant) and all(len(users[node]) == 1 for node in path):
            return path
    return None


def _follow(product: Reduced, users: _Users) -> Iterator[tuple[Operation, _Chain]]:
    """Each op that scales or shifts the product in turn, with its value."""
    one, zero = Table((), np.array(1.0)), Table((), np.array(0.0))
    chain: _Chain | None = _Chain(IndexMap.identity(product.shape).results, one, zero, zero)
    node: Node | None = product
    while node and chain and len(users[node]) == 1:
        [user] = users[node]
        match user:
            case Read():
                chain = chain.at(user.coordinates, user.tensor.shape)
            case View():
                chain = chain.at(user.map.results, user.source.shape)
            case Operation():
                if chain := chain.then(user, user.operands.index(node)):
                    yield user, chain
            case _ if not isinstance(user, Elementwise):
                return
        node = user


def _through_views(scalar: ScalarNode) -> list[Node]:
    path: list[Node] = [scalar]
    while isinstance(path[-1], Read | View):
        path += path[-1].inputs
    return path


def _constant_table(scalar: ScalarNode) -> Table | None:
    path = _through_views(scalar)
    if not isinstance(path[-1], Constant | Literal):
        return None
    *_, (_, table) = evaluate(path[::-1])
    return Table(table.dims, table.array.astype(np.float64))


def _is_nested(first: Table, second: Table) -> bool:
    """Whether their combination is no larger than the larger."""
    return set(first.dims) <= set(second.dims) or set(second.dims) <= set(first.dims)


def _scaled_weights(product: Reduced, path: list[Node], chain: _Chain) -> Array | None:
    *_, weights = path
    assert isinstance(weights, Constant)
    array = weights.array.view(dtype_of(weights.element))
    if np.signbit(chain.zero.array).any():  # Once folded, it ends with a sum, whose zero is +0.
        return None
    scales = _scale_by_channel(product, path, chain)
    if scales is None:
        return None
    scaled = np.multiply(array, scales, out=np.empty_like(array), casting="same_kind")
    keeps_kinds = np.array_equal(scaled == 0, array == 0) and np.isfinite(scaled).all()
    return scaled if keeps_kinds else None


def _scale_by_channel(product: Reduced, path: list[Node], chain: _Chain) -> Array | None:
    """The scale of each weight, in a shape that broadcasts, if all that it goes into agree."""
    _, _, factor, *views, weights = path
    assert isinstance(factor, Read) and isinstance(weights, Constant)
    point = factor.coordinates
    for each in views:
        assert isinstance(each, View)
        point = each.map(point)
    # Where a weight's coordinate is one of the result's, it says which results the weight is in.
    result_dims = dims_of(product.shape)
    channels = [loop if (loop := bare_loop(index)) in result_dims else None for index in point]
    shape = [n if loop else 1 for loop, n in zip(channels, weights.shape, strict=True)]
    read_at = [chain.coordinates[loop.position] if loop else Index.of(0) for loop in channels]
    numbers = Table.of(np.arange(np.prod(shape, dtype=int)).reshape(shape)).at(read_at)
    dims = sorted({*numbers.dims, *chain.scale.dims})
    scales = np.ones(shape)
    scales.flat[numbers.spread(dims).ravel()] = chain.scale.spread(dims).ravel()
    agree = (scales.ravel()[numbers.along(dims)] == chain.scale.along(dims)).all()
    return scales if agree else None


def _folded(
    product: Reduced, path: list[Node], weights: Array, chain: _Chain, new: dict[Node, Node]
) -> ScalarNode:
    changed = ChainMap[Node, Any]({path[-1]: constant(weights, product.element)}, new)
    for node in (*path[-2::-1], product.reduction, product):
        changed[node] = rebuilt(node, changed)
    loops, index_map = over_own_loops(chain.coordinates)
    total = read(view(changed[product], index_map), [Index.of(dim) for dim in loops])
    if not chain.shift.array.any():
        return total
    shift = Table(chain.shift.dims, chain.shift.array.astype(weights.dtype))
    return arith("addf", total, shift.as_scalar(product.element))

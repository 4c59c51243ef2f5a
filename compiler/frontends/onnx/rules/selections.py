"""Ops that keep as many elements as the data says."""

from math import prod

import numpy as np
import onnx

from .....dialects.algebra.size import smallest
from .....passes.importing import tensors
from .....passes.importing.extents import Span
from .....passes.importing.found_sizes import coordinates_of, running_count
from ..node import Node, Result, rule
from ..tensor import (
    INDEX,
    Tensor,
    all_built,
    apply,
    as_tensor,
    built,
    concatenate,
    constant,
    iota,
    on_values,
    stack,
    values_of,
    where,
)
from .control import scan
from .indexing import checked, gather, scatter, select, take, with_spare
from .reductions import arg_max


def _coordinates(places: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    return list(map(Tensor, coordinates_of(places.value, shape)))


def _is_all_ones(node: Node) -> bool:
    """Old exporters write `arange(n)` as the NonZero of n ones."""
    filled = node.producer(0, "ConstantOfShape")
    fill = filled.attribute("value") if filled else None
    return fill is not None and bool(onnx.numpy_helper.to_array(fill).all())


@rule("NonZero")
def _non_zero(node: Node) -> Result:
    x = node[0]
    if node.is_known(0):
        return np.array(np.nonzero(np.atleast_1d(node.known(0))), INDEX)
    places = iota([x.size], 0) if _is_all_ones(node) else node.places(x)
    return stack(_coordinates(places, x.shape))


@rule("Compress")
def _compress(node: Node) -> Tensor:
    given = node.attribute("axis")
    x = node[0].reshape(node[0].size) if given is None else node[0]
    axis = x.axis(given or 0)
    if node.is_known(1):
        return select(x, axis, np.flatnonzero(node.known(1)))
    places = node.places(node[1])
    return take(
        x, axis, places if node[1].size == x.shape[axis] else checked(places, x.shape[axis])
    )


def _sorted_by(keys: Tensor, values: Tensor) -> Tensor:
    """Stable, with NaN last."""

    def precedes(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        return [(a < b) | (a.equals(a) & b.differs(b))]

    return all_built(tensors.sort(values_of([keys, values]), 0, on_values(precedes)))[1]


def _unpermuted(values: Tensor, order: Tensor) -> Tensor:
    return scatter(values, order.unsqueeze(1), values, is_unique=True)


@rule("Unique")
def _unique(node: Node) -> tuple[Result, ...]:
    """Rows are sorted by one column after another, from the last."""
    given, is_sorted = node.attribute("axis"), node.attribute("sorted")
    if node.is_constant:
        return node.folded()
    x = node[0].reshape(node[0].size) if given is None else node[0]
    axis = x.axis(given or 0)
    length, own = x.shape[axis], iota([x.shape[axis]], 0)
    if length == 0:
        return x, own, own, own
    rows = x.move_axis(axis, 0).reshape(length, prod(x.shape[:axis] + x.shape[axis + 1 :]))
    [order] = scan(
        lambda order, column: [_sorted_by(take(column, 0, order), order)],
        [own],
        [rows.transpose(1, 0).flip(0)],
    )
    differs = take(rows, 0, order).differs(take(rows, 0, take(order, 0, own - 1)))
    is_first = differs.reduce("maximum", [1]).reshape(length) | own.equals(0)
    starts = node.places(is_first)
    ends = concatenate([starts, as_tensor(length, INDEX).reshape(1)], 0)
    firsts, counts = take(order, 0, starts), ends.slice(0, Span(1, starts.size)) - starts
    inverse = _unpermuted(built(running_count(is_first.value)) - 1, order)
    if not is_sorted:
        by_first = _sorted_by(firsts, iota(firsts.shape, 0))
        firsts, counts = take(firsts, 0, by_first), take(counts, 0, by_first)
        inverse = take(_unpermuted(iota(by_first.shape, 0), by_first), 0, inverse)
    return take(x, axis, firsts), firsts, inverse, counts


def _corners(node: Node) -> list[Tensor]:
    """[batch, box] each: the two lower edges, and then the two upper."""
    a, b, c, d = (node[0].at(2, n) for n in range(4))
    if node.attribute("center_point_box"):
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [apply(name, *pair) for name in ("minimum", "maximum") for pair in ((a, c), (b, d))]


def _overlap(these: list[Tensor], those: list[Tensor]) -> Tensor:
    """The intersection over the union, or 0 if either is empty."""

    def side(n: int) -> Tensor:
        low, high = (
            apply("maximum", these[n], those[n]),
            apply("minimum", these[n + 2], those[n + 2]),
        )
        return apply("maximum", high - low, 0)

    shared = side(0) * side(1)
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (these, those))
    union = first + second - shared
    return where((shared > 0) & (union > 0), shared / union, 0)


@rule("NonMaxSuppression")
def _non_max_suppression(node: Node) -> Result:
    """Each trip picks the best box that is left of every class, and drops those that it covers."""
    scores, corners = node[1], _corners(node)
    if node.is_constant:
        return node.folded()[0]
    most = (node.optional(2) or constant(0, INDEX)).reshape()
    limit = (node.optional(3) or constant(0, scores.dtype)).reshape()
    batch, classes, count = scores.shape
    room = smallest(count, max(node.sizes(2)[0], 0)) if node.has(2) and node.is_known(2) else count
    if 0 in (batch, classes, room):
        return constant(np.zeros((0, 3), INDEX))
    tensors.check(((limit >= 0) & (limit <= 1)).value, "iou_threshold is not between 0 and 1")

    def goes_on(trip: Tensor, is_left: Tensor, _: Tensor) -> list[Tensor]:
        return [(trip < most) & is_left.reduce("maximum", range(3)).reshape()]

    def pick(trip: Tensor, is_left: Tensor, picks: Tensor) -> list[Tensor]:
        best = arg_max(
            where(is_left, apply("maximum", scores, np.finfo(scores.dtype).min), -np.inf), 2
        )
        chosen = [gather(with_spare(x, 1), [1], best, batches=1).unsqueeze(2) for x in corners]
        is_covered = _overlap(chosen, [edge.unsqueeze(1) for edge in corners]) > limit
        best_or_none = where(is_left.reduce("maximum", [2]), best, -1)
        picks = built(tensors.update_slice(picks.value, best_or_none.value, {2: trip.value}))
        return [trip + 1, is_left & ~is_covered & iota(scores.shape, 2).differs(best), picks]

    is_left = scores > node[4].reshape() if node.has(4) else scores.equals(scores)
    # With a place to spare, a pick fits even where there is no box.
    none = constant(-1, INDEX).broadcast_to((batch, classes, room + 1))
    state = values_of([constant(0, INDEX), is_left, none])
    picks = all_built(tensors.while_loop(state, on_values(goes_on), on_values(pick)))[2]
    places = node.places(picks >= 0)
    image, label, _ = _coordinates(places, picks.shape)
    return stack([image, label, take(picks.reshape(picks.size), 0, places)], 1)

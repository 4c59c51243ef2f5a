"""Reductions, scans and sorts. NaN is the largest value and the smallest, but sorts last."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch

from .....dialects.support.mlir import ir
from .....dialects.support.ops import shape_of
from .....passes.importing.extents import Span
from .....passes.importing.tensors import (
    apply,
    combining,
    compare,
    convert,
    element_of,
    extreme,
    iota,
    is_float,
    is_nan,
    like,
    narrow,
    neutral,
    reduce,
    reduce_window,
    reshape,
    sort,
    window_along,
)
from .....passes.support.regions import Body
from .elementwise import cast
from .table import Op, aten, decomposition, is_empty, prims, rule


def _fold(combiner: str, op: Op, value: ir.Value, dims: Sequence[int], **_: Any) -> ir.Value:
    start, value = neutral(combiner, op.element), cast(value, op.element)
    if not (dims and shape_of(value)):
        return value
    return reduce([value], [start], dims, combining(combiner))[0]


rule(prims.sum)(partial(_fold, "add"))
rule(prims.prod)(partial(_fold, "multiply"))
rule(prims.amax)(partial(_fold, "maximum"))
rule(prims.amin)(partial(_fold, "minimum"))


@decomposition(prims.var)
def _variance(
    tensor: torch.Tensor, dims: Sequence[int], correction: float = 1, **_: Any
) -> torch.Tensor:
    count = prod(tensor.shape[axis] for axis in dims)
    centred = tensor - tensor.mean(dims, keepdim=True)
    return (centred * centred).sum(dims) / torch.sym_max(count - correction, 0)


@decomposition(aten.any, aten.any.dim, aten.any.dims)
def _any(tensor: torch.Tensor, dims: Any = None, keepdim: bool = False) -> Any:
    """PyTorch's counts in 64 bits."""
    if is_empty(tensor) or dims == [] or tensor.dtype == torch.uint8:
        return NotImplemented
    return tensor.bool().amax([] if dims is None else dims, keepdim)


decomposition(aten.max)(lambda tensor: tensor.amax())
decomposition(aten.min)(lambda tensor: tensor.amin())


def _beats(direction: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """Whether left is strictly ahead, where NaN is ahead of every number."""
    is_only_nan = apply("and", is_nan(left), compare("EQ", right, right))
    return apply("or", compare(direction, left, right), is_only_nan)


def _find(direction: str, op: Op, value: ir.Value, dim: int | None, _: bool) -> list[ir.Value]:
    """The extreme value and the first position of it, or as many of the two as the op returns."""
    if dim is None or not shape_of(value):
        value, dim = reshape(value, [prod(shape_of(value))]), 0
    shape = shape_of(value)

    def choose(left: ir.Value, left_at: ir.Value, right: ir.Value, right_at: ir.Value) -> Any:
        is_level = apply("not", _beats(direction, right, left))
        wins_tie = apply("and", is_level, compare("LT", left_at, right_at))
        wins = apply("or", _beats(direction, left, right), wins_tie)
        return [apply("select", wins, left, right), apply("select", wins, left_at, right_at)]

    starts = extreme(element_of(value), largest=direction == "LT"), shape[dim]
    found = reduce([value, iota(shape, dim % len(shape))], starts, [dim % len(shape)], choose)
    return [reshape(each, op.shape) for each in found[-len(op.results) :]]


rule(aten.argmax, aten.max.dim)(partial(_find, "GT"))
rule(aten.argmin, aten.min.dim)(partial(_find, "LT"))


def _running(value: ir.Value, dim: int, start: float, body: Body) -> ir.Value:
    shape, element = shape_of(value), element_of(value)
    if not shape:
        return value
    wide = ir.F32Type.get() if is_float(value) and element.width < 32 else element
    window = window_along(len(shape), dim % len(shape), shape[dim], shape[dim] - 1)
    return convert(reduce_window([convert(value, wide)], [start], window, body)[0], element)


def _scan(combiner: str, op: Op, value: ir.Value, dim: int, **_: Any) -> ir.Value:
    return _running(
        cast(value, op.element), dim, neutral(combiner, op.element), combining(combiner)
    )


def _running_extreme(combiner: str, op: Op, value: ir.Value, dim: int) -> list[ir.Value]:
    """Its position is the last at which an element was the extreme so far, or NaN."""
    extremes = _scan(combiner, op, value, dim)
    places = iota(op.shape, dim % len(op.shape)) if op.shape else reshape(iota([1], 0), ())
    leads = apply("or", compare("EQ", value, extremes), is_nan(value))
    leaders = apply("select", leads, places, like(0, places))
    return [extremes, _running(leaders, dim, 0, combining("maximum"))]


@rule(aten.logcumsumexp, aten._logcumsumexp)
def _running_log_sum(op: Op, value: ir.Value, dim: int) -> ir.Value:
    def log_sum(left: ir.Value, right: ir.Value) -> list[ir.Value]:
        low, high = (apply(name, left, right) for name in ("minimum", "maximum"))
        gap = apply("select", compare("EQ", low, high), like(0, low), apply("subtract", low, high))
        return [apply("add", high, apply("log_plus_one", apply("exponential", gap)))]

    return _running(value, dim, -torch.inf, log_sum)


rule(aten.cumsum)(partial(_scan, "add"))
rule(aten.cumprod)(partial(_scan, "multiply"))
rule(aten.cummax)(partial(_running_extreme, "maximum"))
rule(aten.cummin)(partial(_running_extreme, "minimum"))


def _sorted(value: ir.Value, dim: int, descending: bool) -> list[ir.Value]:
    """Stable, with each element's old position."""
    shape = shape_of(value)
    if not shape:
        return [reshape(each, ()) for each in _sorted(reshape(value, [1]), 0, descending)]

    def precedes(left: ir.Value, right: ir.Value, *_: ir.Value) -> list[ir.Value]:
        return [compare("GT" if descending else "LT", left, right)]  # NaN is the largest.

    return sort([value, iota(shape, dim % len(shape))], dim % len(shape), precedes)


@rule(aten.sort)
def _sort(op: Op, value: ir.Value, dim: int, descending: bool) -> list[ir.Value]:
    return _sorted(value, dim, descending)


@decomposition(aten.sort.stable)
def _stable_sort(tensor: torch.Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return aten.sort.default(tensor, dim, descending)


@rule(aten.topk)
def _top(op: Op, value: ir.Value, count: int, dim: int, largest: bool, _: bool) -> list[ir.Value]:
    axis = dim % max(len(op.shape), 1)
    return [narrow(each, axis, Span(0, count)) for each in _sorted(value, dim, largest)]

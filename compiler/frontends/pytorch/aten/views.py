"""Ops that only move elements."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .....dialects.algebra.index import Index
from .....dialects.algebra.index_map import IndexMap
from .....dialects.algebra.size import Size, hint, largest
from .....dialects.support.mlir import ir
from .....dialects.support.ops import shape_of
from .....passes.importing.extents import Span, require_at_least
from .....passes.importing.tensors import (
    apply,
    broadcast,
    concatenate,
    element_of,
    expand,
    full,
    indexed_view,
    narrow,
    pad,
    reshape,
    reverse,
    transpose,
    update_slice,
)
from ..specs import Spec, Unsupported
from .elementwise import cast
from .table import Op, aten, decomposition, is_empty, prims, rule


@rule(aten.view, aten._unsafe_view, aten.reshape, aten._reshape_alias, aten.alias, aten.detach)
@rule(aten.squeeze, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze, aten.contiguous)
@rule(aten.detach_)  # torch.tensor calls it.
@rule(
    prims.copy_strided,
    prims.view_of,
    prims.reshape,
    prims.squeeze,
    prims.split_dim,
    prims.collapse_view,
)
def _reshape(op: Op, value: ir.Value, *_: Any, **__: Any) -> ir.Value:
    return reshape(value, op.shape)


@rule(aten.permute, prims.transpose)
def _permute(op: Op, value: ir.Value, order: Sequence[int]) -> ir.Value:
    return transpose(value, [axis % len(order) for axis in order])


@rule(aten.expand)
def _expand(op: Op, value: ir.Value, *_: Any, **__: Any) -> ir.Value:
    return expand(value, op.shape)


@rule(prims.broadcast_in_dim)
def _broadcast(op: Op, value: ir.Value, _: Any, kept: Sequence[int]) -> ir.Value:
    return broadcast(value, op.shape, kept)


@rule(aten.repeat)
def _repeat(op: Op, value: ir.Value, times: Sequence[int]) -> ir.Value:
    shape = (1,) * (len(times) - len(shape_of(value))) + shape_of(value)
    pairs = [extent for pair in zip(times, shape, strict=True) for extent in pair]
    return reshape(broadcast(reshape(value, shape), pairs, range(1, len(pairs), 2)), op.shape)


def _from_start(place: Size, extent: Size) -> Size:
    """A negative one counts from the end. A symbolic one must stay on the side of its hint."""
    if hint(place) < 0:
        require_at_least(-1, place, "since it counts from the end")
        return place + extent
    require_at_least(place, 0, "since it counts from the start")
    return place


def _span(extent: Size, count: Size, start: Size | None, step: Size) -> Span:
    """Of a slice, whose length PyTorch has worked out."""
    start = 0 if start is None else start
    first = _from_start(start, extent)
    return Span(first if count == -start else largest(first, 0), count, step)


@rule(aten.slice.Tensor)
def _slice(op: Op, value: ir.Value, dim: int, start: Size | None, _: Any, step: Size) -> ir.Value:
    taken = _span(shape_of(value)[dim], op.shape[dim], start, step)
    return narrow(value, dim % len(op.shape), taken)


@rule(aten.select.int)
def _select(op: Op, value: ir.Value, dim: int, index: int) -> ir.Value:
    shape = shape_of(value)
    taken = Span(_from_start(index, shape[dim]), 1)
    return reshape(narrow(value, dim % len(shape), taken), op.shape)


@rule(aten.split_with_sizes)
def _split(op: Op, value: ir.Value, sizes: Sequence[int], dim: int) -> list[ir.Value]:
    starts = [sum(sizes[:count]) for count in range(len(sizes))]
    spans = map(Span, starts, sizes)
    return [narrow(value, dim % len(op.shape), span) for span in spans]


@rule(prims.rev)
def _reverse(op: Op, value: ir.Value, dims: Sequence[int]) -> ir.Value:
    return reverse(value, dims) if op.shape else value


@rule(aten.cat, prims.cat)
def _concat(op: Op, values: Sequence[ir.Value], dim: int) -> ir.Value:
    pieces = [cast(value, op.element) for value in values if 0 not in shape_of(value)]
    return concatenate(pieces, dim % len(op.shape))


@rule(aten.constant_pad_nd)
def _constant_pad(op: Op, value: ir.Value, pairs: Sequence[int], fill: float) -> ir.Value:
    """The pairs run from the last dimension."""
    lows, highs = ([*pairs[side::2], *[0] * len(op.shape)][: len(op.shape)] for side in (0, 1))
    return _pad(value, fill, op.shape, lows[::-1], highs[::-1], [0] * len(op.shape))


def _pad(value: ir.Value, fill: float, shape: Sequence[int], *amounts: Sequence[int]) -> ir.Value:
    if 0 in shape_of(value):
        return full(fill, shape, element_of(value))
    return pad(value, fill, list(zip(*amounts, strict=True)))


@rule(aten.slice_scatter)
def _slice_scatter(
    op: Op, base: ir.Value, piece: ir.Value, dim: int, start: Size | None, _: Any, step: Size
) -> ir.Value:
    taken = _span(op.shape[dim], shape_of(piece)[dim], start, step)
    piece = cast(piece, op.element)
    if taken.count in (0, op.shape[dim]):
        return base if taken.count == 0 else piece
    if taken.step == 1:
        return update_slice(base, piece, {dim % len(op.shape): taken.start})
    amounts = [[0] * len(op.shape) for _ in range(3)]
    along = taken.start, op.shape[dim] - taken.end, taken.step - 1
    for column, amount in zip(amounts, along, strict=True):
        column[dim] = amount
    everywhere = full(True, shape_of(piece), ir.IntegerType.get_signless(1))
    mask, spread = (_pad(value, 0, op.shape, *amounts) for value in (everywhere, piece))
    return apply("select", mask, spread, base)


@rule(aten.select_scatter)
def _select_scatter(op: Op, base: ir.Value, piece: ir.Value, dim: int, index: int) -> ir.Value:
    dim %= len(op.shape)
    piece = reshape(cast(piece, op.element), (*op.shape[:dim], 1, *op.shape[dim + 1 :]))
    return update_slice(base, piece, {dim: _from_start(index, op.shape[dim])})


@rule(aten.unfold)
def _unfold(op: Op, value: ir.Value, dim: int, _: int, step: int) -> ir.Value:
    *point, within = IndexMap.identity(op.shape).results
    if not point:
        return reshape(value, op.shape)
    point[dim] = point[dim] * step + within
    return indexed_view(value, op.shape, point)


@rule(aten.diagonal)
def _diagonal(op: Op, value: ir.Value, offset: int, rows: int, columns: int) -> ir.Value:
    *point, along = IndexMap.identity(op.shape).results
    rank, rest = len(point) + 2, iter(point)
    moved = {rows % rank: along + largest(-offset, 0), columns % rank: along + largest(offset, 0)}
    return indexed_view(value, op.shape, [moved.get(axis) or next(rest) for axis in range(rank)])


@rule(aten.as_strided, prims.as_strided)
def _as_strided(op: Op, value: ir.Value, *_: Any) -> ir.Value:
    """It shows memory as eager mode lays it out, whatever layout the tensor gets here."""
    [source], [seen] = op.operands, op.results
    start = seen.offset - source.offset
    room = source.span - start - seen.span
    if not source.is_dense or min(hint(start), hint(room)) < 0:
        raise Unsupported("it sees memory outside its operand")
    for margin in start, room:
        require_at_least(margin, 0, "so that as_strided stays inside its operand")
    order = sorted(range(len(source.shape)), key=lambda axis: -hint(source.strides[axis]))
    memory = reshape(transpose(value, order), [prod(source.shape)])
    steps = zip(IndexMap.identity(seen.shape).results, seen.strides, strict=True)
    return indexed_view(memory, seen.shape, [Index.sum(steps, start)])


def _positions(base: torch.Tensor) -> torch.Tensor:
    """A view of these tells where the elements of the same view of the base belong."""
    return torch.arange(base.numel(), device=base.device).view(base.shape)


@decomposition(aten.diagonal_scatter)
def _diagonal_scatter(base: torch.Tensor, piece: torch.Tensor, *args: int) -> torch.Tensor:
    places = _positions(base).diagonal(*args)
    return base.flatten().index_put([places], piece.to(base.dtype)).reshape(base.shape)


@decomposition(aten.as_strided_scatter)
def _as_strided_scatter(
    base: torch.Tensor, piece: torch.Tensor, shape: Any, strides: Any, offset: int | None = None
) -> torch.Tensor:
    start = 0 if offset is None else offset - base.storage_offset()
    if start < 0 or not Spec.of(base).is_dense:
        raise Unsupported("it sees memory outside its operand")
    laid_out = torch.empty_like(base, dtype=torch.int64).copy_(_positions(base))
    places = laid_out.as_strided(shape, strides, start)
    return base.flatten().index_put([places], piece.to(base.dtype)).reshape(base.shape)


@decomposition(aten.roll)
def _roll(tensor: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """PyTorch's is a gather. A concat of two slices becomes an index map."""
    if not (dims and tensor.ndim) or is_empty(tensor):
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        extent = tensor.shape[dim]
        is_short = guard_or_false(shift < extent) and guard_or_false(-shift < extent)
        cut = (extent * bool(shift > 0) - shift) if is_short else -shift % extent
        head, tail = tensor.split_with_sizes([cut, extent - cut], dim)
        tensor = torch.cat([tail, head], dim)
    return tensor

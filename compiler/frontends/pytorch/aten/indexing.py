"""Reads and writes at positions that data decides. An index out of range fails the call."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .....dialects.support.mlir import ir
from .....dialects.support.ops import create, shape_of
from .....passes.importing.found_sizes import coordinates_of, first_places
from .....passes.importing.tensors import (
    apply,
    broadcast,
    checked,
    common_shape,
    compare,
    concatenate,
    convert,
    element_of,
    expand,
    extreme,
    iota,
    leading_part,
    like,
    map_scalars,
    reshape,
    scatter,
    update_slice,
    without_sign,
)
from ..specs import Unsupported
from ..symbolic import from_torch
from .elementwise import cast
from .table import Op, aten, decomposition, element_type, rule

Indices = Sequence[ir.Value | None]

_COMBINERS = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _position(index: ir.Value, extent: int, wraps: bool = False, checks: bool = True) -> ir.Value:
    """An index as an i64 from 0. If it wraps, a negative one counts from the end."""
    if element_of(index).width <= 8:
        raise Unsupported("it selects by a mask")
    index = convert(index, element_type(torch.int64))
    if wraps:
        from_end = apply("add", index, like(extent, index))
        index = apply("select", compare("LT", index, 0), from_end, index)
    if not checks:
        return index
    is_inside = apply("and", compare("GE", index, 0), compare("LT", index, extent))
    return checked(index, is_inside, f"an index is out of range for a dimension of size {extent}")


class _Selection:
    """The elements that advanced indexing picks, as NumPy and PyTorch define it.

    The indices are broadcast together. Their dimensions stand in for the indexed ones if those
    are neighbours, and otherwise come first.
    """

    def __init__(self, value: ir.Value, indices: Indices, **options: bool) -> None:
        whole = shape_of(value)
        self.positions = {
            axis: _position(index, whole[axis], **options)
            for axis, index in enumerate(indices)
            if index is not None
        }
        axes = list(self.positions)
        self.batch = common_shape(map(shape_of, self.positions.values()))
        self.first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        sliced = [axis for axis in range(len(whole)) if axis not in axes]
        self.dims = {a: n + len(self.batch) * (n >= self.first) for n, a in enumerate(sliced)}
        """For each axis without an index, its dimension in the selection."""
        sizes = [whole[axis] for axis in sliced]
        self.shape = (*sizes[: self.first], *self.batch, *sizes[self.first :])

    def read(self, value: ir.Value) -> ir.Value:
        stop = self.first + len(self.batch)
        spread = {
            axis: broadcast(index, self.shape, range(stop - len(shape_of(index)), stop))
            for axis, index in self.positions.items()
        }
        return _take(value, spread, self.dims)

    def write(self, value: ir.Value, updates: ir.Value, combiner: str | None) -> ir.Value:
        if 0 in self.shape:
            return value
        updates = expand(updates, self.shape)
        if combiner is None and all(extent == 1 for extent in self.batch):
            box = [1 if axis in self.positions else n for axis, n in enumerate(shape_of(value))]
            return update_slice(value, reshape(updates, box), self.positions)
        positions = {axis: expand(index, self.batch) for axis, index in self.positions.items()}
        return _scatter(value, positions, updates, list(self.dims.values()), combiner)


def _take(value: ir.Value, positions: Mapping[int, ir.Value], dims: Mapping[int, int]) -> ir.Value:
    """Along each axis, reads at a position, or else at the result's own coordinate in a dim."""
    source, index = without_sign(value), ir.IndexType.get()

    def read(*scalars: ir.Value) -> list[ir.Value]:
        point = {axis: create("linalg.index", [], [index], dim=dim) for axis, dim in dims.items()}
        for axis, scalar in zip(positions, scalars, strict=True):
            point[axis] = create("arith.index_cast", [scalar], [index])
        coordinates = [point[axis].result for axis in sorted(point)]
        return [create("tensor.extract", [source, *coordinates], [element_of(source)]).result]

    return map_scalars(list(positions.values()), element_of(value), read)


def _scatter(
    value: ir.Value,
    positions: Mapping[int, ir.Value],
    updates: ir.Value,
    window_dims: Sequence[int],
    combiner: str | None,
) -> ir.Value:
    axes = list(positions)
    batch = shape_of(positions[axes[0]])
    columns = [reshape(index, (*batch, 1)) for index in positions.values()]
    return scatter(value, axes, concatenate(columns, len(batch)), updates, window_dims, combiner)


@rule(aten.index.Tensor)
def _index(op: Op, value: ir.Value, indices: Indices) -> ir.Value:
    return _Selection(value, indices, wraps=True).read(value)


@rule(aten._unsafe_index.Tensor)
def _unsafe_index(op: Op, value: ir.Value, indices: Indices) -> ir.Value:
    return _Selection(value, indices, wraps=True, checks=False).read(value)


@rule(aten.embedding)
def _embedding(op: Op, table: ir.Value, index: ir.Value, *_: Any) -> ir.Value:
    return _Selection(table, [index]).read(table)


@rule(aten.index_select)
def _index_select(op: Op, value: ir.Value, dim: int, index: ir.Value) -> ir.Value:
    value = _at_least_a_row(value)
    indices = [None] * (dim % len(shape_of(value))) + [index]
    return reshape(_Selection(value, indices).read(value), op.shape)


@rule(aten.gather)
def _gather(op: Op, value: ir.Value, dim: int, index: ir.Value, **_: bool) -> ir.Value:
    value, index = _at_least_a_row(value), _at_least_a_row(index)
    shape = shape_of(value)
    dim %= len(shape)
    dims = {axis: axis for axis in range(len(shape)) if axis != dim}
    return reshape(_take(value, {dim: _position(index, shape[dim])}, dims), op.shape)


@rule(aten.index_put, aten._unsafe_index_put)
def _index_put(op: Op, value: ir.Value, indices: Indices, updates: ir.Value, adds: bool) -> Any:
    if any(index is not None and element_of(index).width <= 8 for index in indices):
        return NotImplemented
    selection = _Selection(value, indices, wraps=True)
    updates = reshape(cast(updates, op.element), shape_of(updates)[-len(selection.shape) or None :])
    return selection.write(value, updates, "add" if adds else None)


@decomposition(aten.index_put)
def _put_by_mask(
    tensor: torch.Tensor, indices: Sequence[Any], update: torch.Tensor, adds: bool = False
) -> torch.Tensor:
    """x[mask] = update, which has one row for all the places, or one for each."""
    *skipped, mask = indices
    if mask is None or any(index is not None for index in skipped):
        raise Unsupported("it selects by a mask")
    before, after = len(skipped), tensor.ndim - len(skipped) - mask.ndim
    rank, mask = before + 1 + after, mask.bool()
    update = update.to(tensor.dtype).reshape(((1,) * rank + update.shape)[-rank:])
    spread = [1] * mask.ndim
    if not guard_or_false((rows := update.shape[before]) == 1):
        count = mask.new_full((), rows, dtype=torch.int64)
        message = f"the mask does not select {from_torch(rows)} places"
        aten._assert_async.msg((mask.sum() == count) | (count == 1), message)
        update = torch.nn.functional.pad(update, [0, 0] * after + [0, 1])  # It may have no row.
        update = update.index_select(before, _ranks(mask).minimum(count - 1).clamp(min=0))
        spread = mask.shape
    update = update.reshape((*update.shape[:before], *spread, *update.shape[before + 1 :]))
    mask = mask.reshape((*mask.shape, *[1] * after))
    return torch.where(mask, tensor + update if adds else update, tensor)


def _ranks(mask: torch.Tensor) -> torch.Tensor:
    """For each element that is true, how many come before it."""
    return (mask.flatten().cumsum(0) - 1).clamp(min=0)


@rule(aten.nonzero_static)
def _nonzero(op: Op, value: ir.Value, size: int, fill_value: int = -1) -> ir.Value:
    shape = shape_of(value)
    places = first_places(reshape(compare("NE", value, 0), [prod(shape)]), size)
    columns = [
        apply("select", compare("LT", places, 0), like(fill_value, places), coordinate)
        for coordinate in coordinates_of(places, shape)
    ]
    return concatenate([reshape(column, (size, 1)) for column in columns], 1)


@decomposition(aten.masked_scatter)
def _masked_scatter(tensor: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    tensor, mask = torch.broadcast_tensors(tensor, mask)
    aten._assert_async.msg(
        mask.sum() <= source.numel(), "the mask selects more than the source has"
    )
    if not source.numel():
        return tensor.clone()
    taken = source.take(_ranks(mask).clamp(max=source.numel() - 1))
    return torch.where(mask, taken.reshape(mask.shape), tensor)


@decomposition(aten.masked_scatter_backward)
def _masked_scatter_backward(grad: torch.Tensor, mask: torch.Tensor, shape: Any) -> torch.Tensor:
    grad, mask = (each.flatten() for each in torch.broadcast_tensors(grad, mask))
    places = mask.nonzero_static(size=prod(shape), fill_value=mask.shape[0])
    return torch.nn.functional.pad(grad, (0, 1)).take(places).reshape(shape)


@decomposition(aten.take)
def _take_flat(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return aten.index(tensor.flatten(), [index])


@decomposition(aten.put)
def _put(
    tensor: torch.Tensor, index: torch.Tensor, source: torch.Tensor, adds: bool = False
) -> Any:
    flat = tensor.flatten().index_put([index.flatten()], source.flatten(), adds)
    return flat.reshape(tensor.shape)


@rule(aten.scatter.src, aten.scatter.value)
def _scatter_elements(
    op: Op, value: ir.Value, dim: int, index: ir.Value, source: Any, combiner: str | None = None
) -> ir.Value:
    if 0 in shape_of(index):
        return value
    value, index = _at_least_a_row(value), _at_least_a_row(index)
    shape = shape_of(index)
    if isinstance(source, ir.Value):
        source = leading_part(_at_least_a_row(source), shape)
    positions = {axis: iota(shape, axis) for axis in range(len(shape))}
    positions[dim % len(shape)] = _position(index, shape_of(value)[dim])
    updates = expand(source, shape, op.element)
    return reshape(_scatter(value, positions, updates, [], combiner), op.shape)


@rule(aten.scatter_add)
def _scatter_add(op: Op, value: ir.Value, dim: int, index: ir.Value, source: ir.Value) -> ir.Value:
    return _scatter_elements(op, value, dim, index, source, "add")


@rule(aten.scatter_reduce.two)
def _scatter_reduce(
    op: Op, value: ir.Value, dim: int, index: ir.Value, source: ir.Value, how: str, **options: bool
) -> Any:
    if how not in _COMBINERS:
        return NotImplemented
    if not options.get("include_self", True):
        neutral = {"sum": 0, "prod": 1}.get(how, extreme(op.element, largest=how == "amin"))
        value = _scatter_elements(op, value, dim, index, neutral)
    return _scatter_elements(op, value, dim, index, source, _COMBINERS[how])


def _at_least_a_row(value: ir.Value) -> ir.Value:
    return reshape(value, shape_of(value) or (1,))

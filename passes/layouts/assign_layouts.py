"""Gives each tensor a layout, and marks each disagreement with a layout.copy.

Arguments, results and custom calls pin theirs. In between, each elementwise op and concat takes the
order of dimensions that copies the fewest bytes, given its operands and what its consumers would
like. Afterwards every op runs in one direction, and only copies change it.

This is a first assignment. `fuse` moves most copies into kernels that run anyway, and then chooses
again for the few tensors that are left in memory. So an "auto" result stays "auto" here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from ...dialects.algebra.index_map import IndexMap
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import is_long
from ...dialects.layout import copy
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.entry import RESULTS, entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of
from ..analysis.graph import VIEW, is_call, is_update, is_work, require_normal_form, through_views
from ..analysis.layouts import (
    Layouts,
    Order,
    dense_in,
    directed_operands,
    layout_order,
    order_of,
    signature_layouts,
)
from ..analysis.reshapes import aligning_layout
from ..support.base import Pass

_MOST_EQUAL_COPIES = 8
"""A reader has a copy of its own, for `fuse` to move into it. Any more readers share the last."""
_Copies = defaultdict[tuple[ir.Value, Order], list[ir.Value]]


@dataclass(frozen=True)
class AssignLayouts(Pass):
    """Gives each tensor a layout, and inserts a layout.copy where two disagree."""

    name = "assign-layouts"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        require_normal_form(function)
        layouts, pinned = Layouts(function), signature_layouts(function, RESULTS)
        if not all(layout is None or layout.is_injective for layout in pinned):
            raise error_at(function, "a result's layout overlaps itself", "use strides that nest")
        *ops, end = body_of(function)
        preferences = _preferred_orders(ops, zip(end.operands, pinned, strict=True))
        copies = _Copies(list)
        for op in ops:
            if name_of(op) == VIEW:
                _align_reshape(op, layouts)
            elif is_work(op):
                _agree_on_order(op, layouts, preferences.get(op.results[0]), copies)
            elif is_call(op):
                _deliver_operands(op, layouts)
        _deliver_results(end, layouts, pinned)


def _preferred_orders(
    ops: list[ir.OpView], results: Iterable[tuple[ir.Value, MemoryLayout | None]]
) -> dict[ir.Value, Order]:
    """The order in which each tensor would reach a call or a pinned result with no copy."""
    preferences: dict[ir.Value, Order] = {}

    def pass_back(value: ir.Value, index_map: IndexMap, order: Order) -> None:
        source, view = through_views(value)
        if (seen := _order_through(index_map.then(view), order)) is not None:
            preferences.setdefault(source, seen)

    required = (zip(op.operands, op.required_layouts, strict=True) for op in ops if is_call(op))
    for value, layout in chain(*required, results):
        identity = IndexMap.identity(shape_of(value))
        if layout and (order := order_of(layout.address(identity.results))) is not None:
            pass_back(value, identity, order)
    for op in reversed(ops):
        if is_work(op) and (order := preferences.get(op.results[0])) is not None:
            for position, index_map in directed_operands(op):
                pass_back(op.operands[position], index_map, order)
    return preferences


def _order_through(index_map: IndexMap, order: Order) -> Order | None:
    """The order of a source that follows an order of its reader, if the map only permutes."""
    places: dict[int, int] = {}
    for axis, index in enumerate(index_map.results):
        if len(index.dims) > 1 or any(index.divisions()):
            return None
        places |= {dim.position: axis for dim in index.dims}
    return tuple(places[position] for position in order if position in places)


def _align_reshape(view: ir.OpView, layouts: Layouts) -> None:
    source = view.source
    if wanted := aligning_layout(layouts[source], shape_of(source), view.index_map):
        with ir.InsertionPoint(view), view.location:
            view.operands[0] = copy(source, wanted)
        layouts.infer(view.source.owner)


def _agree_on_order(
    op: ir.OpView, layouts: Layouts, preferred: Order | None, copies: _Copies
) -> None:
    orders, votes = list(layouts.operand_orders(op)), Counter[Order]()
    if preferred is not None:
        votes[preferred] = tensor_bytes(op.results[0].type)
    for position, order in orders:
        if order is not None:
            votes[order] += tensor_bytes(op.operands[position].type)
    shape = shape_of(op.results[0])
    row_major = tuple(axis for axis in reversed(range(len(shape))) if is_long(shape[axis]))
    chosen = max(votes, key=votes.__getitem__, default=row_major)
    if is_update(op):
        chosen = layout_order(layouts[op.result])
    maps = dict(directed_operands(op))
    for position, order in orders:
        operand = op.operands[position]
        if order != chosen and (needed := _order_through(maps[position], chosen)):
            if len(equal := copies[operand, needed]) < _MOST_EQUAL_COPIES:
                with ir.InsertionPoint(op), op.location:
                    equal.append(copy(operand, dense_in(needed, shape_of(operand))))
                layouts.infer(equal[-1].owner)
            op.operands[position] = equal[-1]
    layouts.infer(op)


def _deliver_operands(call: ir.OpView, layouts: Layouts) -> None:
    copies: dict[tuple[ir.Value, MemoryLayout], ir.Value] = {}
    for position, wanted in enumerate(call.required_layouts):
        if not layouts.fills(operand := call.operands[position], wanted):
            if (operand, wanted) not in copies:
                with ir.InsertionPoint(call), call.location:
                    copies[operand, wanted] = copy(operand, wanted)
            call.operands[position] = copies[operand, wanted]


def _deliver_results(end: ir.OpView, layouts: Layouts, pinned: list[MemoryLayout | None]) -> None:
    """Each result gets a buffer of its own, in its layout, that some op writes."""
    returned: set[ir.Value] = set()
    for position, (value, declared) in enumerate(zip(list(end.operands), pinned, strict=True)):
        op, wanted = defining_op(value), declared or _nearest_dense(value, layouts)
        written = op is not None and (is_work(op) or is_call(op)) and value not in returned
        returned.add(value)
        if 0 not in shape_of(value) and not (written and layouts.fills(value, wanted)):
            with ir.InsertionPoint(end), (op or end).location:
                end.operands[position] = copy(value, wanted)


def _nearest_dense(value: ir.Value, layouts: Layouts) -> MemoryLayout:
    source, index_map = through_views(value)
    return dense_in(order_of(layouts[source].address(index_map.results)) or (), shape_of(value))
